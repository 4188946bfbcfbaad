"""Pairs the predictions of two groups by clip, and tests their difference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from trainer.metrics.intervals import Interval
from trainer.metrics.significance import PairedSamples, estimate_difference

_MIN_SPEAKER_CLUSTERS = 6  # With fewer speakers, a permutation test cannot reach p < 0.05.
_MIN_CLUSTERS = 2


class FoldPredictions(NamedTuple):
    """Holds one table of `StoredEvaluation.read_predictions` for each run of two groups, on one fold."""

    candidate: Sequence[pd.DataFrame]
    baseline: Sequence[pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    baseline_name: str
    difference: float
    interval: Interval
    p_value: float
    holm_p_value: float  # Corrected among the tests on one evaluation.
    t_test_p_value: float
    permutation_p_value: float
    clip_count: int
    unpaired_clip_count: int  # The clips on which only some of the runs were evaluated.
    cluster_type: str  # "speaker" or "video".
    cluster_count: int
    includes_seed_variance: bool  # Whether both groups have several runs on every fold.

    def to_json(self) -> dict[str, Any]:
        return {
            "against": self.baseline_name,
            "difference": self.difference,
            "interval": self.interval,
            "p": self.p_value,
            "p_holm": self.holm_p_value,
            "p_t": self.t_test_p_value,
            "p_permutation": self.permutation_p_value,
            "clips": self.clip_count,
            "clips_left_out": self.unpaired_clip_count,
            "unit": self.cluster_type,
            "units": self.cluster_count,
            "covers_seeds": self.includes_seed_variance,
        }


class _PairedFold(NamedTuple):
    clips: pd.DataFrame
    counts: np.ndarray
    baseline_counts: np.ndarray


def run_paired_test(
    baseline_name: str, folds: Sequence[FoldPredictions], includes_seed_variance: bool
) -> PairedTest | None:
    """Test the candidate of `folds` against their baseline. Return None if they share fewer than two videos."""
    paired_folds = []
    unpaired_clip_count = 0
    for fold in folds:
        clip_ids = [table.index for table in (*fold.candidate, *fold.baseline)]
        shared_ids = reduce(pd.Index.intersection, clip_ids).sort_values()
        unpaired_clip_count += len(reduce(pd.Index.union, clip_ids)) - len(shared_ids)
        if len(shared_ids):
            counts = _stack_counts(fold.candidate, shared_ids)
            baseline_counts = _stack_counts(fold.baseline, shared_ids)
            paired_folds.append(_PairedFold(fold.baseline[0].loc[shared_ids], counts, baseline_counts))
    if not paired_folds:
        return None
    clips = pd.concat([fold.clips for fold in paired_folds])
    clusters_by_speaker = clips["speaker"].ne("").all() and clips["speaker"].nunique() >= _MIN_SPEAKER_CLUSTERS
    cluster_column = "speaker" if clusters_by_speaker else "source"
    clusters = pd.Index(clips[cluster_column].unique())
    if len(clusters) < _MIN_CLUSTERS:
        return None
    samples = [
        PairedSamples(
            cluster_ids=clusters.get_indexer(fold.clips[cluster_column]),
            sizes=fold.clips["size"].to_numpy(),
            counts=fold.counts,
            baseline_counts=fold.baseline_counts,
        )
        for fold in paired_folds
    ]
    estimate = estimate_difference(samples)
    return PairedTest(
        baseline_name=baseline_name,
        difference=estimate.value,
        interval=estimate.interval,
        p_value=estimate.p_value,
        holm_p_value=estimate.p_value,
        t_test_p_value=estimate.t_test_p_value,
        permutation_p_value=estimate.permutation_p_value,
        clip_count=len(clips),
        unpaired_clip_count=unpaired_clip_count,
        cluster_type="speaker" if clusters_by_speaker else "video",
        cluster_count=len(clusters),
        includes_seed_variance=includes_seed_variance,
    )


def _stack_counts(tables: Sequence[pd.DataFrame], clip_ids: pd.Index) -> np.ndarray:
    """Return the `count` of `clip_ids` in each of `tables`, as an array of shape (runs, clips)."""
    return np.array([table["count"].loc[clip_ids] for table in tables])
