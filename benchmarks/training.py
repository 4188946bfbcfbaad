"""Measures the data loader against a PyArrow baseline, and the trainer's epoch time and memory. Use an idle machine.

python -m benchmarks.training LRW_DIRECTORY [--clips 40000] [--repeats 3] [--only feed,s3,epoch,memory]
"""

import argparse
import itertools
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.measurement import LIPREADING, MetricRecorder, measure_command
from benchmarks.s3_server import run_delayed_store
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.table.shard import Row
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter

_S3_LATENCY_SECONDS = 0.02
_UPLOAD_SCRIPT = "import s3fs, sys; s3fs.S3FileSystem().put(sys.argv[1], 'bucket/all', recursive=True)"
_DATASET_SIZE_DIVISORS = {"all": 1, "tenth": 10, "small": 40}
_REPORT_ROWS: list[tuple[str, str, str | None]] = [
    ("loader clips per second / PyArrow", "loader", "pyarrow"),
    ("loader clips per second on 10% of the data / PyArrow", "loader_tenth", "pyarrow"),
    ("loader clips per second from S3 with 20 ms latency / from disk", "s3_loader", "disk_loader"),
    ("loader clips per CPU second from S3, excluding the server / from disk", "s3_cpu", "disk_cpu"),
    ("seconds per epoch of the default model", "epoch_seconds", None),
    ("percent of that epoch spent waiting for data", "data_wait_percent", None),
    ("peak MB of training: all data / 10% of the data", "train_mb", "train_mb_tenth"),
    ("peak MB of training: epoch 10 / epoch 2", "train_mb_late", "train_mb_early"),
]


class TrainingBenchmark(MetricRecorder):
    """Builds datasets of up to `clip_count` clips from the videos in `source`, under `work_directory`."""

    def __init__(self, source: Path, work_directory: Path, clip_count: int) -> None:
        super().__init__()
        self._work_directory = work_directory
        measure_command(*LIPREADING, "extract", source, work_directory / "source")
        for name, divisor in _DATASET_SIZE_DIVISORS.items():
            write_repeated_dataset(
                Dataset.open(work_directory / "source"), work_directory / name, clip_count // divisor
            )

    def measure_loader(self) -> None:
        self.record(
            loader=_run_loop("feed", self._work_directory / "all")["rate"],
            pyarrow=_run_loop("pyarrow", self._work_directory / "all")["rate"],
            loader_tenth=_run_loop("feed", self._work_directory / "tenth")["rate"],
        )

    def measure_s3(self) -> None:
        with run_delayed_store(_S3_LATENCY_SECONDS) as environment:
            measure_command(sys.executable, "-c", _UPLOAD_SCRIPT, self._work_directory / "all", env=environment)
            os.sync()  # Keeps the page cache writeback out of the measurement.
            remote = _run_loop("feed", "s3://bucket/all", environment=environment)
        local = _run_loop("feed", self._work_directory / "all")
        self.record(
            s3_loader=remote["rate"], disk_loader=local["rate"], s3_cpu=remote["cpu_rate"], disk_cpu=local["cpu_rate"]
        )

    def measure_epoch(self) -> None:
        with tempfile.TemporaryDirectory() as run_directory:
            measure_command(*LIPREADING, "train", self._work_directory / "small", run_directory, "--epochs", 2)
            second_epoch = json.loads(Path(run_directory, "run.json").read_bytes())["history"][1]
        self.record(epoch_seconds=second_epoch["seconds"], data_wait_percent=100 * second_epoch["waiting_for_data"])

    def measure_memory(self) -> None:
        with tempfile.TemporaryDirectory() as runs_directory:
            peaks = {
                name: _run_loop("memory", self._work_directory / name, Path(runs_directory, name), epoch_count)["peaks"]
                for name, epoch_count in (("all", 1), ("tenth", 1), ("small", 10))
            }
        self.record(
            train_mb=peaks["all"][0],
            train_mb_tenth=peaks["tenth"][0],
            train_mb_early=peaks["small"][1],
            train_mb_late=peaks["small"][9],
        )


def write_repeated_dataset(source: Dataset, output_directory: Path, clip_count: int) -> None:
    """Write a dataset in full shards, with the train clips of `source` cycled to `clip_count`, and its val clips."""
    train_rows = itertools.islice(itertools.cycle(_read_split(source, "train")), clip_count)
    dataset = Dataset.create(Location.parse(output_directory), source.settings)
    table_writer = TableWriter(dataset, source.log.commit_metadata[-1])
    table_writer.acquire_ownership()
    shard_writer = ShardWriter(table_writer.staging)
    for index, row in enumerate(itertools.chain(train_rows, _read_split(source, "val"))):
        shard_writer.add_row("cubes", row | {"clip_id": f"{index:032x}", "cube": row["cube"].tobytes()})
    table_writer.commit(shard_writer.finish(), [])
    table_writer.finish()


def _read_split(dataset: Dataset, split: str) -> list[Row]:
    return [row for shard in dataset.list_shards("cubes", split) for row in dataset.iter_rows(shard)]


def _run_loop(*arguments: object, environment: dict[str, str] | None = None) -> dict[str, Any]:
    measurement = measure_command(sys.executable, "-m", "benchmarks.loader_loops", *arguments, env=environment)
    return dict(json.loads(measurement.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--clips", type=int, default=40_000)
    parser.add_argument("--repeats", type=int, default=3, help="rounds of each measurement except memory")
    parser.add_argument("--only", default="feed,s3,epoch,memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark = TrainingBenchmark(options.source, Path(temp_directory), options.clips)
        measurements = {
            "feed": benchmark.measure_loader,
            "s3": benchmark.measure_s3,
            "epoch": benchmark.measure_epoch,
            "memory": benchmark.measure_memory,
        }
        for round_index, name in itertools.product(range(options.repeats), options.only.split(",")):
            if round_index == 0 or name != "memory":
                measurements[name]()
        benchmark.report(_REPORT_ROWS)


if __name__ == "__main__":
    main()
