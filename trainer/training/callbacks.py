"""The progress callbacks of a training run, and the exception that reports an interruption."""

from collections.abc import Callable
from dataclasses import dataclass

from trainer.runs.result import EpochRecord


class Stopped(KeyboardInterrupt):
    """Raised after SIGTERM or SIGINT, once a checkpoint has been saved. `signal` is the signal number."""

    def __init__(self, signal: int) -> None:
        super().__init__("Training was interrupted, and a checkpoint was saved. Call `train` again to resume.")
        self.signal = signal


def _ignore_event(*arguments: object) -> None:
    pass


@dataclass(frozen=True)
class Callbacks:
    """Holds the functions that the chief calls to report progress."""

    on_message: Callable[[str], None] = _ignore_event
    on_step: Callable[[int, int, str], None] = _ignore_event  # Receives completed steps, total steps and a status.
    on_epoch: Callable[[EpochRecord], None] = _ignore_event
    on_epoch_summary: Callable[[str], None] = _ignore_event  # Receives the epoch's record as one line of text.
