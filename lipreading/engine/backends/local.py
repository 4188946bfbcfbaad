"""Runs a small job in this process, because Spark would take longer to start than the job takes to run."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lipreading.engine.backends.base import (
    ArtifactResolver,
    Broadcast,
    ExecutionBackend,
    PartitionedCollection,
    TaskPool,
)
from lipreading.engine.backends.failures import MAX_TASK_ATTEMPTS, TaskFailure, is_retryable
from lipreading.engine.stage_runner import close_stage_runner
from lipreading.utils.concurrency import get_compute_thread_count

_SHUTDOWN_POLL_SECONDS = 0.05


class LocalLimitExceededError(Exception):
    """A transformation exceeded a limit of the `LocalBackend`, so the caller should use Spark."""


@dataclass(frozen=True)
class LocalBackend(ExecutionBackend):
    # The limits apply to each transformation of a collection.
    max_item_count: float = math.inf
    max_seconds: float = math.inf

    @property
    def slot_count(self) -> int:
        return get_compute_thread_count()

    def parallelize[T](self, items: list[T], partition_count: int) -> PartitionedCollection[T]:
        return _LocalCollection(items, self)

    def broadcast[T](self, value: T) -> Broadcast[T]:
        return Broadcast(lambda: value)

    def distribute_files(self, artifacts: Mapping[str, Path]) -> AbstractContextManager[ArtifactResolver]:
        return nullcontext(lambda: artifacts)

    def create_task_pool(self) -> TaskPool:
        return _ThreadTaskPool(self.slot_count)


@dataclass(frozen=True)
class _LocalCollection[T](PartitionedCollection[T]):
    """A single partition in memory. Transformations are evaluated eagerly."""

    items: list[Any]
    backend: LocalBackend

    @property
    def partition_count(self) -> int:
        return 1

    def map_partitions_with_index[R](
        self, function: Callable[[int, Iterable[T]], Iterable[R]]
    ) -> PartitionedCollection[R]:
        results: list[R] = []
        deadline = time.monotonic() + self.backend.max_seconds
        try:
            for result in function(0, self.items):
                # The first result is exempt, because a transformation that yields only one has already finished.
                if results and (len(results) >= self.backend.max_item_count or time.monotonic() > deadline):
                    break
                results.append(result)
            else:
                return _LocalCollection(results, self.backend)
        except Exception as error:
            raise TaskFailure.from_error(error).to_error() from error
        raise LocalLimitExceededError

    def group_by_key(self, partition_count: int) -> PartitionedCollection[Any]:
        values_by_key = defaultdict(list)
        for key, value in self.items:
            values_by_key[key].append(value)
        return _LocalCollection(list(values_by_key.items()), self.backend)

    def collect(self) -> list[T]:
        return self.items


class _ThreadTaskPool(TaskPool):
    """Runs tasks in threads. The GIL is no bottleneck, because each thread mostly waits for its own sandbox."""

    def __init__(self, thread_count: int) -> None:
        super().__init__()
        self._thread_ids: list[int] = []
        self._executor = ThreadPoolExecutor(
            thread_count, initializer=lambda: self._thread_ids.append(threading.get_ident())
        )
        self._futures: list[Future[None]] = []
        self._is_closed = False

    def __exit__(self, *exception_info: object) -> None:
        self._is_closed = True
        has_running_tasks = True
        while has_running_tasks:  # A running task may start a new sandbox after its previous one is closed.
            has_running_tasks = bool(wait(self._futures, _SHUTDOWN_POLL_SECONDS).not_done)
            for thread_id in self._thread_ids:
                close_stage_runner(thread_id)
        self._executor.shutdown()

    def _start_tasks[T, R](self, function: Callable[[T], R], tasks: list[tuple[int, T]]) -> None:
        for task_id, item in tasks:
            self._futures.append(self._executor.submit(self._run_with_retry, task_id, partial(function, item)))

    def _run_with_retry(self, task_id: int, task: Callable[[], object]) -> None:
        for attempt in range(1, MAX_TASK_ATTEMPTS + 1):
            try:
                if not self._is_closed:
                    self._results.put((task_id, task()))
                return
            except Exception as error:
                if attempt == MAX_TASK_ATTEMPTS or not is_retryable(error):
                    failure = TaskFailure.from_error(error).to_error()
                    failure.__cause__ = error
                    self._results.put((None, failure))
                    return
