"""Computes 95% confidence intervals for accuracies and error rates."""

import math

import numpy as np

type Interval = tuple[float, float]

_Z_SCORE = 1.96
_BOOTSTRAP_SAMPLE_COUNT = 2000


def compute_wilson_interval(success_count: int, trial_count: int) -> Interval:
    """Return the Wilson score interval of the proportion `success_count / trial_count`."""
    # scipy.stats has this interval too, but importing it takes half a second.
    proportion = success_count / trial_count
    denominator = 1 + _Z_SCORE**2 / trial_count
    center = (proportion + _Z_SCORE**2 / (2 * trial_count)) / denominator
    variance = proportion * (1 - proportion) / trial_count + _Z_SCORE**2 / (4 * trial_count**2)
    half_width = _Z_SCORE * math.sqrt(variance) / denominator
    return max(center - half_width, 0.0), min(center + half_width, 1.0)


def compute_error_rate_interval(error_counts: np.ndarray, lengths: np.ndarray) -> Interval:
    """Return a bootstrap interval of `error_counts.sum() / lengths.sum()`. Both arrays have one entry per utterance.

    Whole utterances are resampled, because the errors within one are correlated. The result always contains the Wilson
    interval, since the bootstrap collapses when there are few errors or none.
    """
    unique_pairs, pair_counts = np.unique(np.column_stack([error_counts, lengths]), axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    resampled_counts = rng.multinomial(len(error_counts), pair_counts / pair_counts.sum(), _BOOTSTRAP_SAMPLE_COUNT)
    totals = resampled_counts @ unique_pairs
    low, high = np.quantile(totals[:, 0] / totals[:, 1], [0.025, 0.975])
    if error_counts.sum() <= lengths.sum():  # Insertions can raise the rate above 1, where it is not a proportion.
        wilson_low, wilson_high = compute_wilson_interval(error_counts.sum(), lengths.sum())
        low = min(low, wilson_low)
        high = max(high, wilson_high)
    return float(low), float(high)
