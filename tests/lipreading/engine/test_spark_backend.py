"""Tests the Spark backend, and the private PySpark API that it uses, which an upgrade may change."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lipreading
from lipreading.engine.backends.failures import RERUN_HINT
from lipreading.engine.backends.local import LocalBackend
from lipreading.engine.backends.spark import internals
from lipreading.engine.backends.spark.backend import open_spark_backend
from lipreading.errors import CorruptDataError, InfrastructureError, InvalidInputError, LipreadingError, Rejected
from lipreading.table.shard import CorruptShardError
from tests.support.commands import build_environment

PRIVATE_PYSPARK_API = re.compile(r"\._(jsc|jvm|gateway|active_spark_context|ensure_initialized)\b|pythonExec")


def test_private_pyspark_api_is_used_only_in_internals():
    source_files = Path(lipreading.__file__).parent.rglob("*.py")
    assert [file for file in source_files if PRIVATE_PYSPARK_API.search(file.read_text())] == [Path(internals.__file__)]


def test_internals_return_active_context_and_slot_count(spark, slot_count):
    context = spark.sparkContext
    assert internals.get_active_context() is context
    assert not internals.is_context_stopped(context)
    assert internals.get_max_concurrent_tasks(context) == slot_count


def test_override_python_executable_applies_to_workers_and_is_restored(spark):
    context = spark.sparkContext
    original_executable = context.pythonExec
    executable = os.path.join(os.path.dirname(sys.executable), "python3")
    with internals.override_python_executable(context, executable):
        assert context.parallelize([0], 1).map(lambda _: sys.executable).collect() == [executable]
    assert context.pythonExec == original_executable


def test_open_spark_context_stops_its_jvm_and_restores_environment():
    code = """
import os, psutil
from lipreading.engine.backends.spark import internals
from lipreading.engine.backends.spark.session import open_spark_context
environment = dict(os.environ)
with open_spark_context("local[1]") as context:
    [jvm] = psutil.Process().children()
    internals.connect_to_submitted_jvm()
    assert psutil.Process().children() == [jvm]
jvm.wait(60)
assert internals.is_context_stopped(context)
assert internals.get_active_context() is None
assert dict(os.environ) == environment
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=build_environment())
    assert process.returncode == 0, process.stderr


def collect_after_failure(backend, error):
    """Raise `error` in the first of two chained transformations, which Spark runs in one task."""

    def raise_error(partition):
        yield from partition
        raise error

    return backend.parallelize([0], 1).map_partitions(raise_error).map_partitions(list).collect()


@pytest.mark.parametrize(
    ("error", "expected_class", "expected_message"),
    [
        (InvalidInputError('a "quoted"\nmessage'), InvalidInputError, 'a "quoted"\nmessage'),
        (CorruptShardError("a", "is missing"), CorruptDataError, str(CorruptShardError("a", "is missing"))),
        (Rejected("no_face", "detail"), LipreadingError, "no_face: detail"),
        (OSError("s3://user:secret@a"), InfrastructureError, f"A task failed: OSError: s3://a\n{RERUN_HINT}"),
    ],
)
def test_backends_raise_same_error_for_failed_task(error, expected_class, expected_message, spark):
    with pytest.raises(LipreadingError) as local_failure:
        collect_after_failure(LocalBackend(), error)
    with pytest.raises(LipreadingError) as spark_failure, open_spark_backend(None, spark) as backend:
        collect_after_failure(backend, error)
    for failure in (local_failure, spark_failure):
        assert failure.type is expected_class
        assert str(failure.value) == expected_message
