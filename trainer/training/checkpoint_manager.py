"""Saves checkpoints and the model of a run, and tracks when the next checkpoint is due."""

import time

import numpy as np

from trainer.runtime.backend import keras

# isort: split
from trainer.models.builder import add_temperature_scaling
from trainer.runs.checkpoint import Checkpoint
from trainer.runs.run import Run
from trainer.runs.writer import RunWriter

_MIN_TRAIN_TO_SAVE_RATIO = 20  # Optional checkpoints may take at most 1/20 of the training time.


class CheckpointManager:
    """Saves `run` through `writer`, using `inference_model` to serialize the best weights. Only the chief saves."""

    def __init__(self, run: Run, writer: RunWriter, inference_model: keras.Model, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self._run = run
        self._writer = writer
        self._inference_model = inference_model
        self._last_save_time = time.monotonic()

    @property
    def is_save_due(self) -> bool:
        return time.monotonic() - self._last_save_time >= self.interval_seconds

    @property
    def is_save_within_budget(self) -> bool:
        """Whether enough time has passed since the last save for another to add little overhead."""
        return time.monotonic() - self._last_save_time > _MIN_TRAIN_TO_SAVE_RATIO * self._writer.last_save_seconds

    def reset_timer(self) -> None:
        """Start a new interval, without saving."""
        self._last_save_time = time.monotonic()

    def save_checkpoint(self, checkpoint: Checkpoint, include_model: bool) -> None:
        """Start writing `checkpoint` and run.json, and with `include_model` also its best weights as model.keras."""
        if include_model:
            self._save_with_model(checkpoint, checkpoint.best_weights)
        else:
            self._writer.start_save(self._run, checkpoint)
        self.reset_timer()

    def save_model(self, weights: list[np.ndarray]) -> None:
        """Start writing run.json, and `weights` as model.keras."""
        self._save_with_model(None, weights)

    def wait_for_save(self) -> None:
        self._writer.wait_for_save()

    def _save_with_model(self, checkpoint: Checkpoint | None, weights: list[np.ndarray]) -> None:
        model = self._inference_model
        calibration = self._run.result.calibration
        previous_weights = model.get_weights()
        model.set_weights(weights)
        saved_model = add_temperature_scaling(model, calibration.temperature) if calibration else model
        self._writer.start_save(self._run, checkpoint, saved_model)
        model.set_weights(previous_weights)  # A save can interrupt validation, which uses the same model.
