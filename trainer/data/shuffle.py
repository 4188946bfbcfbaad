"""Computes the row order of an epoch before any data is read, so that it can be sharded by rank and replayed."""

import itertools

import numpy as np

MAX_INTERLEAVED_SHARDS = 64
_SHUFFLE_BUFFER_GROUPS = 32  # The row groups that one rank holds in memory at once, about 70 MB.
_BUCKET_POOL_STEPS = 16  # The consecutive steps whose sentences are sorted by length together.


def compute_batch_sizes(clip_count: int, step_count: int, world_size: int) -> np.ndarray:
    """Return the batch size of each step and rank, with shape (`step_count`, `world_size`).

    Steps differ in size by at most one clip, because a very small last batch would distort batch normalization.
    """
    step_sizes = clip_count // step_count + (np.arange(step_count) < clip_count % step_count)
    return step_sizes[:, None] // world_size + (np.arange(world_size) < step_sizes[:, None] % world_size)


def shuffle_into_batches(
    group_sizes: np.ndarray,
    group_shard_indices: np.ndarray,
    rows: np.ndarray,
    batch_sizes: np.ndarray,
    seed: tuple[int, ...],
) -> list[list[np.ndarray]]:
    """Return the batches of each rank. `rows` holds ascending row indices, numbered consecutively across row groups.

    Row groups are shuffled within random sets of `MAX_INTERLEAVED_SHARDS` shards, and each rank takes a contiguous
    range of them. Each row is then delayed by up to `_SHUFFLE_BUFFER_GROUPS` groups, as in a shuffle buffer. Omitting
    the first steps from `rows` and `batch_sizes` does not change the later steps.
    """
    rng = np.random.default_rng(seed)
    shard_sets = rng.permutation(group_shard_indices.max() + 1) // MAX_INTERLEAVED_SHARDS
    group_positions = np.argsort(np.argsort(shard_sets[group_shard_indices] + rng.random(len(group_sizes))))
    row_group_positions = np.repeat(group_positions, group_sizes)
    # If all row groups fit in the buffer, the rows are shuffled uniformly.
    max_delay = _SHUFFLE_BUFFER_GROUPS if len(group_sizes) > _SHUFFLE_BUFFER_GROUPS else 1e6
    sort_keys = row_group_positions + max_delay * rng.random(len(row_group_positions))
    rows_by_rank = _split_by_sizes(rows[np.argsort(row_group_positions[rows], kind="stable")], batch_sizes.sum(axis=0))
    return [
        _split_by_sizes(rank_rows[np.argsort(sort_keys[rank_rows])], batch_sizes[:, rank])
        for rank, rank_rows in enumerate(rows_by_rank)
    ]


def split_into_batches(rows: np.ndarray, batch_sizes: np.ndarray) -> list[list[np.ndarray]]:
    """Return the batches of each rank, which takes a contiguous range of `rows` in order."""
    rows_by_rank = _split_by_sizes(rows, batch_sizes.sum(axis=0))
    return [_split_by_sizes(rank_rows, batch_sizes[:, rank]) for rank, rank_rows in enumerate(rows_by_rank)]


def bucket_by_length(
    batches: list[np.ndarray], lengths: np.ndarray, first_step: int, seed: tuple[int, ...]
) -> list[np.ndarray]:
    """Regroup `batches`, which start at `first_step`, so that each keeps its size and has rows of similar `lengths`.

    Rows move only within a pool of consecutive steps, which preserves read locality. All ranks get their long batches
    at the same steps.
    """
    bucketed_batches = list(batches)
    all_steps = range(first_step, first_step + len(batches))
    for pool_index, pool_steps in itertools.groupby(all_steps, lambda step: step // _BUCKET_POOL_STEPS):
        length_order = np.random.default_rng([*seed, pool_index, 3]).permutation(_BUCKET_POOL_STEPS)
        sorted_steps = sorted(pool_steps, key=lambda step: length_order[step % _BUCKET_POOL_STEPS])
        batch_indices = [step - first_step for step in sorted_steps]
        rows = np.sort(np.concatenate([batches[index] for index in batch_indices]))
        batch_sizes = np.array([len(batches[index]) for index in batch_indices])
        sorted_batches = _split_by_sizes(rows[np.argsort(lengths[rows], kind="stable")], batch_sizes)
        for index, batch in zip(batch_indices, sorted_batches, strict=True):
            bucketed_batches[index] = batch
    return bucketed_batches


def _split_by_sizes(rows: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(sizes)[:-1])
