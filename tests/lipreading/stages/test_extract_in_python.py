"""Tests for `lipreading.api.extract`, with and without a caller's Spark session."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from lipreading import api
from lipreading.datasets.cubes import Dataset
from tests.support.commands import (
    CHECKOUT,
    build_environment,
    read_rows,
    run_command,
    write_large_corpus,
    write_manifest,
    write_video,
)

MANIFEST_ROWS = [("a.mp4", "first", "train", 0.2, 0.4), ("a.mp4", "second", "train", 0.6, 0.8)]


@pytest.fixture
def manifest(tmp_path):
    write_video(tmp_path / "a.mp4")
    return write_manifest(tmp_path / "clips.csv", MANIFEST_ROWS)


def get_session_state(spark):
    context = spark.sparkContext
    return (
        sorted(context.getConf().getAll()),
        context.listFiles,
        context._jsc.getPersistentRDDs().size(),
        (context.getLocalProperty("spark.jobGroup.id"), context.getJobTags()),
        context.statusTracker().getActiveJobsIds(),
        (context.pythonExec, dict(os.environ), list(sys.path)),
    )


def test_extract_uses_session_and_leaves_it_unmodified(spark, manifest, tmp_path):
    spark.range(1).count()  # Spark adds a setting when a session is first used.
    spark.sparkContext.setJobGroup("caller", "a notebook cell")
    initial_state = get_session_state(spark)
    result = api.extract(manifest, tmp_path / "dataset", spark, words=["first"], size=(32, 48), frames=5)
    assert (result.extracted, result.rejected, result.skipped) == (1, 0, 0)
    # One Spark job each collects the label statistics, plans and extracts.
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup("caller")) == 3
    progress_updates = []
    result = api.extract(manifest, tmp_path / "dataset", on_progress=lambda *counts: progress_updates.append(counts))
    assert (result.extracted, result.skipped, progress_updates) == (1, 1, [(0, 1), (1, 1)])
    assert [row["cube"].shape for row in api.iter_dataset(tmp_path / "dataset")] == [(5, 32, 48)] * 2
    assert get_session_state(spark) == initial_state
    assert spark.range(3).count() == 3


def test_extract_cancels_tasks_and_keeps_commits_when_interrupted(spark, tmp_path):
    def raise_after_first_commit(committed_count, total_count):
        if committed_count:
            raise KeyboardInterrupt

    corpus = write_large_corpus(tmp_path, 1500)
    initial_state = get_session_state(spark)
    with pytest.raises(KeyboardInterrupt):
        api.extract(corpus, tmp_path / "dataset", on_progress=raise_after_first_commit, crop="none", size="8x8")
    assert spark.range(3).count() == 3
    assert get_session_state(spark) == initial_state
    result = api.extract(corpus, tmp_path / "dataset")
    assert result.skipped
    assert result.skipped + result.extracted == len(read_rows(tmp_path / "dataset")) == 1500


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame": 5}, "no option 'frame'. Did you mean 'frames'"),
        ({"frames": 2.5}, "frames"),
        ({"crop": "tight"}, "tight"),
        ({"prune": "perhaps"}, "prune"),
        ({"words": []}, "at least one word"),
        ({"fps": 0}, "fps"),
        ({"exclude": "absent.txt"}, "--exclude: .* is not a file"),
        ({"size": 60}, "HEIGHTxWIDTH"),
        ({"master": "local[1]"}, "already running"),
    ],
)
def test_extract_raises_before_writing_when_option_is_invalid(options, message, spark, manifest, tmp_path):
    with pytest.raises(api.LipreadingError, match=message):
        api.extract(manifest, tmp_path / "dataset", **options)
    assert not (tmp_path / "dataset").exists()


def test_extract_raises_when_url_is_path_object(manifest):
    with pytest.raises(api.LipreadingError, match="as a string"):
        api.extract(manifest, Path("s3://bucket/dataset"))


def test_extract_restores_process_state_when_it_starts_spark(manifest, tmp_path):
    code = """
