"""Computes the validation word error rate of a transcription model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lipreading.inference.decoding.sliding_window import compute_frame_scores
from lipreading.inference.decoding.words import compute_token_probabilities, decode_tokens, decode_words
from lipreading.inference.inputs import CUBE, Inputs
from lipreading.inference.metadata import Calibration
from trainer.data.clip_dataset import ClipDataset
from trainer.data.sequence_labels import SequenceLabels
from trainer.distributed.devices import DeviceContext
from trainer.metrics.edit_distance import align_sequences, compute_edit_distance
from trainer.runs.run import Run
from trainer.runtime.backend import keras
from trainer.tasks.validation import MIN_BATCH_SIZE, ValidationPredictions, ValidationResult, Validator

_MAX_CALIBRATION_SENTENCES = 300


class TranscriptionValidator(Validator):
    """Reports the word error rate, capped at 1, and no loss."""

    def __init__(
        self, run: Run, clips: ClipDataset, model: keras.Model, devices: DeviceContext, batch_size: int
    ) -> None:
        super().__init__(run, clips, model, devices, batch_size)
        self._labels = SequenceLabels(clips)
        self._word_count = sum(len(self._labels.get_text(row).split()) for row in clips.rows.tolist())
        # An extended run has a stored temperature, but `model` does not apply it.
        self._metadata = replace(run.metadata, calibration=Calibration())

    @property
    def target_count(self) -> int:
        return self._word_count

    def evaluate_weights(self, weights: list[np.ndarray], on_batch_end: Callable[[], object]) -> ValidationResult:
        self._model.set_weights(weights)
        rank_error_count = 0.0
        frame_scores = self._iter_frame_scores(np.concatenate([np.empty(0, int), *self._rank_batches]))
        for rows in self._rank_batches:
            for row, scores in zip(rows, frame_scores, strict=False):
                rank_error_count += self._count_word_errors(row, scores)
            on_batch_end()
        error_count = self._communicator.all_gather(rank_error_count).sum()
        if not self._word_count:
            return ValidationResult(loss=None, metric_value=None)
        return ValidationResult(loss=None, metric_value=float(np.minimum(error_count / self._word_count, 1)))

    def collect_predictions(self, weights: list[np.ndarray]) -> ValidationPredictions:
        """Return one prediction per decoded token. The reference of an inserted or unknown token is the blank."""
        self._model.set_weights(weights)
        sampled_rows = self._clips.rows[:: math.ceil(len(self._clips) / _MAX_CALIBRATION_SENTENCES)]
        blank_id = len(self._metadata.words)
        probabilities = []
        class_ids = []
        rows = []
        for row, scores in zip(sampled_rows.tolist(), self._iter_frame_scores(sampled_rows), strict=True):
            reference = self._labels.get_token_ids(row)
            hypothesis = decode_tokens(self._metadata, scores)
            for pair in align_sequences(reference, [span.token_id for span in hypothesis]):
                if pair.hypothesis_index is not None:
                    probabilities.append(compute_token_probabilities(scores, hypothesis[pair.hypothesis_index]))
                    class_ids.append(blank_id if pair.reference_index is None else reference[pair.reference_index])
                    rows.append(row)
        return ValidationPredictions(
            probabilities=np.reshape(probabilities, (-1, blank_id)),
            class_ids=np.array(class_ids, int),
            rows=np.array(rows, int),
        )

    def _count_word_errors(self, row: int, scores: np.ndarray) -> float:
        """Return the edit distance between the label of `row` and the decoded `scores`, or NaN if they diverged."""
        if not np.isfinite(scores).all():
            return math.nan
        hypothesis = [word.word for word in decode_words(self._metadata, scores)]
        return compute_edit_distance(self._labels.get_text(row).split(), hypothesis)

    def _iter_frame_scores(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        assert self._metadata.window_frame_count
        clips = self._clips.iter_clip_inputs(rows, self._metadata.modality.uses_audio)
        return compute_frame_scores(self._predict_windows, self._metadata.window_frame_count, clips)

    def _predict_windows(self, windows: Inputs) -> np.ndarray:
        window_count = len(windows[CUBE])
        batch_size = window_count
        if self._use_xla:  # XLA compiles each batch size, so padding limits the number of compilations.
            batch_size = MIN_BATCH_SIZE * math.ceil(batch_size / MIN_BATCH_SIZE)
        padded_windows = {name: values.take(range(batch_size), axis=0, mode="clip") for name, values in windows.items()}
        return self._predict(padded_windows)[:window_count]
