"""Measures the engine's slot utilization with real Spark, a sleeping stage, and MinIO with 20 ms of added latency.

python -m benchmarks.engine [--seconds 240] [--only utilization,long_video,thousand_cores,open_latency,shard_sizes]
"""

import argparse
import bisect
import heapq
import math
import os
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import SparkSession

from benchmarks.s3_server import BUCKET, run_delayed_store
from benchmarks.sleep_stage import SleepStage
from lipreading.config import CubeSettings
from lipreading.corpus.clip import compute_shuffle_key
from lipreading.datasets.cubes import Dataset
from lipreading.engine.backends.spark.backend import SparkBackend
from lipreading.engine.config import JobConfig
from lipreading.engine.job import run_job
from lipreading.engine.persisted_options import resolve_options
from lipreading.engine.planning.plan import VideoWorkUnit
from lipreading.engine.scheduler import TaskScheduler, TaskSpec
from lipreading.stages.selection.selector import create_selector
from lipreading.storage.location import Location
from lipreading.storage.s3 import MAX_CONCURRENT_REQUESTS
from lipreading.table.shard import Shard
from lipreading.table.shard_writer import MAX_SHARD_BYTES, ShardWriter
from lipreading.table.transaction import TableWriter
from lipreading.utils.concurrency import map_in_threads

_SLOT_COUNT = 64
_SIMULATED_SLOT_COUNT = 1000
_LATENCY_SECONDS = 0.02
_CLIPS_PER_VIDEO = 12
_VIDEO_BYTES = 200_000
_LONG_VIDEO_FACTOR = 100
_COMMIT_COUNT = 5019  # This leaves the maximum number of commits after a log checkpoint.
_SETTINGS = CubeSettings()
# At this speed, two cores can transfer the cubes of 64 slots.
_SLOW_STAGE = SleepStage({}, seconds_per_clip=0.3, cube_bytes=_SETTINGS.cube_bytes)
_REALISTIC_STAGE = SleepStage({}, seconds_per_clip=0.014, cube_bytes=_SETTINGS.cube_bytes)
# A remote store's throughput for one file. It is assumed, because the local server competes for the same cores.
_STORE_BYTES_PER_SECOND = 50e6
_STORE = Location(f"s3://{BUCKET}")


@dataclass(frozen=True, kw_only=True)
class JobTiming:
    slot_count: int
    stage_seconds: float  # The total time that all slots spent in the stage.
    planning_seconds: float
    execution_seconds: float  # From the end of planning until every clip is committed.
    compaction_seconds: float
    dataset: Dataset

    @property
    def utilization(self) -> float:
        return self.stage_seconds / (self.slot_count * (self.execution_seconds + self.compaction_seconds))

    def __str__(self) -> str:
        return (
            f"{self.utilization:.1%} utilization over {self.execution_seconds:.0f} s of execution and "
            f"{self.compaction_seconds:.1f} s of final compaction; {self.planning_seconds:.1f} s of planning; "
            f"{self.dataset.log.commit_count} commits"
        )


class _CostModel(NamedTuple):
    """The measured costs that the simulation uses, in seconds."""

    per_commit: float
    per_committed_task: float
    task_overhead: float
    final_compaction: float


class _SimulatedTask(NamedTuple):
    end_time: float
    stage_seconds: float


@contextmanager
def open_session(slot_count: int) -> Iterator[SparkSession]:
    builder = SparkSession.builder.master(f"local[{slot_count},4]").config("spark.driver.host", "127.0.0.1")
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    with builder.config(map=dict(settings)).getOrCreate() as session:
        yield session


def write_corpus(directory: Location, video_count: int, has_long_video: bool = False) -> Location:
    """Write `video_count` placeholder videos and their manifest to `directory`, and return the manifest."""
    length_factors = dict.fromkeys((f"{index}.mp4" for index in range(video_count)), 1)
    if has_long_video:  # It is scheduled last, which is the worst case.
        length_factors[max(length_factors, key=compute_shuffle_key)] = _LONG_VIDEO_FACTOR
    map_in_threads(
        lambda name: (directory / name).write_bytes(bytes(length_factors[name] * _VIDEO_BYTES)), length_factors
    )
    rows = [
        f"{name},w{index % 50},{index},{index}"
        for name, factor in length_factors.items()
        for index in range(factor * _CLIPS_PER_VIDEO)
    ]
    manifest = directory / "clips.csv"
    manifest.write_bytes("\n".join(["path,label,start,end", *rows]).encode())
    return manifest


