"""Tests whether two sets of runs differ on the same clips, allowing for the variance of both clips and seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special  # Importing scipy.stats would take half a second longer.

from trainer.metrics.intervals import Interval

_PERMUTATION_COUNT = 2**14  # The permutation test is exact for up to 14 clusters.


@dataclass(frozen=True)
class PairedSamples:
    """Holds the scores of one fold's clips on which every run was evaluated. A metric is `counts` over `sizes`."""

    cluster_ids: np.ndarray  # The index of each clip's speaker or video. Clips of one cluster are not independent.
    sizes: np.ndarray  # The word count of each clip.
    counts: np.ndarray  # Shape (runs, clips): correct predictions or word errors.
    baseline_counts: np.ndarray


@dataclass(frozen=True)
class DifferenceEstimate:
    value: float  # The metric minus the baseline's metric.
    interval: Interval  # The 95% interval of the t-test.
    t_test_p_value: float
    permutation_p_value: float

    @property
    def p_value(self) -> float:
        """The larger p-value. The t-test is liberal when few clusters differ, and permutation ignores seed variance."""
        return max(self.t_test_p_value, self.permutation_p_value)


class _VarianceComponent(NamedTuple):
    variance: float
    degrees_of_freedom: float


def estimate_difference(folds: Sequence[PairedSamples]) -> DifferenceEstimate:
    """Return the difference from the baseline over `folds`, which must contain at least two clusters."""
    _, cluster_ids = np.unique(np.concatenate([fold.cluster_ids for fold in folds]), return_inverse=True)
    clip_differences = np.concatenate([fold.counts.mean(axis=0) - fold.baseline_counts.mean(axis=0) for fold in folds])
    # Rounding makes means such as 1/3 cancel to exactly zero.
    cluster_differences = np.bincount(cluster_ids, clip_differences).round(9)
    cluster_sizes = np.bincount(cluster_ids, np.concatenate([fold.sizes for fold in folds]))
    value = float(cluster_differences.sum() / cluster_sizes.sum())
    permutation_p_value = _compute_permutation_p_value(cluster_differences)

    components = [_estimate_cluster_variance(cluster_differences, cluster_sizes)]
    for fold in folds:
        for counts in (fold.counts, fold.baseline_counts):
            if len(counts) > 1:
                components.append(_estimate_seed_variance(counts, cluster_sizes.sum()))
    variance = sum(component.variance for component in components)
    if not variance:
        return DifferenceEstimate(value, (value, value), float(value == 0), permutation_p_value)
    # The Welch-Satterthwaite approximation.
    degrees_of_freedom = variance**2 / sum(
        component.variance**2 / component.degrees_of_freedom for component in components
    )
    half_width = float(special.stdtrit(degrees_of_freedom, 0.975) * variance**0.5)
    t_test_p_value = float(2 * special.stdtr(degrees_of_freedom, -abs(value) / variance**0.5))
    return DifferenceEstimate(value, (value - half_width, value + half_width), t_test_p_value, permutation_p_value)


def _estimate_seed_variance(counts: np.ndarray, total_size: float) -> _VarianceComponent:
    """Return the variance of the mean metric over the runs, which are the rows of `counts`."""
    seed_count = len(counts)
    return _VarianceComponent(float(np.var(counts.sum(axis=1) / total_size, ddof=1)) / seed_count, seed_count - 1)


def _estimate_cluster_variance(differences: np.ndarray, sizes: np.ndarray) -> _VarianceComponent:
    """Return the Bell-McCaffrey cluster-robust variance of the mean. For equal `sizes`, it is the paired t-test's."""
    weights = sizes / sizes.sum()
    residuals = differences / sizes.sum() - weights * differences.sum() / sizes.sum()
    # Unequal cluster sizes reduce the degrees of freedom below the cluster count.
    leverages = weights**2 / (1 - weights)
    return _VarianceComponent(
        variance=float(np.sum(residuals**2 / (1 - weights))),
        degrees_of_freedom=float(1 / (weights @ weights + leverages.sum() ** 2 - leverages @ leverages)),
    )


def _compute_permutation_p_value(differences: np.ndarray) -> float:
    """Return the p-value of a sign-flip test on the per-cluster `differences`.

    With one run on each side and one clip per cluster, this is McNemar's exact test.
    """
    differences = differences[differences != 0]
    observed = abs(differences.sum()) - 1e-6
    if 2 ** len(differences) <= _PERMUTATION_COUNT:
        signs = 1 - 2 * (np.arange(2 ** len(differences))[:, None] >> np.arange(len(differences)) & 1)
        return float(np.mean(abs(signs @ differences) >= observed))
    # Equal magnitudes share one binomial draw, so the cost does not grow with the cluster count.
    rng = np.random.default_rng(0)
    sums = np.zeros(_PERMUTATION_COUNT)
    for magnitude, count in zip(*np.unique(abs(differences), return_counts=True), strict=True):
        sums += magnitude * (count - 2 * rng.binomial(count, 0.5, _PERMUTATION_COUNT))
    return float((1 + np.sum(abs(sums) >= observed)) / (1 + _PERMUTATION_COUNT))


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return `p_values` adjusted by the Holm-Bonferroni method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return list(map(float, np.minimum(adjusted, 1)))
