"""Compares the paired test with SciPy's tests, and measures its false positive rate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from trainer.metrics.significance import PairedSamples, apply_holm_correction, estimate_difference

PAIRED_OUTCOMES = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 1)), min_size=2, max_size=80)


def estimate_single_fold(counts, baseline_counts, cluster_ids=None):
    counts = np.atleast_2d(counts)
    clip_count = counts.shape[1]
    if cluster_ids is None:
        cluster_ids = np.arange(clip_count)
    samples = PairedSamples(cluster_ids, np.ones(clip_count), counts, np.atleast_2d(baseline_counts))
    return estimate_difference([samples])


@given(PAIRED_OUTCOMES)
def test_estimate_matches_mcnemar_and_paired_t_test_for_independent_clips(pairs):
    candidate, baseline = np.transpose(pairs)
    estimate = estimate_single_fold(candidate, baseline)
    win_count = int(sum(candidate > baseline))
    discordant_count = int(sum(candidate != baseline))
    exact_p_value = stats.binomtest(win_count, discordant_count).pvalue if discordant_count else 1
    assert estimate.permutation_p_value == pytest.approx(exact_p_value, abs=0.015 if discordant_count > 14 else 1e-9)
    if np.ptp(candidate - baseline):
        expected = stats.ttest_rel(candidate, baseline)
        assert estimate.t_test_p_value == pytest.approx(expected.pvalue)
        assert estimate.interval == pytest.approx(tuple(expected.confidence_interval()))


@given(PAIRED_OUTCOMES, st.integers(2, 5))
def test_estimate_is_antisymmetric_and_invariant_to_duplicated_clips(pairs, copy_count):
    candidate, baseline = np.transpose(pairs)
    original = estimate_single_fold(candidate, baseline)
    cluster_ids = np.arange(len(pairs)).repeat(copy_count)
    swapped = estimate_single_fold(baseline.repeat(copy_count), candidate.repeat(copy_count), cluster_ids)
    assert -swapped.value == pytest.approx(original.value)
    assert -swapped.interval[1] == pytest.approx(original.interval[0])
    assert swapped.p_value == pytest.approx(original.p_value)


def test_estimate_matches_welch_test_when_only_seeds_vary():
    candidate = np.array([5, 7, 8])
    baseline = np.array([2, 3, 3, 6])
    estimate = estimate_single_fold(np.outer(candidate, np.ones(20)), np.outer(baseline, np.ones(20)))
    assert estimate.p_value == pytest.approx(stats.ttest_ind(candidate, baseline, equal_var=False).pvalue)


def test_estimate_weights_sentences_by_word_count():
    samples = PairedSamples(np.arange(3), np.array([2, 8, 10]), np.array([[2, 0, 0]]), np.array([[0, 1, 4]]))
    assert estimate_difference([samples]).value == pytest.approx(-3 / 20)


def simulate_rejection_rate(effect_size, trial_count):
    """Return the fraction of trials with p < 0.05, for eight speakers of unequal size and three seeds per model."""
    rng = np.random.default_rng(0)
    speaker_ids = np.arange(8).repeat([20, 30, 40, 50, 80, 100, 150, 300])

    def sample_outcomes(offset):
        accuracy = 0.6 + offset + rng.normal(0, 0.05, 8)[speaker_ids] + rng.normal(0, 0.03, (3, 1))
        return (rng.random(accuracy.shape) < accuracy).astype(int)

    estimates = [
        estimate_single_fold(sample_outcomes(effect_size), sample_outcomes(0), speaker_ids) for _ in range(trial_count)
    ]
    return np.mean([estimate.p_value < 0.05 for estimate in estimates])


def test_estimate_has_nominal_false_positive_rate_and_power_for_large_effect():
    assert simulate_rejection_rate(0, 300) <= 0.05
    assert simulate_rejection_rate(0.2, 60) >= 0.8


def test_holm_correction_is_monotonic_and_capped_at_one():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    assert apply_holm_correction([0.7, 0.6]) == [1, 1]
