"""Writes the HTML report and predictions.csv of a sentence transcriber."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lipreading.text.collation import sort_alphabetically
from lipreading.utils.tabular import save_csv
from trainer.evaluation.evaluator import EvaluationContext
from trainer.evaluation.report import write_report
from trainer.metrics.intervals import Interval, compute_error_rate_interval
from trainer.tasks.transcription.results import SentenceEvaluation
from trainer.tasks.transcription.scoring import CLIP_COLUMN_NAMES, ScoredUtterance, count_word_errors

_MAX_TABLE_ROWS = 2000  # Applies to the tables of sentences and of words.


class _WordErrors(NamedTuple):
    word: str
    reference_count: int
    error_count: int  # Substitutions and deletions.
    most_frequent_error: str | None  # None if that is a deletion, or if there are no errors.
    insertion_count: int


class _SpeakerErrors(NamedTuple):
    speaker: str
    utterance_count: int
    wer: float
    interval: Interval


def write_transcripts_csv(path: Path, utterances: Sequence[ScoredUtterance]) -> None:
    rows = (
        [
            *(utterance.row[name] for name in CLIP_COLUMN_NAMES),
            utterance.transcript.text,
            len(utterance.reference_words),
            len(utterance.errors),
            utterance.transcript.doubt,
        ]
        for utterance in utterances
    )
    save_csv(path, [*CLIP_COLUMN_NAMES, "text", "words", "word_errors", "doubt"], rows)


def write_transcription_report(
    path: Path, context: EvaluationContext, result: SentenceEvaluation, utterances: Sequence[ScoredUtterance]
) -> None:
    by_descending_wer = sorted(
        utterances, key=lambda utterance: -len(utterance.errors) / len(utterance.reference_words)
    )
    write_report(
        path,
        "transcription.html",
        context,
        result,
        utterances=by_descending_wer[:_MAX_TABLE_ROWS],
        utterance_count=len(utterances),
        errors_by_word=_group_errors_by_word(utterances)[:_MAX_TABLE_ROWS],
        errors_by_speaker=_group_errors_by_speaker(utterances),
    )


def _group_errors_by_word(utterances: Sequence[ScoredUtterance]) -> list[_WordErrors]:
    """Return a row for each referenced or inserted word of `utterances`, with the most errors first."""
    hypothesis_counts = defaultdict[str | None, Counter[str | None]](Counter)
    for utterance in utterances:
        for reference, hypothesis in utterance.alignment:
            hypothesis_counts[reference][hypothesis] += 1
    insertion_counts = hypothesis_counts.pop(None, Counter())
    rows = []
    for word in sort_alphabetically(filter(None, {*hypothesis_counts, *insertion_counts})):
        error_counts = hypothesis_counts[word].copy()
        del error_counts[word]
        rows.append(
            _WordErrors(
                word=word,
                reference_count=hypothesis_counts[word].total(),
                error_count=error_counts.total(),
                most_frequent_error=error_counts.most_common(1)[0][0] if error_counts else None,
                insertion_count=insertion_counts[word],
            )
        )
    return sorted(rows, key=lambda row: -(row.error_count + row.insertion_count))


def _group_errors_by_speaker(utterances: Sequence[ScoredUtterance]) -> list[_SpeakerErrors]:
    """Return a row for each named speaker of `utterances`, with the highest WER first."""
    utterances_by_speaker = defaultdict(list)
    for utterance in utterances:
        utterances_by_speaker[utterance.row["speaker"]].append(utterance)
    rows = []
    for speaker in sort_alphabetically(filter(None, utterances_by_speaker)):
        error_counts, word_counts = count_word_errors(utterances_by_speaker[speaker])
        wer = error_counts.sum() / word_counts.sum()
        rows.append(
            _SpeakerErrors(speaker, len(word_counts), wer, compute_error_rate_interval(error_counts, word_counts))
        )
    return sorted(rows, key=lambda row: -row.wer)
