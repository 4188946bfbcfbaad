"""Fits the softmax temperature and the acceptance thresholds of a run on the val split."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from lipreading.inference.metadata import DEFAULT_THRESHOLD, Calibration
from trainer.data.folds import MIN_VAL_CLIPS
from trainer.runs.run import Run

if TYPE_CHECKING:
    from trainer.tasks.validation import ValidationPredictions

_MIN_THRESHOLD = DEFAULT_THRESHOLD  # An accepted word is at least as probable as all other classes together.
_MIN_PRECISION = 0.95  # Of the accepted predictions.
_MAX_FALSE_ACCEPT_RATE = 0.02  # Of the background clips.
_OPEN_SET_REJECT_RATE = 0.05  # Fraction of the correct predictions that a run with a background class rejects.
_OOD_CONFIDENCE_QUANTILE = 0.2
_MIN_OOD_THRESHOLD = 0.9


def calibrate_run(run: Run, predictions: ValidationPredictions) -> ValidationPredictions:
    """Set the calibration of `run` from its uncalibrated val `predictions`, and return them calibrated."""
    if not len(predictions.class_ids):
        return predictions
    calibration = fit_calibration(predictions.probabilities, predictions.class_ids, len(run.config.vocabulary.words))
    run.result.calibration = calibration
    return predictions._replace(probabilities=apply_temperature(predictions.probabilities, calibration.temperature))


def fit_calibration(probabilities: np.ndarray, class_ids: np.ndarray, word_count: int) -> Calibration:
    """Return the temperature and the threshold for `probabilities`, whose reference classes are `class_ids`.

    The first `word_count` columns are words. An additional column is the background class, which token probabilities
    do not have.
    """
    has_column = class_ids < probabilities.shape[1]
    temperature = _fit_temperature(probabilities[has_column], class_ids[has_column]) if has_column.any() else 1.0
    word_probabilities = apply_temperature(probabilities, temperature)[:, :word_count]
    confidence = word_probabilities.max(axis=1)
    is_correct = word_probabilities.argmax(axis=1) == class_ids
    threshold = _fit_threshold(confidence, is_correct, is_background=(class_ids >= word_count) & has_column)
    if probabilities.shape[1] > word_count and is_correct.any():
        # The val background consists of words seen in training, so it underestimates false accepts of unseen words.
        open_set_threshold = np.quantile(confidence[is_correct], _OPEN_SET_REJECT_RATE, method="lower")
        threshold = max(threshold, math.floor(open_set_threshold * 1000) / 1000)
    return Calibration(temperature=temperature, threshold=threshold, sample_count=len(class_ids))


def fit_ood_threshold(
    probabilities: np.ndarray, class_ids: np.ndarray, word_count: int, speakers: np.ndarray, train_speakers: set[str]
) -> float | None:
    """Return the confidence from which a prediction for an out-of-distribution speaker is accepted, or None for never.

    `probabilities` are calibrated. `speakers` has the name for each prediction, which is empty if it is unknown.
    """
    word_probabilities = probabilities[:, :word_count]
    confidence = word_probabilities.max(axis=1)
    is_correct = word_probabilities.argmax(axis=1) == class_ids
    is_word = class_ids < word_count
    is_unseen = ~np.isin(speakers, ["", *train_speakers])
    if is_unseen.sum() >= MIN_VAL_CLIPS:
        is_background = ~is_word & (class_ids < probabilities.shape[1])
        return _fit_threshold(confidence[is_unseen], is_correct[is_unseen], is_background[is_unseen])
    if len(train_speakers - {""}) < 2 or not is_word.any():
        return None  # A single-speaker model is often incorrect on another speaker, even with high confidence.
    # Without unseen speakers in val, require the confidence that most predictions for seen speakers reach.
    seen_speaker_confidence = float(np.quantile(confidence[is_word], _OOD_CONFIDENCE_QUANTILE))
    return round(max(seen_speaker_confidence, _MIN_OOD_THRESHOLD), 3)


def apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    """Return the rows of `probabilities` renormalized after dividing their logarithms by `temperature`."""
    return np.asarray(softmax(np.log(np.maximum(probabilities, 1e-30)) / temperature, axis=1))


def _fit_temperature(probabilities: np.ndarray, class_ids: np.ndarray) -> float:
    """Return the temperature, from a grid, that minimizes the cross-entropy against Platt's smoothed targets."""
    # Without smoothing, a small val split with no errors would drive the temperature to its minimum.
    smoothing = 1 / (len(class_ids) + 2)
    rows = np.arange(len(class_ids))
    other_probabilities = probabilities.copy()
    other_probabilities[rows, class_ids] = -1
    runner_up_ids = other_probabilities.argmax(axis=1)

    def compute_loss(temperature: float) -> float:
        log_probabilities = np.log(np.maximum(apply_temperature(probabilities, temperature), 1e-30))
        reference_terms = (1 - smoothing) * log_probabilities[rows, class_ids]
        return float(-(reference_terms + smoothing * log_probabilities[rows, runner_up_ids]).mean())

    return float(min(np.geomspace(0.25, 8, 71), key=compute_loss))


def _fit_threshold(confidence: np.ndarray, is_correct: np.ndarray, is_background: np.ndarray) -> float:
    """Return the lowest threshold on `confidence` that meets the precision and the false accept targets, or 1."""
    for threshold in np.arange(_MIN_THRESHOLD, 1, 0.005):
        is_accepted = confidence >= threshold
        is_precise = is_correct[is_accepted].sum() >= _MIN_PRECISION * is_accepted.sum()
        if is_precise and is_accepted[is_background].sum() <= _MAX_FALSE_ACCEPT_RATE * is_background.sum():
            return round(float(threshold), 3)
    return 1.0
