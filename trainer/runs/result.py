"""The results that training has produced so far."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from lipreading.inference.metadata import Calibration
from lipreading.inference.ood import SpeakerOodDetector

type EpochRecord = dict[str, Any]  # One entry of the history. `TrainState.finish_epoch` defines its keys.


@dataclass(kw_only=True)
class RunResult:
    """Holds the part of run.json that changes during training."""

    parameter_count: int = 0
    history: list[EpochRecord] = field(default_factory=list)
    best_epoch: int | None = None  # The 1-based epoch whose weights are in model.keras.
    calibration: Calibration | None = None
    is_finished: bool = False
    ood_detector: SpeakerOodDetector | None = None  # Fitted when training finishes.
    provenance: dict[str, Any] = field(default_factory=dict)  # Has the keys `versions` and `commands`.

    def get_best_metric(self, history_key: str) -> float | None:
        """Return the value of `history_key` at the best epoch, or None if it was not recorded."""
        return self.history[self.best_epoch - 1].get(history_key) if self.best_epoch else None

    def get_median_metric(self, history_key: str) -> float | None:
        """Return the median of `history_key` over the epochs, which discounts compilation in the first epoch."""
        values = [record[history_key] for record in self.history if history_key in record]
        return statistics.median(values) if values else None
