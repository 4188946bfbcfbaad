"""Tests of the choice of the best epoch."""

from hypothesis import given
from hypothesis import strategies as st

from trainer.training.model_selection import select_best_epoch


def test_select_best_epoch_prefers_later_epoch_within_standard_error():
    scores = [0.5, 0.91, 0.89, 0.9, 0.7]
    assert select_best_epoch(scores, 500, prefer_later=True) == 4
    assert select_best_epoch(scores, 5000, prefer_later=True) == 2
    assert select_best_epoch(scores, 500, prefer_later=False) == 2


@given(st.lists(st.integers(0, 50), min_size=1, max_size=20), st.booleans())
def test_select_best_epoch_never_returns_epoch_whose_weights_were_discarded(correct_counts, prefer_later):
    scores = [correct_count / 50 for correct_count in correct_counts]
    best_epoch = 1
    for epoch in range(1, len(scores) + 1):
        previous_best_epoch = best_epoch
        best_epoch = select_best_epoch(scores[:epoch], 50, prefer_later)
        assert best_epoch in (previous_best_epoch, epoch)
    assert max(scores) in scores[:best_epoch]
