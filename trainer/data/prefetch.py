"""Reads row groups concurrently in Petastorm's worker pool, and returns them in a specified order.

The `torch` extra does not install Petastorm, whose `setuptools` pin conflicts with PyTorch's. Without Petastorm, a
standard thread pool reads the row groups.
"""

import os
from collections.abc import Callable, Generator, Iterable
from functools import cache
from importlib.util import find_spec

import pyarrow as pa

from lipreading.utils.concurrency import MAX_PARALLEL_REQUESTS, read_ahead

type ReadGroup = Callable[[int], pa.BinaryArray]
type OrderedMap = Callable[[ReadGroup, Iterable[int], int], Generator[pa.BinaryArray]]

_LOCAL_WORKER_COUNT = min(max(os.process_cpu_count() or 0, 2), 4)  # More threads than cores only contend for the GIL.


@cache
def load_petastorm() -> OrderedMap | None:
    """Import Petastorm and return `petastorm_compat.map_in_order`, or return None if Petastorm is not installed.

    The import is deferred because it loads pandas, which commands that read no clips do not need.
    """
    if not find_spec("petastorm"):
        return None
    from trainer.data.petastorm_compat import map_in_order

    return map_in_order


def prefetch_row_groups(
    read_group: ReadGroup, group_ids: list[int], estimate_size: Callable[[int], int], is_local: bool
) -> Generator[pa.BinaryArray]:
    """Yield `read_group(group_id)` for each of `group_ids` in order. `estimate_size` returns a group's byte size."""
    map_in_order = load_petastorm()
    if map_in_order is None or not group_ids:
        return read_ahead(read_group, group_ids, get_size=estimate_size)
    worker_count = _LOCAL_WORKER_COUNT if is_local else MAX_PARALLEL_REQUESTS
    return map_in_order(read_group, group_ids, min(worker_count, len(group_ids)))