def time_job(stage: SleepStage, source: Location, output: Location) -> JobTiming:
    progress_times = []
    start_time = time.monotonic()
    dataset = Dataset.create(output, _SETTINGS)
    options = resolve_options(dataset, source)
    selector = create_selector(
        dataset, options, words=None, stratify_by_label=True, emits_multiple_rows=stage.emits_multiple_rows
    )
    metrics = run_job(
        stage,
        source,
        dataset,
        JobConfig(),
        options,
        selector=selector,
        on_progress=lambda *_: progress_times.append(time.monotonic()),
    ).metrics
    end_time = time.monotonic()
    stored_count = sum(shard.row_count for shard in Dataset.open(output).list_shards("cubes"))
    assert metrics.written_row_count == metrics.listed_clip_count == stored_count
    return JobTiming(
        slot_count=SparkBackend(SparkSession.active().sparkContext).slot_count,
        stage_seconds=stored_count * stage.seconds_per_clip,
        planning_seconds=progress_times[0] - start_time,
        execution_seconds=progress_times[-1] - progress_times[0],
        compaction_seconds=end_time - progress_times[-1],
        dataset=dataset,
    )


class EngineBenchmark:
    def __init__(self, seconds_per_slot: float) -> None:
        self._seconds_per_slot = seconds_per_slot

    def report_utilization(self) -> None:
        print(f"{_SLOT_COUNT} slots: {self._uniform_timing}")

    def report_long_video(self) -> None:
        timing = self._time_job_on_s3("long", has_long_video=True)
        print(f"{_SLOT_COUNT} slots, with one video {_LONG_VIDEO_FACTOR} times as long: {timing}")

    def report_thousand_cores(self) -> None:
        commit_seconds = _time_commits("one", 1)
        timing = self._uniform_timing
        # All idle slot time during execution is attributed to task overhead, including the wait for the last task.
        idle_seconds = _SLOT_COUNT * timing.execution_seconds - timing.stage_seconds
        costs = _CostModel(
            per_commit=commit_seconds,
            per_committed_task=(_time_commits("many", 1000) - commit_seconds) / 999,
            task_overhead=idle_seconds / len(_simulate_tasks(_SLOT_COUNT, self._seconds_per_slot, 0)),
            final_compaction=timing.compaction_seconds,
        )
        print(
            f"Measured: {costs.per_commit:.2f} s per commit, plus {1000 * costs.per_committed_task:.1f} ms per task "
            f"in it; {costs.task_overhead:.2f} s of overhead per task"
        )
        for seconds in (self._seconds_per_slot, 600, 3600):
            utilization = seconds / _simulate_job_seconds(seconds, costs)
            print(
                f"Simulated, {_SIMULATED_SLOT_COUNT:,} cores with {seconds:.0f} s each: {utilization:.1%} utilization"
            )

    def report_open_latency(self) -> None:
        location = _STORE / "long-log"
        with tempfile.TemporaryDirectory() as temp_directory:
            writer = _create_writer(Location(temp_directory))
            while writer.table.log.commit_count < _COMMIT_COUNT:
                writer.commit([], [])
            map_in_threads(
                lambda file: (location / str(file.relative_to(temp_directory))).write_bytes(file.read_bytes()),
                Path(temp_directory).rglob("*.json*"),
            )
        requests: list[object] = []
        events = _STORE.backend.filesystem.s3.meta.events
        events.register("before-send", lambda request, **_: requests.append(request))
        start_time = time.monotonic()
        commit_count = Dataset.open(location).log.commit_count
        elapsed_seconds = time.monotonic() - start_time
        print(f"Opening a dataset of {commit_count:,} commits: {len(requests)} requests, {elapsed_seconds:.2f} s")

    def report_shard_sizes(self) -> None:
        with tempfile.TemporaryDirectory() as temp_directory:
            source = write_corpus(Location(temp_directory, "videos"), 1500)
            for slot_count in (2, _SLOT_COUNT):
                with open_session(slot_count):
                    timing = time_job(_REALISTIC_STAGE, source, Location(temp_directory, str(slot_count)))
                sizes_mb = [shard.data.size / 1e6 for shard in timing.dataset.list_shards("cubes")]
                mean_mb = statistics.mean(sizes_mb)
                print(f"{slot_count} slots at the speed of extraction: {len(sizes_mb)} shards of {mean_mb:.0f} MB")
                if slot_count == 2:  # At this speed, two cores cannot transfer the cubes of 64 slots.
                    print(f"2 slots on local disk: {timing}")

    @cached_property
    def _uniform_timing(self) -> JobTiming:
        return self._time_job_on_s3("uniform", has_long_video=False)

    def _time_job_on_s3(self, name: str, has_long_video: bool) -> JobTiming:
        video_count = _get_video_count(_SLOT_COUNT, self._seconds_per_slot)
        source = write_corpus(_STORE / f"{name}-videos", video_count, has_long_video)
        with open_session(_SLOT_COUNT):
            # On a cluster, each core starts its Python processes in a second or two. Here, two cores start all 128.
            warm_up_source = write_corpus(_STORE / f"{name}-warm-up-videos", 4 * _SLOT_COUNT)
            time_job(_SLOW_STAGE, warm_up_source, _STORE / f"{name}-warm-up")
            return time_job(_SLOW_STAGE, source, _STORE / name)


