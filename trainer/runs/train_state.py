"""The progress of training, which every checkpoint stores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from trainer.runs.result import EpochRecord

SCORE_KEY = "val_top1"  # The history key of the model selection score, which is higher for a better epoch in any task.


@dataclass(kw_only=True)
class TrainState:
    """Holds the counters and the history that resuming needs, besides the model and optimizer variables."""

    history: list[EpochRecord] = field(default_factory=list)  # One record per completed epoch.
    best_epoch: int | None = None  # 1-based.
    epochs_without_improvement: int = 0
    target_epoch_count: int = 0
    stale_epoch_count: int = 0  # Initial epochs that were scored on different val clips, and cannot be selected.

    # These fields describe the current epoch.
    step: int = 0
    consumed_bitmap: str | None = None  # The clips trained on so far, from `ClipManifest.encode_mask`. Set when saved.
    clip_count: int = 0
    loss_sum: float = 0.0
    correct_sum: float = 0.0
    train_seconds: float = 0.0
    data_wait_seconds: float = 0.0  # The part of `train_seconds` spent waiting for the data loader.

    @property
    def completed_epoch_count(self) -> int:
        return len(self.history)

    @property
    def has_started(self) -> bool:
        return bool(self.history or self.step)

    @property
    def val_scores(self) -> list[float]:
        """The model selection score of each epoch that was validated on the current val clips."""
        return [record[SCORE_KEY] for record in self.history[self.stale_epoch_count :]]

    def finish_epoch(
        self, val_loss: float | None, val_metrics: Mapping[str, float | None], learning_rate: float, val_seconds: float
    ) -> None:
        """Append the current epoch to `history`, and start the next. `val_metrics` must contain `SCORE_KEY`."""
        score = val_metrics[SCORE_KEY]
        has_improved = score is None or score > max(self.val_scores, default=-1)
        self.epochs_without_improvement = 0 if has_improved else self.epochs_without_improvement + 1
        record = {
            "epoch": self.completed_epoch_count + 1,
            "clips": self.clip_count,
            "loss": self.loss_sum / self.clip_count,
            "top1": self.correct_sum / self.clip_count,
            "val_loss": val_loss,
            SCORE_KEY: score,
            "learning_rate": learning_rate,
            "seconds": self.train_seconds + val_seconds,
            "clips_per_second": self.clip_count / self.train_seconds,
            "waiting_for_data": self.data_wait_seconds / self.train_seconds,
        }
        self.history.append({**record, **val_metrics})
        self.reset_epoch()

    def reset_epoch(self) -> None:
        """Discard the progress within the current epoch."""
        self.step = 0
        self.consumed_bitmap = None
        self.clip_count = 0
        self.loss_sum = 0.0
        self.correct_sum = 0.0
        self.train_seconds = 0.0
        self.data_wait_seconds = 0.0

    def to_json(self) -> dict[str, Any]:
        """Return the `position` entry of checkpoint.npz."""
        return {
            "history": self.history,
            "best_epoch": self.best_epoch,
            "epochs_without_gain": self.epochs_without_improvement,
            "target_epochs": self.target_epoch_count,
            "earlier_val": self.stale_epoch_count,
            "step": self.step,
            "done": self.consumed_bitmap,
            "clips": self.clip_count,
            "loss": self.loss_sum,
            "right": self.correct_sum,
            "seconds": self.train_seconds,
            "waiting": self.data_wait_seconds,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the state in `stored`, which has every key of `to_json`."""
        return cls(
            history=stored["history"],
            best_epoch=stored["best_epoch"],
            epochs_without_improvement=stored["epochs_without_gain"],
            target_epoch_count=stored["target_epochs"],
            stale_epoch_count=stored["earlier_val"],
            step=stored["step"],
            consumed_bitmap=stored["done"],
            clip_count=stored["clips"],
            loss_sum=stored["loss"],
            correct_sum=stored["right"],
            train_seconds=stored["seconds"],
            data_wait_seconds=stored["waiting"],
        )
