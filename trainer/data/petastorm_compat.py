"""Makes Petastorm 0.13.1 work with current PyArrow and NumPy. No other module imports Petastorm.

Import this module before `petastorm`. Petastorm uses APIs that PyArrow and NumPy have since removed, so this module:

- provides three removed modules while Petastorm is being imported, and then unregisters them;
- restores the aliases `numpy.string_`, `numpy.unicode_` and `pyarrow.localfs`, which Petastorm looks up later;
- patches Petastorm's modules with the legacy Parquet dataset classes of `legacy_parquet`;
- fixes a race in Petastorm's thread pool that can end an epoch early.
"""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from trainer.data.legacy_parquet import LegacyParquetDataset, LegacyParquetPiece

_PENDING_ITEMS_PER_WORKER = 2

# Petastorm imports these names at module level. Only its HDFS client calls the last two, and that is unsupported.
_REMOVED_MODULES: dict[str, dict[str, type]] = {
    "pyarrow.filesystem": {"LocalFileSystem": LocalFileSystem},
    "pyarrow.hdfs": {"HadoopFileSystem": object},
    "distutils.version": {"LooseVersion": object},
}


@contextmanager
def _provide_removed_modules() -> Iterator[None]:
    missing_names = [name for name in _REMOVED_MODULES if name not in sys.modules]
    for name in missing_names:
        module = ModuleType(name)
        vars(module).update(_REMOVED_MODULES[name])
        sys.modules[name] = module
    try:
        yield
    finally:
        for name in missing_names:
            del sys.modules[name]


vars(np).update(string_=np.bytes_, unicode_=np.str_)
pa.localfs = LocalFileSystem()

with _provide_removed_modules():
    from petastorm import arrow_reader_worker, reader
    from petastorm.etl import dataset_metadata
    from petastorm.workers_pool import EmptyResultError, thread_pool
    from petastorm.workers_pool.worker_base import WorkerBase


class _DrainingThreadPool(thread_pool.ThreadPool):
    """A thread pool that reports the end of the data only after it has returned every result.

    `ThreadPool` checks that its workers are idle and then that the ventilator has finished. It drops the items that
    the ventilator's thread submits between the two checks.
    """

    def get_results(self) -> Any:
        while True:
            try:
                return super().get_results()
            except EmptyResultError:
                if self.all_workers_done():
                    raise


reader.ThreadPool = _DrainingThreadPool
reader.pq = SimpleNamespace(ParquetDataset=LegacyParquetDataset, ParquetDatasetPiece=LegacyParquetPiece)
arrow_reader_worker.pq = reader.pq
dataset_metadata.pq = reader.pq
# Idle workers poll for the stop signal at this interval. At Petastorm's default of 1 ms, they would use a whole core.
thread_pool.IO_TIMEOUT_INTERVAL_S = 0.2


def map_in_order[T, R](function: Callable[[T], R], items: Iterable[T], worker_count: int) -> Generator[R]:
    """Yield `function(item)` for each of `items` in order, computed by `worker_count` Petastorm workers."""
    pool = thread_pool.ThreadPool(worker_count)
    pool.start(_FunctionWorker, function, ventilator=_OrderedVentilator(pool, items))
    try:
        with suppress(EmptyResultError):
            while True:
                yield pool.get_results()
    finally:
        pool.stop()


class _FunctionWorker(WorkerBase):
    """Applies the function in `args` to each item."""

    def process(self, item: object) -> None:
        try:
            result = self.args(item)
        except Exception as error:  # The pool raises a published exception in the consumer, and prints no traceback.
            result = error
        self.publish_func(result)


class _OrderedVentilator:
    """Submits `items` to `pool` from the consumer's thread. The method names are Petastorm's `Ventilator` interface.

    The pool assigns items and collects results round-robin, so the results keep their order. Petastorm's own
    ventilator shuffles only once, and runs in a separate thread, which can reorder the results.
    """

    def __init__(self, pool: thread_pool.ThreadPool, items: Iterable[object]) -> None:
        self._pool = pool
        self._pending_items = deque(items)

    def start(self) -> None:
        for _ in range(_PENDING_ITEMS_PER_WORKER * self._pool.workers_count):
            self.processed_item()

    def processed_item(self) -> None:
        if self._pending_items:
            self._pool.ventilate(self._pending_items.popleft())

    def completed(self) -> bool:
        return not self._pending_items

    def stop(self) -> None:
        self._pending_items.clear()
