"""The result of evaluating a word classifier."""

from dataclasses import dataclass
from typing import Any

from trainer.evaluation.results import EvaluationResult, format_with_interval
from trainer.metrics.intervals import Interval


@dataclass(frozen=True)
class Evaluation(EvaluationResult):
    """The result of `evaluate` for a run on words. Accuracies are fractions of 1. The field names are public."""

    top1: float
    top1_interval: Interval
    top5: float
    top5_interval: Interval
    top1_all: float  # Counts the clips that extraction rejected as errors.
    unknown_clips: int
    background_clips: int
    top1_own_words: float | None  # Excludes background and out-of-vocabulary clips.
    calibrated: bool
    calibration_error: float | None
    top1_when_sure: float | None  # Includes only the accepted clips.
    other_words: dict[str, dict[str, float]]  # Open-set metrics, under "background" and "unknown".
    listening: dict[str, Any] | None  # Keyword spotting metrics, if the videos were accessible.
    uses: list[str]  # The model's inputs besides the video.

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        document["uses"] = document.pop("uses")  # Unlike figures.json, the printed object ends with this key.
        return document

    def _get_metrics_json(self) -> dict[str, Any]:
        return {
            "top1": self.top1,
            "top1_interval": self.top1_interval,
            "top5": self.top5,
            "top5_interval": self.top5_interval,
            "rejects": self.rejects,
            "top1_all": self.top1_all,
            "unknown_words": self.unknown_words,
            "unknown_clips": self.unknown_clips,
            "background_clips": self.background_clips,
            "top1_own_words": self.top1_own_words,
            "calibrated": self.calibrated,
            "calibration_error": self.calibration_error,
            "top1_when_sure": self.top1_when_sure,
            "other_words": self.other_words,
            "uses": self.uses,
            "listening": self.listening,
        }

    def format_summary_lines(self) -> list[str]:
        lines = [
            f"Top-1 {format_with_interval(self.top1, self.top1_interval)} on {self.clips:,} {self.split} clips.",
            f"Top-5 {format_with_interval(self.top5, self.top5_interval)}.",
            *self.format_contamination(self.split, self.clips, "clips"),
            *self._format_vocabulary_lines(),
            *self._format_confidence_lines(),
        ]
        if self.listening:
            lines.append(_format_keyword_spotting(self.listening))
        if self.uses:
            lines.append(f"This run uses {' and '.join(self.uses)}, which a silent video does not have.")
        return lines + self._format_noise_lines("top1", "top-1")

    def _format_vocabulary_lines(self) -> list[str]:
        lines = []
        if self.rejects:
            lines.append(f"With the {self.rejects:,} rejected clips counted as errors, top-1 is {self.top1_all:.1%}.")
        if self.unknown_words:
            lines.append(
                f"Out-of-vocabulary words: {self.unknown_words:,}. Their {self.unknown_clips:,} clips count as errors."
            )
        if self.background_clips and self.top1_own_words is not None:
            lines.append(
                f"{self.background_clips:,} of the clips are background, and are correct if classified as such. "
                f"On in-vocabulary words alone, top-1 is {self.top1_own_words:.1%}."
            )
        return lines

    def _format_confidence_lines(self) -> list[str]:
        lines = []
        if self.calibration_error is not None:
            suffix = "" if self.calibrated else " (not calibrated)"
            lines.append(f"Expected calibration error {self.calibration_error:.3f}{suffix}.")
        if self.top1_when_sure is None:
            lines.append("Accepts none of the clips.")
        else:
            lines.append(
                f"Accepts {self.sure:.1%} of the clips at threshold {self.threshold:.3f}, "
                f"with top-1 {self.top1_when_sure:.1%} on those."
            )
        lines += self._format_ood_lines("clips")
        for category, metrics in self.other_words.items():
            lines.append(
                f"Correctly accepts {metrics['accepted_correctly']:.1%} of in-vocabulary words, and falsely accepts "
                f"{metrics['accepted_falsely']:.1%} of {category} words. At 10% false accepts, it correctly accepts "
                f"{metrics['accepted_correctly_at_10_percent_false']:.1%}."
            )
        return lines


def _format_keyword_spotting(spotting: dict[str, Any]) -> str:
    point = next(point for point in spotting["curve"] if point["threshold"] == spotting["threshold"])
    return (
        f"Keyword spotting in {spotting['seconds']:.0f} s of video detects {point['found']:.1%} of "
        f"{spotting['words']:,} words, with {point['false_alarms_an_hour']:,.0f} false alarms per hour."
    )
