"""Tests of the fitted temperature and thresholds."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.metrics.calibration import compute_expected_calibration_error
from trainer.training.calibration import apply_temperature, fit_calibration, fit_ood_threshold


def sample_calibrated_predictions(seed, clip_count=3000):
    """Return probabilities, and class IDs that are drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet([0.2] * 5, clip_count)
    return probabilities, (rng.random((clip_count, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


@settings(max_examples=10)
@given(st.integers(0, 100), st.sampled_from([0.4, 2.5]))
def test_fit_calibration_inverts_known_temperature(seed, temperature):
    probabilities, class_ids = sample_calibrated_predictions(seed)
    miscalibrated = apply_temperature(probabilities, temperature)
    calibration = fit_calibration(miscalibrated, class_ids, word_count=5)
    confidence = apply_temperature(miscalibrated, calibration.temperature).max(axis=1)
    is_correct = probabilities.argmax(axis=1) == class_ids
    assert calibration.temperature == pytest.approx(1 / temperature, rel=0.12)
    assert compute_expected_calibration_error(confidence, is_correct) < 0.04
    assert compute_expected_calibration_error(miscalibrated.max(axis=1), is_correct) > 0.04
    assert is_correct[confidence >= calibration.threshold].mean() >= 0.95


def test_fit_calibration_limits_confidence_for_few_correct_samples():
    probabilities = np.array([[0.8, 0.2], [0.2, 0.8]] * 2)
    calibration = fit_calibration(probabilities, np.array([0, 1] * 2), word_count=2)
    assert apply_temperature(probabilities, calibration.temperature).max() < 0.9


def test_fit_calibration_keeps_threshold_high_when_background_is_separable():
    rng = np.random.default_rng(0)
    class_ids = rng.integers(3, size=600)
    probabilities = apply_temperature(np.exp(5 * np.eye(3)[class_ids] + 0.7 * rng.standard_normal((600, 3))), 1)
    calibration = fit_calibration(probabilities, class_ids, word_count=2)
    confidence = apply_temperature(probabilities, calibration.temperature)[class_ids < 2, :2].max(axis=1)
    assert fit_calibration(probabilities, class_ids, word_count=3).threshold == 0.5
    assert calibration.threshold > 0.9
    assert 0.95 <= (confidence >= calibration.threshold).mean() < 0.97


def test_fit_ood_threshold_requires_several_train_speakers_or_unseen_val_speakers():
    confidence = np.linspace(0.5, 1, 101)
    class_ids = (confidence < 0.8).astype(int)

    def fit_threshold(val_speaker, train_speakers, confidence=confidence):
        probabilities = np.column_stack([confidence, 1 - confidence])
        return fit_ood_threshold(probabilities, class_ids, 2, np.full(101, val_speaker), train_speakers)

    assert fit_threshold("p", {"p"}) is None
    assert fit_threshold("", {""}) is None
    assert fit_threshold("p", {"p", ""}) is None
    assert fit_threshold("p", {"p", "q"}) == 0.9
    assert fit_threshold("p", {"p", "q"}, confidence=0.9 + confidence / 10) == 0.96
    assert fit_threshold("r", {"p"}) == pytest.approx(0.79, abs=0.006)  # Fitted on the unseen val speaker.
