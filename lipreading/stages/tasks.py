"""The parts of extraction and batch inference that depend on the task: one word per clip, or one sentence."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from lipreading.config import TaskType
from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.segmentation import segment_corpus
from lipreading.corpus.source import CorpusSource
from lipreading.datasets.content_hash import format_timing_suffix
from lipreading.errors import InvalidArgumentError
from lipreading.inference.inputs import get_word_span
from lipreading.stages.config import ExtractConfig
from lipreading.table.shard import Row
from lipreading.text.labels import split_words

if TYPE_CHECKING:
    from lipreading.features.cube import Cube


class ExtractionTask(ABC):
    """Defines what a clip of a corpus is, and which columns its dataset row has."""

    stratify_by_label: ClassVar[bool]  # Whether each label is distributed over the splits separately.

    @abstractmethod
    def validate_config(self, config: ExtractConfig) -> None:
        """Raise `InvalidArgumentError` if `config` specifies an option that this task does not support."""

    @abstractmethod
    def validate_corpus(self, corpus: CorpusSource) -> None:
        """Raise `InvalidArgumentError` if `corpus` does not have the labels that this task needs."""

    @abstractmethod
    def segment_corpus(self, corpus: CorpusSource) -> CorpusSource:
        """Return a corpus that has one clip for each sample of this task in `corpus`."""

    @abstractmethod
    def get_known_labels(self, words: tuple[str, ...], vocabulary: tuple[str, ...]) -> tuple[str, ...]:
        """Return the labels to recognize in a corpus, for a model with these `words` and output `vocabulary`."""

    @abstractmethod
    def get_fingerprint_suffix(self, clips: list[Clip]) -> str:
        """Return a fingerprint of the inputs that affect the rows of `clips` but are not part of their ids."""

    @abstractmethod
    def build_row(self, cube: Cube, clip: Clip, word_duration: float | None) -> Row:
        """Return the dataset row of `cube`. `word_duration` is in seconds, and applies if `clip` has no timestamps."""

    def normalize_label(self, label_config: LabelConfig, text: str) -> str:
        """Return `text` as a corpus that listed it would store it."""
        return label_config.normalize_label(text)

    def get_relabeled_columns(self, clip: Clip, stored_label: str) -> Row:
        """See `Stage.get_relabeled_columns`."""
        return {}


class WordExtraction(ExtractionTask):
    stratify_by_label = True

    def validate_config(self, config: ExtractConfig) -> None:
        pass

    def validate_corpus(self, corpus: CorpusSource) -> None:
        pass

    def segment_corpus(self, corpus: CorpusSource) -> CorpusSource:
        return corpus

    def get_known_labels(self, words: tuple[str, ...], vocabulary: tuple[str, ...]) -> tuple[str, ...]:
        return vocabulary

    def get_fingerprint_suffix(self, clips: list[Clip]) -> str:
        return ""

    def build_row(self, cube: Cube, clip: Clip, word_duration: float | None) -> Row:
        start = clip.start
        end = clip.end
        if start is None or end is None:
            start, end = get_word_span(cube.time, word_duration or None)
        return {**cube.to_row(), "word_start": start, "word_end": end}


class SentenceExtraction(ExtractionTask):
    stratify_by_label = False

    def validate_config(self, config: ExtractConfig) -> None:
        problem = "applies to datasets of single words, not of sentences."
        hint = "Select the words to train on with `train --words`."
        if config.words is not None:
            raise InvalidArgumentError(f"--words {problem} {hint}")
        if config.min_clips is not None and config.min_clips > 1:
            raise InvalidArgumentError(f"--min-clips {problem} {hint}")
        if config.repetitions:
            raise InvalidArgumentError(f"--repetitions {problem} Omit it.")

    def validate_corpus(self, corpus: CorpusSource) -> None:
        if not corpus.supports_sentences:
            raise InvalidArgumentError(
                f"{corpus.root} labels only one word of each clip, as LRW does, so it does not support --sentences."
            )

    def segment_corpus(self, corpus: CorpusSource) -> CorpusSource:
        return segment_corpus(corpus)

    def get_known_labels(self, words: tuple[str, ...], vocabulary: tuple[str, ...]) -> tuple[str, ...]:
        return words  # The vocabulary also has the blank token, which is not a label.

    def get_fingerprint_suffix(self, clips: list[Clip]) -> str:
        # The hash of this repr is stored, so `word_times` and `margins` must remain plain tuples.
        return format_timing_suffix(repr(sorted((clip.word_times, clip.margins) for clip in clips)))

    def build_row(self, cube: Cube, clip: Clip, word_duration: float | None) -> Row:
        return {**cube.to_row(), "frames": len(cube.pixels), **_get_word_time_columns(clip)}

    def normalize_label(self, label_config: LabelConfig, text: str) -> str:
        return " ".join(split_words(label_config.normalize_label(text)))

    def get_relabeled_columns(self, clip: Clip, stored_label: str) -> Row:
        return {} if len(clip.label.split()) == len(stored_label.split()) else _get_word_time_columns(clip)


def _get_word_time_columns(clip: Clip) -> Row:
    """Return the word times of the sentence `clip`. They are null if --relabel has changed its word count."""
    word_times = clip.word_times if len(clip.word_times) == len(clip.label.split()) else ()
    starts = [start for start, _ in word_times]
    ends = [end for _, end in word_times]
    return {
        "word_start": starts[0] if starts else None,
        "word_end": max(ends, default=None),
        "word_starts": starts or None,
        "word_ends": ends or None,
    }


EXTRACTION_TASKS: dict[TaskType, ExtractionTask] = {
    TaskType.CLASSIFICATION: WordExtraction(),
    TaskType.TRANSCRIPTION: SentenceExtraction(),
}
