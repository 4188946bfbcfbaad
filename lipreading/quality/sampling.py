"""Orders clips so that every prefix of the order is a stratified sample."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Stride scheduling merges three queues. A queue's share of the sample is inversely proportional to its stride.
_FLAGGED_STRIDE = 1
_RANDOM_STRIDE = 2
_REJECT_STRIDE = 8


def order_for_sampling(cubes: pa.Table, flagged_rows: np.ndarray, rejects: pa.Table) -> np.ndarray:
    """Return every row index of `cubes` followed by `rejects`, as if concatenated, in sampling order.

    The order interleaves `flagged_rows`, random cubes of each label, and random rejects of each reason.
    """
    cube_priorities = _RANDOM_STRIDE * _rank_randomly(cubes, "label")
    flagged_priorities = _FLAGGED_STRIDE * np.arange(len(flagged_rows)) - 1
    cube_priorities[flagged_rows] = np.minimum(cube_priorities[flagged_rows], flagged_priorities)
    reject_priorities = _REJECT_STRIDE * _rank_randomly(rejects, "reason")
    return np.argsort(np.concatenate([cube_priorities, reject_priorities]), kind="stable")


def order_round_robin(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Return row indices that cycle through the distinct values of `keys`, in order of first occurrence."""
    group_indices = _get_group_indices(keys)
    return np.lexsort((group_indices, _rank_within_groups(group_indices)))


def _rank_randomly(clips: pa.Table, column: str) -> np.ndarray:
    """Return the rank of each of `clips` in a pseudorandom round-robin order over the values of `column`."""
    # Clip ids are hashes, so their order is pseudorandom and reproducible.
    shuffled_rows = pc.sort_indices(clips["clip_id"]).to_numpy()
    round_indices = _rank_within_groups(_get_group_indices(clips[column])[shuffled_rows])
    return np.argsort(shuffled_rows[np.argsort(round_indices, kind="stable")])


def _get_group_indices(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.index_in(keys, pc.unique(keys)).to_numpy())


def _rank_within_groups(group_indices: np.ndarray) -> np.ndarray:
    """Return the number of earlier elements of `group_indices` that equal each element."""
    order = np.argsort(group_indices, kind="stable")
    sorted_groups = group_indices[order]
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(sorted_groups, sorted_groups)
    return ranks
