"""Provides a Spark context: the caller's, that of spark-submit, one on a specified master, or an embedded one."""

import hashlib
import importlib.resources
import os
import shutil
import signal
import sys
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext

from lipreading.engine.backends.failures import MAX_TASK_ATTEMPTS
from lipreading.engine.backends.spark import internals
from lipreading.engine.backends.spark.java import check_java, configure_java
from lipreading.engine.config import is_spark_submit
from lipreading.errors import IncompatibleError, InfrastructureError, InvalidArgumentError, get_first_line

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# No task uses pandas, and spark-submit would print this warning to standard output, among the results.
warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)

_PACKAGE_NAME = "lipreading"
_EMBEDDED_MASTER = f"local[*,{MAX_TASK_ATTEMPTS}]"
_SPARK_SUBMIT_DEFAULT_MASTER = "local[*]"
_LOCAL_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.daemon.module": f"{__name__.rpartition('.')[0]}.daemon",
    # The JVM only schedules tasks, so its optimizing compiler would compete with them for CPU at no benefit.
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@contextmanager
def open_spark_context(master: str | None, session: SparkSession | None = None) -> Iterator[SparkContext]:
    """Yield the context of `session` or the active context, and leave it unchanged.

    If there is neither, start a context on `master`, and stop it when the block exits.
    """
    if session is not None and type(session).__module__.startswith("pyspark.sql.connect"):
        raise InvalidArgumentError(
            "spark is a Spark Connect session, which cannot run RDD tasks. Pass a classic SparkSession, or None."
        )
    existing_context = internals.get_active_context() if session is None else session.sparkContext
    with _start_context(master) if existing_context is None else _reuse_context(existing_context, master) as context:
        yield context


def is_local_master(master: str | None) -> bool:
    return str(master).partition("[")[0] == "local"


@contextmanager
def _reuse_context(context: SparkContext, master: str | None) -> Iterator[SparkContext]:
    if internals.is_context_stopped(context):
        raise InvalidArgumentError("spark is a SparkSession that has been stopped. Pass a running one, or None.")
    if master not in (None, context.master):
        raise InvalidArgumentError(
            f"Spark is already running on {context.master}, but master is {master}. Omit master, or stop the session."
        )
    if is_local_master(context.master):
        # By default, workers run the `python3` on PATH, which may differ from a notebook's kernel.
        with internals.override_python_executable(context, os.environ.get("PYSPARK_PYTHON", sys.executable)):
            yield context
        return
    # Code that is added to a session cannot be removed, so its executors must already have the package.
    if context.parallelize([0], 1).map(lambda _: _hash_package_source()).collect() != [_hash_package_source()]:
        raise IncompatibleError(
            "The executors have another version of lipreading than the driver. Install the same version on both."
        )
    yield context


@contextmanager
def _start_context(master: str | None) -> Iterator[SparkContext]:
    with ExitStack() as cleanup:
        temp_directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="lipreading-")))
        if threading.current_thread() is threading.main_thread():
            # Spark installs a SIGINT handler, which fails after the context has stopped.
            cleanup.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        cleanup.callback(_restore_environment, dict(os.environ))
        if is_spark_submit():
            context = _create_submitted_context(master)
        else:
            context = _launch_context(master or _EMBEDDED_MASTER, temp_directory / "spark.log", cleanup)
        cleanup.callback(_stop_context, context)
        if not is_local_master(context.master):
            context.addPyFile(_write_package_zip(temp_directory))
        yield context


def _restore_environment(original: dict[str, str]) -> None:
    for name in os.environ.keys() - original.keys():
        del os.environ[name]
    os.environ.update(original)


def _stop_context(context: SparkContext) -> None:
    with suppress(Py4JError, ConnectionError):
        context.stop()


def _create_submitted_context(master: str | None) -> SparkContext:
    internals.connect_to_submitted_jvm()
    conf = SparkConf()
    if master:
        submitted_master = conf.get("spark.master")
        if submitted_master not in (master, _SPARK_SUBMIT_DEFAULT_MASTER):
            raise InvalidArgumentError(
                f"spark-submit has --master {submitted_master}, but the job has --master {master}. Specify only one."
            )
        conf.setMaster(master)
    return SparkContext(conf=conf)


def _launch_context(master: str, log_path: Path, cleanup: ExitStack) -> SparkContext:
    """Return a context on `master`, in a JVM that logs to `log_path` and is stopped by `cleanup`."""
    configure_java()
    conf = SparkConf(loadDefaults=False).setMaster(master).setAppName("lipreading")
    conf.set("spark.ui.showConsoleProgress", "false")
    if is_local_master(master):
        conf.setAll(list(_LOCAL_SETTINGS.items()))
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Another Spark installation on this machine might not match the version of PySpark.
    os.environ["SPARK_HOME"] = pyspark.__path__[0]
    with log_path.open("w") as log:
        try:
            cleanup.enter_context(internals.launch_jvm(conf, log))
            return SparkContext(conf=conf)
        except Exception as error:
            check_java()
            saved_log_path = shutil.copy(log_path, tempfile.mkstemp(prefix="lipreading-spark-", suffix=".log")[1])
            cause = get_first_line(getattr(error, "java_exception", error))
            raise InfrastructureError(
                f"Spark did not start on {master}: {cause}\nIts log is {saved_log_path}."
            ) from error


def _write_package_zip(directory: Path) -> str:
    """Zip this package into `directory`, so that executors run the driver's version. Return the archive's path."""
    archive_path = directory / f"{_PACKAGE_NAME}.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        for path, content in _iter_source_files(importlib.resources.files(_PACKAGE_NAME), _PACKAGE_NAME):
            archive.writestr(path, content)
    return str(archive_path)


def _hash_package_source() -> str:
    source_files = _iter_source_files(importlib.resources.files(_PACKAGE_NAME), _PACKAGE_NAME)
    return hashlib.sha256(b"".join(content for _, content in source_files)).hexdigest()


def _iter_source_files(directory: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    """Yield the path under `prefix` and the content of each Python file in `directory`, which may be in a zip."""
    for entry in sorted(directory.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _iter_source_files(entry, f"{prefix}/{entry.name}")
        elif entry.name.endswith(".py"):
            yield f"{prefix}/{entry.name}", entry.read_bytes()
