import gc
import os
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs and their children ignore it.

# Tests connect only to loopback.
os.environ.update(
    SPARK_LOCAL_IP="127.0.0.1",
    AWS_ACCESS_KEY_ID="dummy-key-id",
    AWS_SECRET_ACCESS_KEY="dummy-secret-key",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
)
# Idle library threads busy-wait, which would take cores from the other test processes.
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"], "1"))
# The tests compile many steps and run each only a few times.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
# Startup dominates the run time of each JVM.
_java_options = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)
if (_class_archive := Path(sys.prefix, "spark-classes.jsa")).exists():  # from `make test`
    _java_options += f' -Xlog:disable "-XX:SharedArchiveFile={_class_archive}"'
os.environ["SPARK_DAEMON_JAVA_OPTS"] = os.environ["SPARK_SUBMIT_OPTS"] = _java_options
gc.set_threshold(50_000)  # Each collection traverses TensorFlow's objects.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")  # Set it to a GPU index to run the trainer's tests on that GPU.


def pytest_xdist_auto_num_workers():
    """Return the core count plus one, since some tests block on I/O."""
    return min(os.cpu_count() + 1, 8)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Assign tests that share fixtures to one process: each file, and all files that use `trained_job`."""
    # The shortest files run last, which balances the load at the end.
    items.sort(key=lambda item: item.nodeid.startswith("tests/lipreading/"))
    trained_job_paths = {item.path for item in items if "trained_job" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("trained_job" if item.path in trained_job_paths else item.path.stem))


@pytest.fixture(scope="session")
def store():
    from benchmarks.s3_server import run_minio
    from tests.support.s3 import ObjectStore

    with run_minio() as port:
        yield ObjectStore(port)


@pytest.fixture(scope="session")
def _proxy(store):
    """Provide one proxy for all tests, because a Spark session's workers keep the endpoint that they started with."""
    from tests.support.s3 import Proxy

    with Proxy(store) as server:
        os.environ.update(server.env)
        yield server
        server.shutdown()


@pytest.fixture
def proxy(_proxy):
    """Provide the proxy through which this process, its Spark workers and its commands reach the store."""
    _proxy.reset()
    yield _proxy
    _proxy.reset()


@pytest.fixture(scope="module")
def slot_count():
    """Return Spark's task slot count. Each slot starts a decoder process for every kind of job."""
    return 2


@pytest.fixture(scope="module")
def spark(_proxy, slot_count):
    """Provide a session that the caller owns, as in a notebook."""
    from pyspark.sql import SparkSession

    from tests.support.commands import CHECKOUT

    config = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false", "spark.executorEnv.PYTHONPATH": CHECKOUT}
    config["spark.python.daemon.module"] = "lipreading.engine.backends.spark.daemon"  # It starts faster.
    with SparkSession.builder.master(f"local[{slot_count},2]").config(map=config).getOrCreate() as session:
        yield session


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("LIPREADING_TEST_DATA"):
        pytest.skip("LIPREADING_TEST_DATA does not name the directory of real video")
    return Path(os.environ["LIPREADING_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def trained_job(tmp_path_factory):
    """Train on "up", "down" and "open" (labeled INJECTION_LABEL), with "yes" and "move" as background."""
    from lipreading.synthetic.corpus import render_corpus
    from tests.support.commands import INJECTION_LABEL, extract_and_count, run_json_in_process, write_manifest

    directory = tmp_path_factory.mktemp("job")
    # Paths determine the clip order, so absolute paths would train a different model in each temporary directory.
    videos = [
        path.relative_to(directory) for path in render_corpus(directory / "videos", {"train": 12, "val": 4, "test": 4})
    ]
    rows = [
        (video, video.parent.name.replace("open", INJECTION_LABEL), video.parent.parent.name, "", "", f"s{index % 2}")
        for index, video in enumerate(videos)
    ]
    manifest = write_manifest(
        directory / "clips.csv", [*rows, ("absent.mp4", "up", "test")], "path,label,split,start,end,speaker"
    )
    assert extract_and_count(manifest, directory / "dataset") == (120, 1, 0)
    words = ["--words", f"up,down,{INJECTION_LABEL}", "--background", "yes,move"]
    options = ["--epochs", 16, "--batch-size", 12, "--model-option", "width=96"]
    assert run_json_in_process("train", directory / "dataset", directory / "run", *words, *options)["val_top1"] >= 0.9
    return directory
