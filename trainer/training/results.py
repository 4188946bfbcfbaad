"""The results of `train` and `pretrain`."""

from dataclasses import dataclass
from typing import Any, Self

from trainer.runs.run import Run
from trainer.tasks.base import Task


@dataclass(frozen=True)
class Trained:
    """Summarizes a finished run. The field names are public, and are the keys of `train --json`."""

    model: str  # The location of model.keras.
    epochs: int
    best_epoch: int | None
    val_top1: float | None  # Only for classification.
    uses: list[str]  # The auxiliary inputs of the model, which a silent video does not provide.
    clips_per_second: float | None  # Summed over all workers. The median over the epochs.
    waiting_for_data: float | None  # Fraction of the training time. The median over the epochs.
    val_wer: float | None = None  # Only for transcription.

    @classmethod
    def from_run(cls, run: Run, task: Task) -> Self:
        result = run.result
        metrics = {task.metric.name: task.get_validation_metric(result)}
        return cls(
            model=str(run.model_file),
            epochs=len(result.history),
            best_epoch=result.best_epoch,
            val_top1=metrics.get("top1"),
            uses=run.config.recipe.auxiliary_input_labels,
            clips_per_second=result.get_median_metric("clips_per_second"),
            waiting_for_data=result.get_median_metric("waiting_for_data"),
            val_wer=metrics.get("wer"),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the output of `train --json`."""
        return {
            "model": self.model,
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "val_top1": self.val_top1,
            "uses": self.uses,
            "clips_per_second": self.clips_per_second,
            "waiting_for_data": self.waiting_for_data,
            "val_wer": self.val_wer,
        }

    def format_summary(self) -> str:
        """Return the lines that `train` prints at the end."""
        lines = _format_progress(self, {"top-1": self.val_top1, "word error": self.val_wer})
        if self.uses:
            lines.append(f"This run uses {' and '.join(self.uses)}, which a silent video does not have.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Pretrained:
    """Summarizes a finished pretraining run. The field names are public, and are the keys of `pretrain --json`."""

    model: str
    epochs: int
    best_epoch: int | None
    val_unit_accuracy: float | None  # The fraction of the audio units that the best epoch predicts.
    clips_per_second: float | None
    waiting_for_data: float | None

    @classmethod
    def from_run(cls, run: Run, task: Task) -> Self:
        result = run.result
        return cls(
            model=str(run.model_file),
            epochs=len(result.history),
            best_epoch=result.best_epoch,
            val_unit_accuracy=task.get_validation_metric(result),
            clips_per_second=result.get_median_metric("clips_per_second"),
            waiting_for_data=result.get_median_metric("waiting_for_data"),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the output of `pretrain --json`."""
        return {
            "model": self.model,
            "epochs": self.epochs,
            "best_epoch": self.best_epoch,
            "val_unit_accuracy": self.val_unit_accuracy,
            "clips_per_second": self.clips_per_second,
            "waiting_for_data": self.waiting_for_data,
        }

    def format_summary(self) -> str:
        """Return the lines that `pretrain` prints at the end."""
        lines = _format_progress(self, {"unit accuracy": self.val_unit_accuracy})
        return "\n".join([*lines, "Pass this run to `lipreading train --init` or to `lipreading enroll --encoder`."])


def _format_progress(result: Trained | Pretrained, val_metrics: dict[str, float | None]) -> list[str]:
    """Return the lines that state the best epoch of `result`, with `val_metrics`, and its throughput."""
    metrics = "".join(f", with {value:.1%} {name} on val" for name, value in val_metrics.items() if value is not None)
    lines = [f"Trained for {result.epochs} epochs. {result.model} is epoch {result.best_epoch}{metrics}."]
    if result.clips_per_second:
        lines.append(
            f"Throughput was {result.clips_per_second:,.0f} clips per second, "
            f"with {result.waiting_for_data:.1%} of the time spent waiting for data."
        )
    return lines
