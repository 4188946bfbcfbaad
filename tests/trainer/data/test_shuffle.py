"""Tests of the row order of an epoch."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainer.data.shuffle import bucket_by_length, compute_batch_sizes, shuffle_into_batches

GROUP_SIZES = st.lists(st.integers(1, 9), min_size=4, max_size=200).map(np.array)


def plan_batches(group_sizes, rows, step_count, world_size, seed):
    batch_sizes = compute_batch_sizes(len(rows), step_count, world_size)
    return shuffle_into_batches(group_sizes, np.arange(len(group_sizes)) // 2, rows, batch_sizes, (seed,))


@given(GROUP_SIZES, st.integers(0, 99), st.integers(1, 40), st.integers(1, 4))
def test_shuffle_is_permutation_with_bounded_loaded_groups(group_sizes, seed, batch_size, world_size):
    rows = np.arange(group_sizes.sum())
    rank_batches = plan_batches(group_sizes, rows, math.ceil(len(rows) / batch_size), world_size, seed)
    steps = [np.concatenate(step) for step in zip(*rank_batches, strict=True)]
    assert sorted(np.concatenate(steps)) == list(rows)
    assert max(map(len, steps)) <= min(batch_size, min(map(len, steps)) + 1)
    read_count = 0
    for batches in rank_batches:
        group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)[np.concatenate(batches)]
        loaded_counts = np.zeros(len(group_ids), int)
        for group_id in set(group_ids):
            uses = np.flatnonzero(group_ids == group_id)
            loaded_counts[uses[0] : uses[-1] + 1] += 1
        assert loaded_counts.max(initial=0) <= 33
        read_count += len(set(group_ids))
    assert read_count < len(group_sizes) + world_size


@given(GROUP_SIZES, st.integers(0, 99), st.integers(1, 4), st.data())
def test_shuffle_keeps_remaining_order_when_resumed(group_sizes, seed, world_size, data):
    rows = np.arange(group_sizes.sum())
    step_count = data.draw(st.integers(2, group_sizes.sum()))
    first_step = data.draw(st.integers(1, step_count - 1))
    rank_batches = plan_batches(group_sizes, rows, step_count, world_size, seed)
    consumed_rows = np.concatenate([batch for batches in rank_batches for batch in batches[:first_step]])
    resumed = plan_batches(group_sizes, np.setdiff1d(rows, consumed_rows), step_count - first_step, world_size, seed)
    np.testing.assert_equal(resumed, [batches[first_step:] for batches in rank_batches])


@given(st.lists(st.integers(1, 6), min_size=1, max_size=40), st.integers(0, 39), st.integers(0, 99))
def test_bucketing_keeps_every_row_and_remaining_order_when_resumed(batch_sizes, first_step, seed):
    first_step %= len(batch_sizes)
    rng = np.random.default_rng(seed)
    rows = rng.permutation(sum(batch_sizes))
    lengths = rng.integers(10, size=sum(batch_sizes))
    batches = bucket_by_length(np.split(rows, np.cumsum(batch_sizes)[:-1]), lengths, 0, (seed,))
    assert list(map(len, batches)) == batch_sizes
    assert sorted(np.concatenate(batches)) == sorted(rows)
    remaining_rows = rows[np.isin(rows, np.concatenate(batches[first_step:]))]
    remaining_batches = np.split(remaining_rows, np.cumsum(batch_sizes[first_step:])[:-1])
    resumed = bucket_by_length(remaining_batches, lengths, first_step, (seed,))
    assert [batch.tolist() for batch in resumed] == [batch.tolist() for batch in batches[first_step:]]