import os, signal, sys
from lipreading.api import extract
from pyspark.sql import SparkSession
initial_state = dict(os.environ), signal.getsignal(signal.SIGINT)
print(extract(*sys.argv[1:], crop="none", words="first", master="local[1]").extracted)
print(initial_state == (dict(os.environ), signal.getsignal(signal.SIGINT)))
spark = SparkSession.builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
print(spark.sparkContext.master)
spark.stop()
print(extract(*sys.argv[1:], master="local[1]").extracted)
"""
    command = [sys.executable, "-c", code, manifest, tmp_path / "dataset"]
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment())
    assert process.stdout.split() == ["1", "True", "local[*]", "1"], process.stderr


@pytest.mark.parametrize("options", [{"prune": True}, {}])
def test_extract_with_words_keeps_rows_of_other_words(options, spark, manifest, tmp_path):
    dataset = tmp_path / "dataset"
    api.extract(manifest, dataset, crop="none")
    write_manifest(manifest, [("a.mp4", "first", "train", 0.2, 0.65), ("a.mp4", "second", "train", 0.65, 0.9)])
    api.extract(manifest, dataset, words="first", **options)
    assert {row["label"]: row["end"] for row in read_rows(dataset)} == {"first": 0.65, "second": 0.8}
    api.extract(manifest, dataset)
    assert sorted((row["label"], row["end"]) for row in read_rows(dataset)) == [("first", 0.65), ("second", 0.9)]


def test_extract_with_words_rebuilds_all_rows_of_corrupt_shard(spark, manifest, tmp_path):
    dataset = tmp_path / "dataset"
    api.extract(manifest, dataset, crop="none")
    for shard in dataset.glob("cubes/*/*"):
        os.truncate(shard, 100)
    assert api.extract(manifest, dataset, words="first").damaged_shards == 1
    assert {row["label"] for row in read_rows(dataset)} == {"first", "second"}


def test_extract_resumes_format_1_dataset_interrupted_during_commit(spark, tmp_path):
    """The archived job was relabeling a clip, and was killed after it wrote the commit and removed the old shard."""
    with tarfile.open(CHECKOUT / "tests" / "compatibility" / "dataset-1-unfinished.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    manifest = tmp_path / "corpus" / "clips.csv"
    dataset = tmp_path / "dataset"
    assert Dataset.open(dataset).metadata["format_version"] == 1
    original_cubes = {row["clip_id"]: row["cube"].tobytes() for row in api.iter_dataset(dataset)}
    shutil.copy(manifest.with_name("0.mp4"), manifest.with_name("new.mp4"))
    manifest.write_text(manifest.read_text() + "new.mp4,New,train,0.2,0.4\n")
    result = api.extract(manifest, dataset)
    assert (result.extracted, result.rejected, result.skipped, result.stray_files) == (1, 0, 7, 0)
    rows = read_rows(dataset)
    assert {row["clip_id"]: row["cube"] for row in rows if row["label"] != "New"} == original_cubes
    assert len(rows) == 7
    assert len(read_rows(dataset, "rejects")) == 1
    assert not (dataset / "_staging").exists()
    assert Dataset.open(dataset).metadata["format_version"] == 2


def test_extract_reports_leak_when_video_is_in_two_splits(spark, tmp_path):
    for path, seed in (("train/open/a.mp4", 0), ("train/open/b.mp4", 1), ("test/open/copy.mp4", 0)):
        write_video(tmp_path / "videos" / path, seed=seed)
    [leak] = api.extract(tmp_path / "videos", tmp_path / "dataset", spark).leaks
    assert (leak.source, leak.twin_source) == ("test/open/copy.mp4", "train/open/a.mp4")
    assert re.search("copy.mp4.*a.mp4", run_command("status", tmp_path / "dataset").stdout, re.DOTALL)
