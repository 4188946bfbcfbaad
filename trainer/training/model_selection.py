"""Selects the epoch whose weights a run keeps."""

import math


def select_best_epoch(val_scores: list[float], sample_count: int, prefer_later: bool) -> int:
    """Return the 1-based epoch with the highest of `val_scores`. A tie goes to the later epoch.

    With `prefer_later`, scores within one standard error of the maximum, on `sample_count` samples, count as tied with
    it, because the maximum of many noisy scores is biased upward.
    """
    max_score = max(val_scores)
    tolerance = math.sqrt(max_score * (1 - max_score) / sample_count) if prefer_later else 0
    return max(epoch for epoch, score in enumerate(val_scores, 1) if score >= max_score - tolerance)
