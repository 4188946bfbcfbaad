"""Tests small jobs, which run without Spark."""

import signal
import time

import psutil
import pytest

from lipreading import api
from lipreading.engine.backends.local import LocalBackend, LocalLimitExceededError
from lipreading.engine.planning import planner
from tests.lipreading.engine.fault_injection import find_sandbox_processes, write_faulty_corpus
from tests.support.commands import (
    extract_and_count,
    read_rows,
    run_expecting_error,
    run_json,
    start_command,
    wait_until,
    write_large_corpus,
    write_video,
)

TWO_THREADS = {"OMP_NUM_THREADS": "2"}


@pytest.fixture
def missing_java(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))


def test_local_backend_stores_same_rows_as_spark(tmp_path):
    videos = tmp_path / "videos"
    for index in range(12):
        write_video(videos / ("up", "open")[index % 2] / f"{index}.mp4", seed=index % 4)
    (videos / "up" / "empty.mp4").touch()
    (videos / "shut").mkdir()
    result = run_json("extract", videos, tmp_path / "local", env={"JAVA_HOME": str(tmp_path), **TWO_THREADS})
    spark_result = run_json("extract", videos, tmp_path / "spark", "--master", "local[2]")
    assert result == spark_result | {key: result[key] for key in ("seconds", "clips_per_second")}
    assert (result["extracted"], result["rejected"], result["empty_folders"]) == (12, 1, ["shut"])
    for kind in ("cubes", "rejects"):
        local_rows = {row["clip_id"]: row for row in read_rows(tmp_path / "local", kind)}
        spark_rows = {row["clip_id"]: row for row in read_rows(tmp_path / "spark", kind)}
        assert local_rows == spark_rows


def test_job_above_clip_limit_needs_spark_to_run_but_not_to_plan(missing_java, tmp_path):
    manifest = write_large_corpus(tmp_path, 201)
    dataset = tmp_path / "dataset"
    assert extract_and_count(manifest, dataset, "--dry-run") == (201, 0, 0)
    assert "JAVA_HOME" in run_expecting_error("extract", manifest, dataset)
    assert extract_and_count(manifest, dataset, "--words", "first:3", "--crop", "none") == (151, 0, 0)
    assert extract_and_count(manifest, dataset) == (50, 0, 151)


def test_planning_falls_back_to_spark_when_directory_exceeds_limit(tmp_path, monkeypatch):
    for index in range(4):
        write_video(tmp_path / "videos" / "up" / f"{index}.mp4")
    monkeypatch.setattr(planner, "MAX_LOCALLY_PLANNED_CLIPS", 3)
    with monkeypatch.context() as patch, pytest.raises(api.LipreadingError, match="JAVA_HOME"):
        patch.setenv("JAVA_HOME", str(tmp_path))
        api.extract(tmp_path / "videos", tmp_path / "dataset", dry_run=True)
    assert api.extract(tmp_path / "videos", tmp_path / "dataset", dry_run=True).extracted == 4


def test_map_partitions_raises_at_time_limit_unless_it_has_finished():
    delays = LocalBackend(max_seconds=0.01).parallelize([0.02] * 3, 1)
    with pytest.raises(LocalLimitExceededError):
        delays.map_partitions(lambda partition: map(time.sleep, partition))
    assert delays.map_partitions(lambda partition: [len(list(map(time.sleep, partition)))]).collect() == [3]


def test_extract_leaves_no_child_process(missing_java, tmp_path):
    initial_children = set(psutil.Process().children())
    assert api.extract(write_large_corpus(tmp_path, 8), tmp_path / "dataset", crop="none").extracted == 8
    assert not set(psutil.Process().children()) - initial_children


def test_sigint_does_not_wait_for_current_video(tmp_path):
    corpus, env = write_faulty_corpus(tmp_path, ["hang"])
    dataset = tmp_path / "dataset"
    job = start_command("extract", corpus, dataset, "--hang-seconds", 3600, "--crop", "none", env=env | TWO_THREADS)
    wait_until(lambda: any(sandbox.cpu_times().user > 2 for sandbox in find_sandbox_processes(job)), job)
    children = psutil.Process(job.pid).children()
    job.send_signal(signal.SIGINT)
    try:
        assert "Interrupted" in job.communicate(timeout=60)[1]
    finally:
        job.kill()
    assert not any(child.is_running() for child in children)
    assert not read_rows(dataset, "rejects")
