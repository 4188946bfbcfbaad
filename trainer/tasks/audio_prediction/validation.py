"""Computes the validation loss and the unit accuracy of a pretrained encoder."""

import math
from collections.abc import Callable

import numpy as np

from lipreading.inference.inputs import CUBE
from trainer.data.audio_units import AudioUnits
from trainer.data.clip_dataset import ClipDataset
from trainer.distributed.devices import DeviceContext
from trainer.runs.run import Run
from trainer.runtime.backend import keras
from trainer.tasks.validation import ValidationPredictions, ValidationResult, Validator


class AudioPredictionValidator(Validator):
    """Scores the center window of each clip, so that validation costs as much per clip as training does."""

    def __init__(
        self, run: Run, clips: ClipDataset, model: keras.Model, devices: DeviceContext, batch_size: int
    ) -> None:
        super().__init__(run, clips, model, devices, batch_size)
        assert run.config.audio_codebook
        self._units = AudioUnits(clips, run.config.audio_codebook)
        self._frame_count = model.input_shape[1]

    @property
    def target_count(self) -> int:
        return len(self._clips)  # The frames of one clip are not independent samples.

    def evaluate_weights(self, weights: list[np.ndarray], on_batch_end: Callable[[], object]) -> ValidationResult:
        self._model.set_weights(weights)
        metric_sums = np.zeros(2)
        blob_batches = self._clips.iter_blob_batches(self._rank_batches)
        for rows, blobs in zip(self._rank_batches, blob_batches, strict=True):
            if len(rows):
                start_frames = (self._clips.frame_counts[rows] - self._frame_count) // 2
                cubes = self._clips.crop_blobs(blobs, CUBE, start_frames, self._frame_count)
                unit_ids = self._units.get_windows(rows, start_frames, self._frame_count)
                metric_sums += len(rows) * _compute_metrics(self._predict({CUBE: cubes}), unit_ids)
            on_batch_end()
        loss_sum, correct_sum = self._communicator.all_gather(*metric_sums.tolist()).sum(axis=0).tolist()
        if not self.target_count:
            return ValidationResult(loss=None, metric_value=None)
        accuracy = correct_sum / self.target_count if math.isfinite(loss_sum) else math.nan
        return ValidationResult(loss=loss_sum / self.target_count, metric_value=accuracy)

    def collect_predictions(self, weights: list[np.ndarray]) -> ValidationPredictions:
        """Return no predictions, because unit probabilities are not calibrated."""
        return ValidationPredictions(np.empty((0, 0)), np.empty(0, int), np.empty(0, int))


def _compute_metrics(probabilities: np.ndarray, unit_ids: np.ndarray) -> np.ndarray:
    """Return the mean loss and accuracy of `probabilities`, for `unit_ids` of shape (clips, frames, groups)."""
    group_count = unit_ids.shape[-1]
    likelihoods = group_count * np.take_along_axis(probabilities, unit_ids, axis=-1)
    grouped = probabilities.reshape(*unit_ids.shape, -1)
    is_correct = grouped.argmax(axis=-1) == unit_ids % grouped.shape[-1]
    return np.array([-np.log(np.maximum(likelihoods, 1e-30)).mean(), is_correct.mean()])
