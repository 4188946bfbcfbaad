"""The interface for scoring weights on the val split during training."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainer.data.clip_dataset import ClipDataset
from trainer.data.folds import MIN_VAL_CLIPS
from trainer.distributed.devices import DeviceContext
from trainer.inference import create_predict_function
from trainer.runs.run import Run
from trainer.runtime.backend import keras

MIN_BATCH_SIZE = 32


class ValidationResult(NamedTuple):
    """Holds the scores of one epoch. Both are None for an empty val split."""

    loss: float | None  # Also None if the task has no validation loss.
    metric_value: float | None  # The value of `Task.metric`. It is NaN if the model's outputs are not finite.


class ValidationPredictions(NamedTuple):
    """Holds the predictions that calibration is fitted on: one per clip, or one per decoded token."""

    probabilities: np.ndarray  # Shape (prediction_count, class_count).
    class_ids: np.ndarray  # The reference class of each prediction.
    rows: np.ndarray  # The row of the val split that each prediction comes from.


class Validator(ABC):
    """Scores weights on `clips`. The clips are sharded over the ranks, and every rank gets the combined result.

    Its methods overwrite the weights of the inference `model`.
    """

    def __init__(
        self, run: Run, clips: ClipDataset, model: keras.Model, devices: DeviceContext, batch_size: int
    ) -> None:
        self._run = run
        self._clips = clips
        self._model = model
        self._use_xla = devices.use_xla
        self._communicator = devices.communicator
        self._predict = create_predict_function(model, devices.use_xla)
        self._rank_batches = clips.plan_sequential_batches(
            max(batch_size, MIN_BATCH_SIZE), self._communicator.rank, self._communicator.world_size
        )

    @property
    @abstractmethod
    def target_count(self) -> int:
        """The number of reference words in the val split."""

    @property
    def has_enough_samples(self) -> bool:
        """Whether the val split is large enough for model selection and calibration."""
        return self.target_count >= MIN_VAL_CLIPS

    @abstractmethod
    def evaluate_weights(self, weights: list[np.ndarray], on_batch_end: Callable[[], object]) -> ValidationResult:
        """Return the scores of `weights`. Every rank calls `on_batch_end` equally often, so it may use collectives."""

    @abstractmethod
    def collect_predictions(self, weights: list[np.ndarray]) -> ValidationPredictions:
        """Return the uncalibrated predictions of `weights`."""
