"""The interface of an execution backend. Its names follow Spark's RDD API."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

type ArtifactResolver = Callable[[], Mapping[str, Path]]  # Returns the paths on the worker that calls it.


@dataclass(frozen=True)
class Broadcast[Value]:
    """A value that is sent to each worker once, however many tasks use it."""

    get: Callable[[], Value]


class PartitionedCollection[Item](ABC):
    """A collection whose partitions are held by the workers."""

    @property
    @abstractmethod
    def partition_count(self) -> int: ...

    @abstractmethod
    def map_partitions_with_index[R](
        self, function: Callable[[int, Iterable[Item]], Iterable[R]]
    ) -> PartitionedCollection[R]:
        """Return the items that `function` yields for the index and the items of each partition."""

    def map_partitions[R](self, function: Callable[[Iterable[Item]], Iterable[R]]) -> PartitionedCollection[R]:
        return self.map_partitions_with_index(lambda _, partition: function(partition))

    @abstractmethod
    def group_by_key[T](
        self: PartitionedCollection[tuple[str, T]], partition_count: int
    ) -> PartitionedCollection[tuple[str, Iterable[T]]]:
        """Return the values of each key. The input is computed once, however often the result is used."""

    @abstractmethod
    def collect(self) -> list[Item]: ...


class ResultQueue(SimpleQueue[tuple[int | None, Any]]):
    """Holds pairs of a task id and its result, or of None and the exception that failed a task."""

    def extend(self, results: Iterable[tuple[int, Any]]) -> None:
        for result in results:
            self.put(result)


class TaskPool(ABC):
    """Runs tasks concurrently, and delivers each result as soon as it arrives.

    Callbacks run only in the thread that calls `process_results`. Exiting the context cancels unfinished tasks.
    """

    def __init__(self) -> None:
        self._results = ResultQueue()
        self._task_ids = itertools.count()
        self._callbacks: dict[int, Callable[[Any], None]] = {}

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *exception_info: object) -> None: ...

    @abstractmethod
    def _start_tasks[T, R](self, function: Callable[[T], R], tasks: list[tuple[int, T]]) -> None:
        """Start `function` for each task id and item of `tasks`, and queue each result at least once."""

    def submit[T, R](self, function: Callable[[T], R], items: list[T], on_result: Callable[[T, R], None]) -> None:
        """Start a task for each of `items`. `on_result(item, result)` runs once, even if the task runs repeatedly."""
        tasks = [(next(self._task_ids), item) for item in items]
        for task_id, item in tasks:
            self._callbacks[task_id] = partial(on_result, item)
        if tasks:
            self._start_tasks(function, tasks)

    def interrupt_wait(self) -> None:
        """End the current wait of `process_results`. Any thread may call this."""
        self._results.put((None, None))

    def process_results(self, timeout_seconds: float) -> None:
        """Run the callbacks of finished tasks, after waiting up to `timeout_seconds` for one. Raise a task's error."""
        with suppress(Empty):
            while True:
                task_id, result = self._results.get(timeout=timeout_seconds)
                if isinstance(result, Exception):
                    raise result
                if task_id in self._callbacks:
                    self._callbacks.pop(task_id)(result)
                timeout_seconds = 0


class ExecutionBackend(ABC):
    """Runs the engine's functions on workers: Spark executors, or threads of this process."""

    has_dynamic_allocation = False  # If set, a backlog of tasks adds slots.

    @property
    @abstractmethod
    def slot_count(self) -> int:
        """The number of tasks that can currently run at once."""

    @abstractmethod
    def parallelize[T](self, items: list[T], partition_count: int) -> PartitionedCollection[T]: ...

    @abstractmethod
    def broadcast[T](self, value: T) -> Broadcast[T]: ...

    @abstractmethod
    def distribute_files(self, artifacts: Mapping[str, Path]) -> AbstractContextManager[ArtifactResolver]:
        """Make the files of `artifacts` available to the workers until the context exits."""

    @abstractmethod
    def create_task_pool(self) -> TaskPool: ...

    def map[T, R](self, function: Callable[[T], R], items: list[T]) -> list[R]:
        """Return the results of `function` for `items`, in order."""
        if not items:
            return []
        partition_count = min(len(items), 4 * self.slot_count)
        return self.parallelize(items, partition_count).map_partitions(partial(map, function)).collect()
