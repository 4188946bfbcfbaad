"""Computes the validation loss and the top-1 accuracy of a word classifier."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lipreading.inference.inputs import Inputs
from trainer.data.auxiliary_inputs import read_auxiliary_inputs, select_rows
from trainer.data.clip_dataset import ClipDataset
from trainer.distributed.devices import DeviceContext
from trainer.inference import PredictFunction
from trainer.runs.run import Run
from trainer.runtime.backend import keras
from trainer.tasks.validation import ValidationPredictions, ValidationResult, Validator


class ClassificationValidator(Validator):
    def __init__(
        self, run: Run, clips: ClipDataset, model: keras.Model, devices: DeviceContext, batch_size: int
    ) -> None:
        super().__init__(run, clips, model, devices, batch_size)
        self._auxiliary_inputs = read_auxiliary_inputs(clips, run.config.recipe.auxiliary_inputs)
        self._class_ids = clips.class_ids[clips.rows]

    @property
    def target_count(self) -> int:
        return len(self._clips)

    def evaluate_weights(self, weights: list[np.ndarray], on_batch_end: Callable[[], object]) -> ValidationResult:
        probabilities = self._compute_probabilities(weights, on_batch_end)
        if not self.target_count:
            return ValidationResult(loss=None, metric_value=None)
        likelihoods = np.maximum(probabilities[np.arange(self.target_count), self._class_ids], 1e-30)
        accuracy = float((probabilities.argmax(axis=1) == self._class_ids).mean())
        return ValidationResult(
            loss=float(-np.log(likelihoods).mean()),
            metric_value=accuracy if np.isfinite(probabilities).all() else math.nan,
        )

    def collect_predictions(self, weights: list[np.ndarray]) -> ValidationPredictions:
        probabilities = self._compute_probabilities(weights, on_batch_end=lambda: None)
        return ValidationPredictions(probabilities, self._class_ids, self._clips.rows)

    def _compute_probabilities(self, weights: list[np.ndarray], on_batch_end: Callable[[], object]) -> np.ndarray:
        """Return the probabilities of all val clips. Each rank fills in its own rows, and an all-reduce joins them."""
        self._model.set_weights(weights)
        probabilities = np.zeros((len(self._clips), self._model.output_shape[-1]), np.float32)
        nonempty_batches = [rows for rows in self._rank_batches if len(rows)]
        outputs = iter_batch_probabilities(
            self._predict,
            self._clips,
            self._auxiliary_inputs,
            nonempty_batches,
            self._run.config.recipe.modality.uses_audio,
        )
        for rows in self._rank_batches:
            if len(rows):
                probabilities[np.searchsorted(self._clips.rows, rows)] = next(outputs)
            on_batch_end()
        return self._communicator.all_reduce_sum(probabilities)


def iter_batch_probabilities(
    predict: PredictFunction, clips: ClipDataset, auxiliary_inputs: Inputs, batches: list[np.ndarray], with_audio: bool
) -> Iterator[np.ndarray]:
    """Yield the output of `predict` for each of `batches`, which are arrays of row indices in `clips`."""
    for inputs, rows in zip(clips.iter_input_batches(batches, with_audio), batches, strict=True):
        yield predict(inputs | select_rows(auxiliary_inputs, rows))
