"""The fields, JSON and summary lines that the evaluation results of all tasks share."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from lipreading.inference.abstention import OOD_HINT, AbstentionReason
from trainer.evaluation.config import parse_snr_level
from trainer.evaluation.contamination import Contamination
from trainer.metrics.intervals import Interval

PREDICTIONS_FILENAME = "predictions.csv"
REPORT_FILENAME = "report.html"
_MAX_FALSE_OOD_FRACTION = 0.05  # The detector flags up to this fraction of the clips of a training speaker.


@dataclass(frozen=True)
class EvaluationResult(Contamination, ABC):
    """The base class of the results of `evaluate`. The field names are public."""

    split: str
    clips: int
    rejects: int
    unknown_words: int
    threshold: float
    sure: float  # The fraction of the clips that the model accepts.
    doubts: dict[str, float]  # The fraction of the clips on which it abstains, by reason.
    epoch: int | None
    report: str  # The path or URL of report.html.
    predictions: str  # The path or URL of predictions.csv.
    # The primary metric at each level of --snr. All other fields describe the clean clips.
    by_snr: dict[str, dict[str, Any]] | None = field(default=None, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        """Return the output of `evaluate --json`."""
        return {
            **self._get_contamination_json(),
            "split": self.split,
            "clips": self.clips,
            "rejects": self.rejects,
            "unknown_words": self.unknown_words,
            "threshold": self.threshold,
            "sure": self.sure,
            "doubts": self.doubts,
            "epoch": self.epoch,
            "report": self.report,
            "predictions": self.predictions,
            **self._get_noise_json(),
            **self._get_metrics_json(),
        }

    def to_stored_json(self) -> dict[str, Any]:
        """Return the content of figures.json. It has no paths, so that the run directory can be moved."""
        return {
            "split": self.split,
            "epoch": self.epoch,
            **self._get_contamination_json(),
            "clips": self.clips,
            "threshold": self.threshold,
            "sure": self.sure,
            "doubts": self.doubts,
            **self._get_noise_json(),
            **self._get_metrics_json(),
        }

    @abstractmethod
    def format_summary_lines(self) -> list[str]:
        """Return the summary for the terminal and the report, with the primary metric first."""

    @abstractmethod
    def _get_metrics_json(self) -> dict[str, Any]:
        """Return the task's metrics by JSON key, including `rejects` and `unknown_words`."""

    def _get_noise_json(self) -> dict[str, Any]:
        return {"by_snr": self.by_snr} if self.by_snr else {}

    def _format_noise_lines(self, metric_name: str, display_name: str) -> list[str]:
        """Return one line for each level of `by_snr`, whose entries have the key `metric_name`."""
        lines = []
        for level, scores in (self.by_snr or {}).items():
            condition = "With clean audio" if math.isinf(parse_snr_level(level)) else f"In babble at {level} dB"
            value = format_with_interval(scores[metric_name], scores[f"{metric_name}_interval"])
            line = f"{condition}, {display_name} is {value}"
            if "without_video" in scores:
                line += f": {scores['without_video']:.1%} without video, {scores['without_audio']:.1%} without audio"
            lines.append(f"{line}.")
        return lines

    def _format_ood_lines(self, sample_name: str) -> list[str]:
        ood_fraction = self.doubts[AbstentionReason.OUT_OF_DISTRIBUTION]
        if not ood_fraction:
            return []
        hint = f" {OOD_HINT}" if ood_fraction > _MAX_FALSE_OOD_FRACTION else ""
        return [f"Abstains on {ood_fraction:.1%} of the {sample_name}, whose speaker is out of distribution.{hint}"]


def format_with_interval(value: float, interval: Interval) -> str:
    low, high = interval
    return f"{value:.1%} (95% interval {low:.1%} to {high:.1%})"