def _get_video_count(slot_count: int, seconds_per_slot: float) -> int:
    return round(seconds_per_slot * slot_count / _SLOW_STAGE.seconds_per_clip / _CLIPS_PER_VIDEO)


def _create_writer(location: Location) -> TableWriter:
    writer = TableWriter(Dataset.create(location, _SETTINGS), {})
    writer.acquire_ownership()
    return writer


def _time_commits(name: str, task_count: int) -> float:
    """Return the seconds to commit the shards of `task_count` tasks, and then to remove them as compaction does."""
    writer = _create_writer(_STORE / f"commits-{name}")

    def write_task_shards(_: int) -> list[Shard]:
        shard_writer = ShardWriter(writer.staging)
        shard_writer.add_row("cubes", {"split": "train", "cube": b"0"})
        shard_writer.add_row("rejects", {})
        return shard_writer.finish()

    shards = [shard for task_shards in map_in_threads(write_task_shards, range(task_count)) for shard in task_shards]
    start_time = time.monotonic()
    writer.commit(shards, [])
    writer.commit([], shards)
    return time.monotonic() - start_time


def _simulate_job_seconds(seconds_per_slot: float, costs: _CostModel) -> float:
    """Return the duration of a job on 1,000 cores, with sequential commits and shards of a realistic size."""
    tasks = _simulate_tasks(_SIMULATED_SLOT_COUNT, seconds_per_slot, costs.task_overhead)
    bytes_per_stage_second = _REALISTIC_STAGE.cube_bytes / _REALISTIC_STAGE.seconds_per_clip
    commit_end_time = 0.0
    while tasks:
        commit_start_time = max(commit_end_time, tasks[0].end_time)
        task_count = bisect.bisect(tasks, (commit_start_time, math.inf))
        shard_sizes = [task.stage_seconds * bytes_per_stage_second for task in tasks[:task_count]]
        copy_seconds = max(*shard_sizes, sum(shard_sizes) / MAX_CONCURRENT_REQUESTS) / _STORE_BYTES_PER_SECOND
        commit_end_time = commit_start_time + costs.per_commit + task_count * costs.per_committed_task + copy_seconds
        del tasks[:task_count]
    # The final compaction reads, writes and copies one full shard.
    return commit_end_time + costs.final_compaction + 3 * MAX_SHARD_BYTES / _STORE_BYTES_PER_SECOND


def _simulate_tasks(slot_count: int, seconds_per_slot: float, overhead_seconds: float) -> list[_SimulatedTask]:
    """Return the tasks that the real `TaskScheduler` creates for `slot_count` slots, in order of completion."""
    seconds_per_clip = _SLOW_STAGE.seconds_per_clip
    template = VideoWorkUnit(
        shuffle_key=0,
        partition="train",
        fingerprint=None,
        content_hash=None,
        shard_paths=(),
        pickled_items=(b"",) * _CLIPS_PER_VIDEO,
    )
    video_count = _get_video_count(slot_count, seconds_per_slot)
    scheduler = TaskScheduler([template._replace(shuffle_key=index) for index in range(video_count)])
    queued = deque[TaskSpec]()
    running: list[tuple[float, int, TaskSpec, int]] = []  # A heap by end time. The second item breaks ties.
    completed = []
    clock = 0.0
    while not scheduler.is_done:
        queued += scheduler.schedule_tasks(slot_count)
        while queued and len(running) < slot_count:
            task = queued.popleft()
            clip_count = min(task.clip_count, int(task.time_budget_seconds / seconds_per_clip) + 1)
            end_time = clock + overhead_seconds + clip_count * seconds_per_clip
            heapq.heappush(running, (end_time, id(task), task, clip_count))
        clock, _, task, clip_count = heapq.heappop(running)
        remaining_units = []
        if clip_count < task.clip_count:
            remaining_units.append(task.work_units[0]._replace(pickled_items=(b"",) * (task.clip_count - clip_count)))
        scheduler.record_completion(task, remaining_units, clip_count * seconds_per_clip)
        completed.append(_SimulatedTask(clock, clip_count * seconds_per_clip))
    return completed


def main() -> None:
    reports = {
        "utilization": EngineBenchmark.report_utilization,
        "long_video": EngineBenchmark.report_long_video,
        "thousand_cores": EngineBenchmark.report_thousand_cores,
        "open_latency": EngineBenchmark.report_open_latency,
        "shard_sizes": EngineBenchmark.report_shard_sizes,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=240, help="The duration of the work for each slot.")
    parser.add_argument("--only", default=",".join(reports), help="The measurements to run, separated by commas.")
    arguments = parser.parse_args()
    with run_delayed_store(_LATENCY_SECONDS) as env:
        os.environ.update(env, SPARK_LOCAL_IP="127.0.0.1", PYTHONPATH=str(Path(__file__).parent.parent))
        benchmark = EngineBenchmark(arguments.seconds)
        for name in arguments.only.split(","):
            reports[name](benchmark)
            sys.stdout.flush()


if __name__ == "__main__":
    main()
