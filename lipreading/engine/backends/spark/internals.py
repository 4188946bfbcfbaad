"""Wraps every private API of PySpark that the engine uses. A test verifies each against the installed version."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO
from zipimport import zipimporter

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway

_frozen_module_count = 0


def get_active_context() -> SparkContext | None:
    """Return the running context, or None. The public `getOrCreate` would start one."""
    return SparkContext._active_spark_context


def is_context_stopped(context: SparkContext) -> bool:
    return context._jsc is None


def get_max_concurrent_tasks(context: SparkContext) -> int:
    """Return the current number of task slots. `defaultParallelism` is configurable, and ignores spark.task.cpus."""
    scala_context = context._jsc.sc()
    return int(scala_context.maxNumConcurrentTasks(scala_context.resourceProfileManager().defaultResourceProfile()))


@contextmanager
def override_python_executable(context: SparkContext, executable: str) -> Iterator[None]:
    """Make the Python workers of new jobs on `context` use `executable`, until the block exits."""
    previous_executable = context.pythonExec
    context.pythonExec = executable
    try:
        yield
    finally:
        context.pythonExec = previous_executable


def connect_to_submitted_jvm() -> None:
    """Connect to the JVM of spark-submit. Only then does a new `SparkConf` contain the submitted settings."""
    SparkContext._ensure_initialized()


@contextmanager
def launch_jvm(conf: SparkConf, log: IO[str]) -> Iterator[None]:
    """Launch a JVM that writes its output to `log`, and stop it when the block exits.

    If a JVM is already running, as it is after the caller stops a session, it is reused and left running.
    """
    if SparkContext._gateway:
        yield
        return
    gateway = launch_gateway(conf, {"stderr": log, "stdout": log})
    try:
        SparkContext._ensure_initialized(gateway=gateway)
        yield
    finally:
        # Otherwise the caller's next session would reuse this JVM, and inherit its settings.
        SparkContext._gateway = None
        SparkContext._jvm = None
        gateway.close()
        gateway.proc.stdin.close()  # The JVM exits at the end of its standard input.
        threading.Thread(target=gateway.proc.wait, daemon=True).start()


def prepare_worker_for_reuse() -> None:
    """Avoid the 150 ms of CPU time that a PySpark worker would spend between two tasks."""
    global _frozen_module_count
    # PySpark invalidates the import caches, and each zipimporter then rereads the index of its archive, including
    # Spark's jar. An import recreates the importer if it needs one.
    for path, finder in list(sys.path_importer_cache.items()):
        if isinstance(finder, zipimporter):
            del sys.path_importer_cache[path]
    # PySpark's garbage collection after each task would otherwise scan every object of every module.
    if len(sys.modules) > _frozen_module_count:
        _frozen_module_count = len(sys.modules)
        gc.collect()
        gc.freeze()
