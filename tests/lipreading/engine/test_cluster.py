"""Tests spark-submit against a standalone master with two workers on loopback."""

import json
import os
import socket
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.compatibility.archives import extract_format_archive
from tests.lipreading.engine.fault_injection import find_sandbox_processes
from tests.support.commands import (
    CHECKOUT,
    build_environment,
    read_rows,
    run_expecting_error,
    wait_until,
    write_large_corpus,
    write_video,
)

VIDEO_COUNT = 600


class Cluster(NamedTuple):
    master: str
    process: subprocess.Popen


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [CHECKOUT / "scripts" / "local-cluster.sh", str(port), tmp_path_factory.mktemp("cluster")]
    env = build_environment(JDK_JAVA_OPTIONS=os.environ["SPARK_SUBMIT_OPTS"])  # The executors inherit this variable.
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            assert process.stdout.readline().startswith("Ready")
            yield Cluster(f"spark://127.0.0.1:{port}", process)
        finally:
            process.terminate()


def submit_job(cluster, script, settings, *arguments):
    command = [CHECKOUT / "scripts" / "submit.sh", "--master", cluster.master]
    for key, value in {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false", **settings}.items():
        command += ["--conf", f"{key}={value}"]
    command += [CHECKOUT / "jobs" / script, *arguments, "--json"]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=build_environment()
    )


def find_busy_executor(cluster):
    sandbox = find_sandbox_processes(cluster.process)[0]
    return next(ancestor for ancestor in sandbox.parents() if ancestor.name() == "java")


def test_extract_stores_each_clip_once_with_killed_executor_and_speculation(cluster, tmp_path):
    dataset = tmp_path / "dataset"
    event_directory = tmp_path / "events"
    event_directory.mkdir()
    settings = {
        "spark.speculation.multiplier": "0",
        "spark.speculation.quantile": "0.1",
        "spark.speculation.minTaskRuntime": "0s",
        "spark.speculation.efficiency.enabled": "false",
        "spark.task.maxFailures": "5",
        "spark.app.name": "custom-name",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(event_directory),
    }
    job = submit_job(cluster, "extract.py", settings, write_large_corpus(tmp_path, VIDEO_COUNT), dataset)
    wait_until(lambda: list(dataset.glob("_staging/*/cubes*")), job)
    find_busy_executor(cluster).kill()
    assert json.loads(job.communicate()[0])["extracted"] == VIDEO_COUNT
    assert len(read_rows(dataset)) == VIDEO_COUNT
    assert not read_rows(dataset, "rejects")

    events = [json.loads(line) for file in event_directory.rglob("events_*") for line in file.read_text().splitlines()]
    properties = next(event["Spark Properties"] for event in events if "Spark Properties" in event)
    assert settings.items() <= properties.items()
    assert properties["spark.locality.wait"] == "0s"
    assert any(event["Event"] == "SparkListenerExecutorRemoved" for event in events)
    assert any(event.get("Task Info", {}).get("Speculative") for event in events)


def test_predict_exports_run_for_executors_without_tensorflow(cluster, tmp_path):
    _, run_directory = extract_format_archive(4, tmp_path)
    write_video(tmp_path / "videos" / "a.mp4")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(tensorflow=None, trainer=None)")
    settings = {"spark.executorEnv.PYTHONPATH": tmp_path}
    job = submit_job(cluster, "predict.py", settings, run_directory, tmp_path / "videos", "--table", tmp_path / "table")
    assert json.loads(job.communicate()[0])["done"] == len(read_rows(tmp_path / "table", "predictions")) == 1


@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="needs Linux")
def test_extract_fails_when_executors_do_not_share_dataset_storage(cluster, tmp_path):
    write_video(tmp_path / "corpus" / "open" / "a.mp4")
    unshared_path = "/proc/self/cwd/dataset"  # It resolves to a different directory in each process.
    message = run_expecting_error(
        "extract", tmp_path / "corpus", unshared_path, "--master", cluster.master, cwd=tmp_path
    )
    assert "DATASET must be on storage that every node reaches" in message
    assert not (tmp_path / "dataset").exists()


def test_extract_distributes_model_without_adding_files_to_caller_session(cluster, tmp_path):
    write_video(tmp_path / "corpus" / "open" / "a.mp4")
    code = f"""
import shutil, sys
from pyspark.sql import SparkSession
from lipreading.api import extract
config = {{"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false", "spark.default.parallelism": "1"}}
spark = SparkSession.builder.master("{cluster.master}").config(map=config).getOrCreate()
spark.sparkContext.addPyFile(shutil.make_archive("code", "zip", "{CHECKOUT}", "lipreading"))
files = spark.sparkContext.listFiles
print([extract("corpus", name).extracted for name in "ab"], spark.sparkContext.listFiles == files)
"""
    env = build_environment(PYSPARK_PYTHON=sys.executable)
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env, cwd=tmp_path)
    assert process.stdout == "[1, 1] True\n", process.stderr
