"""Tests real jobs under killed processes, decoder crashes and hangs, and concurrent writers."""

import json
import signal

import psutil
import pytest

from tests.lipreading.engine.fault_injection import find_sandbox_processes, has_exited, write_faulty_corpus
from tests.support.commands import (
    ON_SPARK,
    extract_and_count,
    read_rows,
    read_rows_by_source,
    run_expecting_error,
    start_command,
    wait_until,
    write_large_corpus,
)

VIDEO_COUNT = 600
on_each_backend = pytest.mark.parametrize("backend_options", [[], ON_SPARK], ids=["local", "spark"])


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_large_corpus(tmp_path_factory.mktemp("large"), VIDEO_COUNT)


def has_committed_shards(dataset):
    return any(json.loads(file.read_text())["added"] for file in (dataset / "_log").glob("*.json"))


def has_staged_cubes(dataset):
    return any(dataset.glob("_staging/*/cubes*"))


def test_extract_stores_each_clip_once_after_driver_and_worker_are_killed(manifest, tmp_path):
    dataset = tmp_path / "dataset"
    driver = start_command("extract", manifest, dataset, *ON_SPARK)
    wait_until(lambda: has_committed_shards(dataset) and has_staged_cubes(dataset) and read_rows(dataset), driver)
    descendants = psutil.Process(driver.pid).children(recursive=True)
    driver.kill()
    driver.communicate()
    committed_count = len(read_rows(dataset))
    assert 0 < committed_count < VIDEO_COUNT

    resumed_driver = start_command("extract", manifest, dataset, *ON_SPARK, "--json")
    python_worker = wait_until(lambda: find_sandbox_processes(resumed_driver), resumed_driver)[0].parent()
    python_worker.kill()
    result = json.loads(resumed_driver.communicate()[0])
    assert result["skipped"] >= committed_count
    assert result["skipped"] + result["extracted"] == VIDEO_COUNT
    rows = read_rows(dataset)
    assert len(rows) == VIDEO_COUNT
    assert not read_rows(dataset, "rejects")
    assert not (dataset / "_staging").exists()
    assert len({row["label"] for row in rows[:32]}) == 4  # The manifest is sorted by label, and the rows are shuffled.
    wait_until(lambda: all(map(has_exited, descendants)), timeout=30)


def test_extract_stops_when_another_job_takes_over_the_dataset(manifest, tmp_path):
    dataset = tmp_path / "dataset"
    arguments = [manifest, dataset, "--words", "first:2", *ON_SPARK]
    first_driver = start_command("extract", *arguments)
    wait_until(lambda: has_staged_cubes(dataset), first_driver)
    first_driver.send_signal(signal.SIGSTOP)  # Its tasks continue, so it resumes with shards to commit.
    try:
        assert extract_and_count(*arguments)[0] == VIDEO_COUNT // 2
    finally:
        first_driver.send_signal(signal.SIGCONT)
    assert "Another extraction" in first_driver.communicate()[1]
    assert first_driver.returncode == 1
    assert len(read_rows(dataset)) == VIDEO_COUNT // 2


@on_each_backend
def test_extract_rejects_video_that_repeatedly_crashes_or_hangs_decoder(backend_options, tmp_path):
    corpus, env = write_faulty_corpus(tmp_path, ["crash", "hang", f"once {tmp_path / 'crashed'}"])
    dataset = tmp_path / "dataset"
    assert extract_and_count(corpus, dataset, "--hang-seconds", 1, *backend_options, env=env) == (2, 2, 0)
    rejects = read_rows_by_source(dataset, "rejects")
    assert {source: (row["reason"], row["detail"]) for source, row in rejects.items()} == {
        "open/crash.mp4": ("unreadable", "the video crashes the decoder"),
        "open/hang.mp4": ("unreadable", "the video hangs the decoder"),
    }
    assert (tmp_path / "crashed").exists()


@on_each_backend
def test_extract_fails_without_rejecting_clip_when_decoder_is_oom_killed(backend_options, tmp_path):
    corpus, env = write_faulty_corpus(tmp_path, ["memory"])
    dataset = tmp_path / "dataset"
    message = run_expecting_error("extract", corpus, dataset, "--crop", "none", *backend_options, env=env)
    assert "lack of memory" in message
    assert not read_rows(dataset, "rejects")
    assert extract_and_count(corpus, dataset) in [(2, 0, 0), (1, 0, 1)]  # The valid video may have been committed.
