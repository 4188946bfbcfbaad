"""The result of evaluating a sentence transcriber."""

from dataclasses import dataclass
from typing import Any

from trainer.evaluation.results import EvaluationResult, format_with_interval
from trainer.metrics.intervals import Interval


@dataclass(frozen=True)
class SentenceEvaluation(EvaluationResult):
    """The result of `evaluate` for a run on sentences. Error rates are fractions of 1. The field names are public."""

    words: int  # The word count of the references.
    wer: float
    wer_interval: Interval
    cer: float
    cer_interval: Interval
    substitutions: int
    deletions: int
    insertions: int
    sentences_right: float  # The fraction of the sentences that have no error.
    wer_all: float  # Counts the words of the sentences that extraction rejected as deletions.
    wer_when_sure: float | None  # Includes only the accepted sentences.
    grammar: bool

    def _get_metrics_json(self) -> dict[str, Any]:
        return {
            "words": self.words,
            "wer": self.wer,
            "wer_interval": self.wer_interval,
            "cer": self.cer,
            "cer_interval": self.cer_interval,
            "substitutions": self.substitutions,
            "deletions": self.deletions,
            "insertions": self.insertions,
            "sentences_right": self.sentences_right,
            "rejects": self.rejects,
            "wer_all": self.wer_all,
            "unknown_words": self.unknown_words,
            "wer_when_sure": self.wer_when_sure,
            "grammar": self.grammar,
        }

    def format_summary_lines(self) -> list[str]:
        grammar_suffix = ", with the grammar" if self.grammar else ""
        lines = [
            f"Word error rate {format_with_interval(self.wer, self.wer_interval)} on {self.clips:,} {self.split} "
            f"sentences{grammar_suffix}.",
            f"Character error rate {format_with_interval(self.cer, self.cer_interval)}.",
            f"{self.substitutions:,} substitutions, {self.deletions:,} deletions and {self.insertions:,} insertions in "
            f"{self.words:,} words. {self.sentences_right:.1%} of the sentences have no error.",
            *self.format_contamination(self.split, self.clips, "sentences"),
        ]
        if self.rejects:
            lines.append(
                f"With the {self.rejects:,} rejected sentences counted as deletions, WER is {self.wer_all:.1%}."
            )
        if self.unknown_words:
            lines.append(f"{self.unknown_words:,} of the words are out of vocabulary, and count as errors.")
        if self.wer_when_sure is None:
            lines.append("Accepts none of the sentences.")
        else:
            lines.append(f"Accepts {self.sure:.1%} of the sentences, with WER {self.wer_when_sure:.1%} on those.")
        return lines + self._format_ood_lines("sentences") + self._format_noise_lines("wer", "WER")
