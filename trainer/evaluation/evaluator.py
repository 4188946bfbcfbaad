"""The interface through which `evaluate` scores a run of any task."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from lipreading.inference.abstention import AbstentionReason
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.model import Model
from lipreading.storage.location import Location
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.conditions import InputCondition
from trainer.evaluation.contamination import ExclusionResult
from trainer.evaluation.results import EvaluationResult
from trainer.metrics.intervals import Interval
from trainer.runs.run import Run

type ProgressCallback = Callable[[int, int], None]  # Receives the completed and the total clip count.


class Score(NamedTuple):
    """Holds a value of the task's primary metric."""

    metric_name: str  # The JSON key.
    value: float
    interval: Interval


@dataclass(frozen=True, kw_only=True)
class EvaluationContext:
    """Holds the validated inputs of one evaluation."""

    run: Run
    model: Model
    clips: ClipDataset  # The clips of the split, without those that the run was trained on.
    exclusion: ExclusionResult
    grammar_graph: DecodingGraph | None
    listen_seconds: float
    report_file: Location
    predictions_file: Location
    on_progress: ProgressCallback
    by_snr: dict[str, dict[str, Any]] | None = None

    def build_common_fields(self, abstention_reasons: Sequence[AbstentionReason | None]) -> dict[str, Any]:
        """Return the task-independent keyword arguments of an `EvaluationResult`.

        `abstention_reasons` has one entry per clip, which is None if the model accepted the clip.
        """
        clip_count = len(abstention_reasons)
        reason_counts = Counter(abstention_reasons)
        return {
            **vars(self.exclusion.contamination),
            "split": self.clips.split,
            "clips": clip_count,
            "threshold": self.model.metadata.threshold,
            "sure": reason_counts[None] / clip_count,
            "doubts": {reason.value: reason_counts[reason] / clip_count for reason in AbstentionReason},
            "epoch": self.run.result.best_epoch,
            "report": str(self.report_file),
            "predictions": str(self.predictions_file),
            "by_snr": self.by_snr,
        }


class Evaluator(Protocol):
    """Computes the metrics of one task. `Task.create_evaluator` returns an implementation."""

    def evaluate(self, context: EvaluationContext, report_path: Path, predictions_path: Path) -> EvaluationResult:
        """Score `context.clips`, and return the metrics.

        Write the HTML report to `report_path` and the per-clip CSV to `predictions_path`. Both are local temporary
        files, which the caller commits.
        """
        ...

    def score_condition(self, context: EvaluationContext, condition: InputCondition) -> Score:
        """Return the primary metric of `context.clips`, with their inputs degraded by `condition`."""
        ...
