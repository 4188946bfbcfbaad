"""Transcribes every utterance of a split, and aligns each hypothesis with its reference."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.inference.model import Model
from lipreading.inference.results import Transcript
from lipreading.inference.transcription import Transcriber, Utterance
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.conditions import CLEAN_CONDITION, InputCondition
from trainer.evaluation.evaluator import ProgressCallback
from trainer.metrics.edit_distance import align_sequences

CLIP_COLUMN_NAMES = ("clip_id", "source", "label", "speaker", "time")


class WordPair(NamedTuple):
    """Holds one step of a word alignment. An insertion has no `reference`, and a deletion no `hypothesis`."""

    reference: str | None
    hypothesis: str | None


@dataclass(frozen=True)
class ScoredUtterance:
    row: dict[str, Any]  # The dataset's values of CLIP_COLUMN_NAMES.
    transcript: Transcript

    @cached_property
    def reference_words(self) -> list[str]:
        return str(self.row["label"]).split()

    @cached_property
    def alignment(self) -> list[WordPair]:
        hypothesis_words = [word.word for word in self.transcript.words]
        return [
            WordPair(
                None if reference_index is None else self.reference_words[reference_index],
                None if hypothesis_index is None else hypothesis_words[hypothesis_index],
            )
            for reference_index, hypothesis_index in align_sequences(self.reference_words, hypothesis_words)
        ]

    @cached_property
    def errors(self) -> list[WordPair]:
        return [pair for pair in self.alignment if pair.reference != pair.hypothesis]


def transcribe_clips(
    model: Model,
    clips: ClipDataset,
    grammar_graph: DecodingGraph | None,
    on_progress: ProgressCallback,
    condition: InputCondition = CLEAN_CONDITION,
) -> list[ScoredUtterance]:
    """Return the transcripts of `model` for all `clips` in stored order, constrained by `grammar_graph` if any."""
    index = clips.dataset.read_index([*CLIP_COLUMN_NAMES, "lip_movements"], clips.split)
    lip_movements = index["lip_movements"]
    rows = index.drop_columns("lip_movements").take(clips.rows).to_pylist()
    with_audio = model.metadata.modality.uses_audio and clips.dataset.has_audio

    def iter_utterances() -> Iterator[Utterance]:
        for row_index, row, inputs in zip(
            clips.rows, rows, clips.iter_clip_inputs(clips.rows, with_audio), strict=True
        ):
            batch = condition.degrade_inputs({name: values[None] for name, values in inputs.items()}, row_index[None])
            movements = condition.degrade_lip_movements(lip_movements[row_index].values.to_numpy())
            yield Utterance(batch[CUBE][0], movements, row["time"], batch[AUDIO][0] if with_audio else None)

    transcripts = Transcriber(model, graph=grammar_graph).transcribe(iter_utterances())
    scored_utterances = []
    for row, transcript in zip(rows, transcripts, strict=True):
        scored_utterances.append(ScoredUtterance(row, transcript))
        on_progress(len(scored_utterances), len(rows))
    return scored_utterances


def count_word_errors(utterances: Sequence[ScoredUtterance]) -> tuple[np.ndarray, np.ndarray]:
    """Return the error count and the reference word count of each of `utterances`."""
    error_counts = np.array([len(utterance.errors) for utterance in utterances])
    word_counts = np.array([len(utterance.reference_words) for utterance in utterances])
    return error_counts, word_counts
