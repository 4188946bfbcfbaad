"""Tests how work is divided into tasks, and that real Spark runs them without a barrier."""

import os
import time
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.datasets.cubes import Dataset
from lipreading.engine.config import JobConfig
from lipreading.engine.job import run_job
from lipreading.engine.persisted_options import resolve_options
from lipreading.engine.planning.plan import MAX_IN_MEMORY_VIDEO_BYTES, VideoWorkUnit
from lipreading.engine.scheduler import TaskScheduler
from lipreading.engine.stage import Stage
from lipreading.storage.location import Location
from tests.support.commands import read_rows, wait_until, write_manifest
from tests.support.datasets import SMALL_SETTINGS


def make_work_unit(index, clip_count, partition="train", fingerprint="1:1"):
    return VideoWorkUnit(
        shuffle_key=index,
        partition=partition,
        fingerprint=fingerprint,
        content_hash=None,
        shard_paths=(),
        pickled_items=tuple(f"{index}-{clip_index}".encode() for clip_index in range(clip_count)),
    )


@given(
    videos=st.lists(
        st.tuples(st.integers(1, 300), st.sampled_from(["train", "val"]), st.sampled_from(["1:1", f"{2**30}:1"])),
        max_size=20,
    ),
    rng=st.randoms(use_true_random=True),
)
def test_scheduler_completes_each_clip_once_in_short_tasks(videos, rng):
    units = [make_work_unit(index, *video) for index, video in enumerate(videos)]
    scheduler = TaskScheduler(units)
    pending_tasks = []
    completed_items = []
    while not scheduler.is_done:
        pending_tasks += scheduler.schedule_tasks(rng.choice([1, 2, 64]), has_dynamic_allocation=rng.random() < 0.5)
        task = pending_tasks.pop(rng.randrange(len(pending_tasks)))
        assert 0 < task.time_budget_seconds <= 24
        assert task.work_units
        assert all(unit.is_splittable or unit in units for unit in task.work_units)
        first_unit, *remaining_units = task.work_units
        completed_count = rng.randint(1 if first_unit.is_splittable else 0, first_unit.clip_count)
        completed_items += first_unit.pickled_items[:completed_count]
        remaining_items = first_unit.pickled_items[completed_count:]
        if remaining_items:
            remaining_units.insert(0, first_unit._replace(pickled_items=remaining_items, content_hash="known"))
        scheduler.record_completion(task, remaining_units, rng.uniform(0, 30))
    assert sorted(completed_items) == sorted(item for unit in units for item in unit.pickled_items)


def test_scheduler_fills_new_slots_and_builds_backlog_for_dynamic_allocation():
    scheduler = TaskScheduler([make_work_unit(index, 10) for index in range(100_000)])
    first_task, *other_tasks = scheduler.schedule_tasks(1)
    assert len(other_tasks) + len(scheduler.schedule_tasks(200)) > 200
    scheduler.record_completion(first_task, [], 30)
    assert len(scheduler.schedule_tasks(200, has_dynamic_allocation=True)) > 1000


@dataclass(frozen=True)
class ProcessIdStage(Stage):
    """Stores its process id in each row. A video that starts with "wait" blocks until 80 rows are committed."""

    shard_kind = "cubes"
    dataset_path: str

    def load(self):
        return None

    def count_committed_rows(self):
        return sum(shard.row_count for shard in Dataset.open(self.dataset_path).list_shards())

    def process_video(self, file, video, clips, side_input):
        if file.read(4) == b"wait":
            wait_until(lambda: self.count_committed_rows() >= 80, timeout=60)
        for _ in clips:
            time.sleep(0.05)
            yield {"cube": b"0", "filled_frames": os.getpid()}


@pytest.fixture(scope="module")
def slot_count():
    return 4


def run_manifest_job(manifest_rows, directory):
    source = Location.parse(write_manifest(directory / "clips.csv", manifest_rows))
    location = Location.parse(directory / "dataset")
    table = Dataset.create(location, SMALL_SETTINGS)
    run_job(ProcessIdStage({}, location.path), source, table, JobConfig(), resolve_options(table, source))
    assert len(read_rows(directory / "dataset")) == len(manifest_rows)
    return Dataset.open(location)


def test_job_commits_other_tasks_while_one_is_blocked(spark, tmp_path):
    for index in range(100):
        (tmp_path / f"{index}.mp4").write_bytes(b"work" if index else b"wait")
    dataset = run_manifest_job([(f"{index}.mp4", "a", "train", 0, 1) for index in range(100)], tmp_path)
    assert len(dataset.list_shards()) == 1 < len(dataset.log.removed_names)


def test_job_hashes_long_video_once_and_splits_it_among_slots(spark, store, proxy, tmp_path):
    store.put("talk.mp4", bytes(MAX_IN_MEMORY_VIDEO_BYTES + 1))
    requested_ranges = []

    def record_range(request, forward):
        requested_ranges.append(request.headers["Range"] or "")
        return forward()

    proxy.handler = record_range
    dataset = run_manifest_job([("s3://bucket/talk.mp4", "a", "train", start, start) for start in range(400)], tmp_path)
    index = dataset.read_index(["filled_frames", "content_hash"])
    assert len(set(index["filled_frames"].to_pylist())) >= 3
    assert len(set(index["content_hash"].to_pylist())) == 1
    assert sum(byte_range.endswith(f"-{MAX_IN_MEMORY_VIDEO_BYTES}") for byte_range in requested_ranges) == 1
