"""Runs the engine's functions on Spark executors, and returns their results and errors to the driver."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from py4j.protocol import Py4JError
from pyspark import RDD, AccumulatorParam, InheritableThread, SparkContext, SparkFiles

from lipreading.engine.backends.base import (
    ArtifactResolver,
    Broadcast,
    ExecutionBackend,
    PartitionedCollection,
    TaskPool,
)
from lipreading.engine.backends.failures import RERUN_HINT, TaskFailure
from lipreading.engine.backends.spark import internals
from lipreading.engine.backends.spark.session import is_local_master, open_spark_context
from lipreading.errors import InfrastructureError, redact_urls

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FAILURE_MARKER = "lipreading-task-failure"
_SERIALIZED_FAILURE = re.compile(rf'{_FAILURE_MARKER} (\[".*"\])')
_PYTHON_ERROR_LINE = re.compile(r"^\w*(?:Error|Exception): .*", re.MULTILINE)
_MAX_CAUSE_LENGTH = 500
_CANCEL_POLL_SECONDS = 0.1


class _SerializedTaskError(RuntimeError):
    """Carries a `TaskFailure` in its message, since only the text of an exception passes through the JVM."""


@contextmanager
def open_spark_backend(master: str | None, session: SparkSession | None = None) -> Iterator[SparkBackend]:
    """Yield a backend on `session` or `master`. Spark's exceptions in the block are replaced by their root cause."""
    # The inner translation runs before the JVM stops, because only a running JVM can format its exception.
    with _translate_spark_errors(), open_spark_context(master, session) as context, _translate_spark_errors():
        yield SparkBackend(context)


@contextmanager
def _translate_spark_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, Py4JError) and not type(error).__module__.startswith("pyspark"):
            raise
        text = str(getattr(error, "java_exception", error))
        serialized_failure = _SERIALIZED_FAILURE.search(text)
        if serialized_failure:
            raise TaskFailure(*json.loads(serialized_failure[1])).to_error() from error
        python_error = _PYTHON_ERROR_LINE.search(text)
        cause = redact_urls(python_error[0] if python_error else text.partition("\n")[0])
        raise InfrastructureError(f"Spark aborted the job: {cause[:_MAX_CAUSE_LENGTH]}\n{RERUN_HINT}") from error


class SparkBackend(ExecutionBackend):
    def __init__(self, context: SparkContext) -> None:
        self.context = context
        self.has_dynamic_allocation = str(context.getConf().get("spark.dynamicAllocation.enabled")).lower() == "true"

    @property
    def slot_count(self) -> int:
        return max(1, internals.get_max_concurrent_tasks(self.context))

    def parallelize[T](self, items: list[T], partition_count: int) -> PartitionedCollection[T]:
        return _RddCollection(self.context.parallelize(items, partition_count))

    def broadcast[T](self, value: T) -> Broadcast[T]:
        variable = self.context.broadcast(value)
        return Broadcast(lambda: variable.value)

    @contextmanager
    def distribute_files(self, artifacts: Mapping[str, Path]) -> Iterator[ArtifactResolver]:
        """Send `artifacts` as broadcasts, which spread peer to peer. `addFile` could not be undone in a session."""
        if is_local_master(self.context.master):
            yield lambda: artifacts
            return
        variables: dict[str, Any] = {
            name: self.context.broadcast(_BroadcastFile(path)) for name, path in artifacts.items()
        }
        try:
            yield lambda: {name: variable.value for name, variable in variables.items()}
        finally:
            with suppress(Py4JError, ConnectionError):  # The JVM may have failed.
                for variable in variables.values():
                    variable.destroy(blocking=True)  # If Spark stops first, it logs the pending requests as errors.

    def create_task_pool(self) -> TaskPool:
        return _SparkTaskPool(self.context)


