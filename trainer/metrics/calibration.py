"""Measures how well a classifier's confidence matches its accuracy."""

import numpy as np

_BIN_COUNT = 15


def compute_expected_calibration_error(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the mean absolute gap between `confidences` and accuracy, over equal-width bins of confidence."""
    bin_indices = np.minimum((confidences * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    return float(np.abs(np.bincount(bin_indices, confidences - is_correct)).sum() / len(confidences))
