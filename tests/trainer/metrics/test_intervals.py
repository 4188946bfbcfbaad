"""Tests of the confidence intervals."""

import numpy as np
import pytest

from trainer.metrics.intervals import compute_error_rate_interval, compute_wilson_interval


def test_error_rate_interval_covers_true_rate_when_errors_are_clustered():
    rng = np.random.default_rng(0)
    lengths = np.full(100, 6)
    intervals = [compute_error_rate_interval(6 * (rng.random(100) < 0.2), lengths) for _ in range(200)]
    assert 0.9 <= np.mean([low <= 0.2 <= high for low, high in intervals]) < 0.99


def test_error_rate_interval_has_nonzero_width_without_errors():
    lengths = np.full(100, 6)
    assert compute_error_rate_interval(np.zeros_like(lengths), lengths) == (0, pytest.approx(0.0064, abs=1e-4))


def test_error_rate_interval_exceeds_one_when_errors_outnumber_words():
    assert compute_error_rate_interval(np.full(10, 4), np.full(10, 2)) == (2, 2)


def test_wilson_interval_matches_known_value():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