@dataclass(frozen=True)
class _RddCollection[T](PartitionedCollection[T]):
    rdd: RDD[Any]

    @property
    def partition_count(self) -> int:
        return self.rdd.getNumPartitions()

    def map_partitions_with_index[R](
        self, function: Callable[[int, Iterable[T]], Iterable[R]]
    ) -> PartitionedCollection[R]:
        def process_partition(index: int, partition: Iterable[T]) -> Iterator[R]:
            try:
                yield from function(index, partition)
                internals.prepare_worker_for_reuse()
            except _SerializedTaskError:  # It comes from an earlier transformation in the same Spark task.
                raise
            except Exception as error:
                message = f"{_FAILURE_MARKER} {json.dumps(TaskFailure.from_error(error))}"
                raise _SerializedTaskError(message).with_traceback(error.__traceback__) from None

        return _RddCollection(self.rdd.mapPartitionsWithIndex(process_partition))

    def group_by_key(self, partition_count: int) -> PartitionedCollection[Any]:
        return _RddCollection(self.rdd.groupByKey(partition_count))  # Spark reuses the shuffle output.

    def collect(self) -> list[T]:
        return self.rdd.collect()


class _SparkTaskPool(TaskPool):
    """Submits each batch of tasks as a Spark job in its own thread, so that jobs overlap and no slot is idle."""

    def __init__(self, context: SparkContext) -> None:
        super().__init__()
        self._context = context
        self._job_tag = f"lipreading-{uuid.uuid4().hex}"
        # `collect` returns only after a job's last task, but an accumulator is updated after each successful task.
        self._accumulator: Any = context.accumulator(self._results, _ResultAccumulatorParam())
        self._threads: list[InheritableThread] = []

    def __exit__(self, *exception_info: object) -> None:
        with suppress(Py4JError, ConnectionError):  # The JVM may have failed.
            for thread in self._threads:
                thread.join(_CANCEL_POLL_SECONDS)
                while thread.is_alive():
                    self._context.cancelJobsWithTag(self._job_tag)
                    thread.join(_CANCEL_POLL_SECONDS)

    def _start_tasks[T, R](self, function: Callable[[T], R], tasks: list[tuple[int, T]]) -> None:
        thread = InheritableThread(lambda: self._run_spark_job(function, tasks), daemon=True)
        self._threads = [*filter(InheritableThread.is_alive, self._threads), thread]
        thread.start()

    def _run_spark_job[T, R](self, function: Callable[[T], R], tasks: list[tuple[int, T]]) -> None:
        accumulator = self._accumulator  # The closure must not capture `self`, which cannot be pickled.

        def run_tasks(partition: Iterable[tuple[int, T]]) -> list[tuple[int, R]]:
            results = [(task_id, function(item)) for task_id, item in partition]
            accumulator.add(results)
            return results

        try:
            self._context.addJobTag(self._job_tag)
            collection = _RddCollection[tuple[int, T]](self._context.parallelize(tasks, len(tasks)))
            # Spark only logs an accumulator update that it fails to deliver, so the results are also collected.
            self._results.extend(collection.map_partitions(run_tasks).collect())
            self._context.removeJobTag(self._job_tag)
        except Exception as error:
            self._results.put((None, error))


class _ResultAccumulatorParam(AccumulatorParam[Any]):
    """Appends task results to a list on an executor, and to the `ResultQueue` on the driver."""

    def zero(self, value: Any) -> list[Any]:
        return []

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        value1.extend(value2)
        return value1


@dataclass(frozen=True)
class _BroadcastFile:
    """Pickles as the content of `path`, and unpickles as the path of a copy, so that no worker holds it in memory."""

    path: Path

    def __reduce__(self) -> tuple[Callable[[str, bytes], Path], tuple[str, bytes]]:
        content = self.path.read_bytes()
        return _write_local_copy, (f"{hashlib.sha256(content).hexdigest()[:16]}-{self.path.name}", content)


def _write_local_copy(filename: str, content: bytes) -> Path:
    path = Path(SparkFiles.getRootDirectory(), filename).absolute()
    if not path.exists():
        temp_path = path.with_name(f".{os.getpid()}-{filename}")
        temp_path.write_bytes(content)
        temp_path.replace(path)
    return path
