"""Kills the driver and executors of real extractions at seeded random times, and verifies every clip after each kill.

The corpus is modified whenever a job finishes, so that kills also hit replacement, relabeling, pruning and compaction.

python -m benchmarks.fault_injection [--kills 100] [--seed 0] [--only disk,s3]
"""

import argparse
import contextlib
import io
import os
import random
import re
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measurement import LIPREADING
from benchmarks.s3_server import BUCKET, run_delayed_store
from lipreading.cli.output import print_message
from lipreading.config import CubeSettings
from lipreading.corpus.clip import SPLITS
from lipreading.datasets.cubes import Dataset
from lipreading.engine.planning.plan import MAX_IN_MEMORY_VIDEO_BYTES
from lipreading.errors import Rejected
from lipreading.features.extractor import extract_cubes
from lipreading.storage.location import Location
from lipreading.synthetic.corpus import write_word_video
from lipreading.table.log import LOG_DIRECTORY
from lipreading.table.shard import Row

_MASTER = "local-cluster[2,1,1024]"  # Each executor is a separate JVM.
_FAST_STARTUP_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_SETTINGS = CubeSettings(crop="none", frames=5)  # The shards are large enough for multipart uploads.
_VIDEO_COUNT = 1200
_DISTINCT_CONTENT_COUNT = 6
_CLIP_TIMES = [0.3, 0.4, 0.8]
_LONG_VIDEO = "0.mp4"
_LONG_VIDEO_CLIP_COUNT = 150
_MAX_KILL_DELAY_SECONDS = 5  # It is measured from the previous kill, or from the start of a job.
_COMMAND_SUBSTRING_BY_TARGET = {
    "executor": "CoarseGrainedExecutorBackend",
    "worker": "daemon pyspark.worker",
    "decoder": "import serve_requests",
}
_WEIGHTED_KILL_TARGETS = ["driver", "driver", "machine", "executor", "executor", "worker", "decoder"]
_RETRIES_EXHAUSTED = re.compile(
    "decoder (was killed|did not start) .exit status -9|Spark aborted the job.*(Lost task|worker exited)"
)

type ClipKey = tuple[str, float]  # The video, and the time in it.


class ClipValue(NamedTuple):
    label: str
    split: str
    cube_crc32: int | None  # None for a reject.


@cache
def _render_content(content_id: int) -> bytes:
    """Return the video `content_id`. Id 0 is an empty file, whose clips are rejected."""
    file = io.BytesIO()
    if content_id:
        write_word_video(file, "open", content_id)
    return file.getvalue()


@cache
def _compute_cube_crc32(content_id: int, clip_time: float) -> int | None:
    [cube] = extract_cubes(io.BytesIO(_render_content(content_id)), [(clip_time, clip_time)], _SETTINGS, Path())
    return None if isinstance(cube, Rejected) else zlib.crc32(cube.pixels.tobytes())


class MutableCorpus:
    def __init__(self, directory: Path, rng: random.Random) -> None:
        self.manifest = directory / "clips.csv"
        self.expected: dict[ClipKey, ClipValue] = {}
        self.previously_expected = self.expected
        self._rng = rng
        self._content_ids: dict[str, int] = {}
        self._labels_and_splits: dict[ClipKey, tuple[str, str]] = {}

    def mutate(self) -> None:
        """Rewrite half of the videos, and move and relabel clips in half of them. The first call writes all videos."""
        rng = self._rng
        names = [f"{index}.mp4" for index in range(_VIDEO_COUNT)]
        for name in rng.sample(names, _VIDEO_COUNT // 2 if self._content_ids else _VIDEO_COUNT):
            content_id = rng.randrange(_DISTINCT_CONTENT_COUNT)
            self._content_ids[name] = content_id
            padding = bytes(MAX_IN_MEMORY_VIDEO_BYTES if name == _LONG_VIDEO and content_id else 0)
            self.manifest.with_name(name).write_bytes(_render_content(content_id) + padding)
        clips = self._labels_and_splits
        for index in range(_LONG_VIDEO_CLIP_COUNT):
            clips[_LONG_VIDEO, 0.5 + index / 1000] = (rng.choice("abcd"), "train")
        for name in rng.sample(names, _VIDEO_COUNT // 2):
            clips.pop((name, rng.choice(_CLIP_TIMES)), None)
            clips[name, rng.choice(_CLIP_TIMES)] = (rng.choice("abcd"), rng.choice(SPLITS))

        self.previously_expected = self.expected
        self.expected = {}
        lines = ["path,label,split,start,end"]
        for (name, clip_time), (label, split) in clips.items():
            lines.append(f"{name},{label},{split},{clip_time},{clip_time}")
            cube_crc32 = _compute_cube_crc32(self._content_ids[name], clip_time)
            self.expected[name, clip_time] = ClipValue(label, split, cube_crc32)
        self.manifest.write_text("\n".join(lines))


def _index_rows(rows: Iterable[Row]) -> dict[ClipKey, ClipValue]:
    values: dict[ClipKey, ClipValue] = {}
    for row in rows:
        key = (row["source"], row["start"])
        assert key not in values, f"{key} is duplicated"
        values[key] = ClipValue(row["label"], row["split"], zlib.crc32(row["cube"]) if "cube" in row else None)
    return values


def _iter_visible_rows(dataset: Location) -> Iterator[Row]:
    """Yield the rows that a plain Parquet reader finds in `dataset`, without the transaction log."""
    for directory, split in [("rejects", None), *((f"cubes/split={split}", split) for split in SPLITS)]:
        for entry in (dataset / directory).list_entries():
            file = pq.ParquetFile(pa.BufferReader((dataset / directory / entry.name).read_bytes()))
            for row in file.read().to_pylist():
                yield {"split": split, **row}


def _iter_committed_rows(dataset: Dataset) -> Iterator[Row]:
    for shard in dataset.list_shards("cubes") + dataset.list_shards("rejects"):
        for row in dataset.reader.read_table(shard.data).to_pylist():
            yield {"split": shard.split, **row}


def _kill_processes(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class FaultInjectionTrial:
    def __init__(self, directory: Path, output: Location, seed: int) -> None:
        self.event_counts = Counter[str]()
        self._rng = random.Random(seed)
        self._output = output
        self._log_path = directory / "extract.log"
        self._corpus = MutableCorpus(directory, random.Random(seed))
        self._committed: dict[ClipKey, ClipValue] = {}

    def run(self, kill_count: int) -> None:
        pending_targets = [self._rng.choice(_WEIGHTED_KILL_TARGETS) for _ in range(kill_count)]
        while pending_targets:
            self._corpus.mutate()
            while not self._run_extract(pending_targets):
                self._verify_interrupted_job()
            dataset = Dataset.open(self._output)
            self._committed = _index_rows(_iter_committed_rows(dataset))
            assert self._committed == _index_rows(_iter_visible_rows(self._output)) == self._corpus.expected
            assert dataset.verify() == ([], ([], []))
            self.event_counts["jobs finished"] += 1
            print_message(f"{kill_count - len(pending_targets)} of {kill_count} kills")

    def _run_extract(self, pending_targets: list[str]) -> bool:
        """Run one job, and kill and pop `pending_targets` while it runs. Return whether it finished."""
        size = f"{_SETTINGS.height}x{_SETTINGS.width}"
        options = ["--crop", "none", "--frames", str(_SETTINGS.frames), "--size", size, "--prune", "--master", _MASTER]
        with self._log_path.open("w") as log:
            driver = psutil.Popen(
                [*LIPREADING, "extract", self._corpus.manifest, str(self._output), *options], stderr=log, stdout=log
            )
        descendants: list[psutil.Process] = []
        # Some jobs are killed before their first commit, so that kills also hit crash recovery.
        if not self._committed or self._rng.random() < 0.8:
            self._wait_for_commit(driver)
        while pending_targets and self._wait_for_kill_time(driver):
            descendants = driver.children(recursive=True)
            processes = self._select_processes(pending_targets[-1], driver, descendants)
            if processes:
                self.event_counts[pending_targets.pop()] += 1
            _kill_processes(processes)
            if driver in processes:
                break
        exit_status = driver.wait()
        if exit_status > 0:  # Spark aborts a job whose task fails too often, and the user then reruns the command.
            log_text = self._log_path.read_text()
            assert descendants and _RETRIES_EXHAUSTED.search(log_text), log_text
            self.event_counts["jobs aborted by Spark"] += 1
        _, running_processes = psutil.wait_procs(descendants, timeout=10)
        _kill_processes(running_processes)
        return bool(exit_status == 0)

    def _select_processes(
        self, target: str, driver: psutil.Process, descendants: list[psutil.Process]
    ) -> list[psutil.Process]:
        """Return the processes to kill for `target`. The list is empty if no such process is running."""
        if target == "driver":
            return [driver]
        if target == "machine":
            return [driver, *descendants]
        candidates = []
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                if _COMMAND_SUBSTRING_BY_TARGET[target] in " ".join(process.cmdline()):
                    candidates.append(process)
        return self._rng.sample(candidates, min(len(candidates), 1))

    def _wait_for_kill_time(self, driver: psutil.Popen) -> bool:
        """Wait until the next kill is due, and return whether `driver` is still running."""
        if self._rng.random() < 0.5:
            time.sleep(self._rng.uniform(0, _MAX_KILL_DELAY_SECONDS))
        else:  # A commit is so short that a uniformly random time would rarely hit one.
            self._wait_for_commit(driver)
            time.sleep(self._rng.uniform(0, 0.002 if self._output.is_local else 0.15))
        return driver.poll() is None

    def _wait_for_commit(self, driver: psutil.Popen) -> None:
        log_directory = self._output / LOG_DIRECTORY
        commit_count = sum(name[0].isdigit() for name in log_directory.list_names_after(""))
        next_commit_file = log_directory / f"{commit_count:08d}.json"
        while driver.poll() is None and not next_commit_file.exists():
            time.sleep(0.001)

    def _verify_interrupted_job(self) -> None:
        dataset = Dataset.open(self._output)
        corpus = self._corpus
        committed = _index_rows(_iter_committed_rows(dataset))
        visible = _index_rows(_iter_visible_rows(self._output))
        assert dataset.verify() == ([], ([], []))
        self.event_counts["kills during a commit"] += int(visible != committed)
        for key, value in [*committed.items(), *visible.items()]:
            assert value in (corpus.expected.get(key), corpus.previously_expected.get(key)), f"{key} is incorrect"
        for key, value in self._committed.items():
            if key in corpus.expected:
                assert committed.get(key) in (value, corpus.expected[key]), f"{key} is lost"
        self._committed = committed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="The number of kills for each kind of storage.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="disk,s3", help="The kinds of storage to test, separated by commas.")
    arguments = parser.parse_args()
    with run_delayed_store(0.02) as env:
        os.environ.update(env, SPARK_LOCAL_IP="127.0.0.1", JAVA_TOOL_OPTIONS=_FAST_STARTUP_JAVA_OPTIONS)
        for storage in arguments.only.split(","):
            with tempfile.TemporaryDirectory() as temp_directory:
                output = Location({"disk": f"{temp_directory}/dataset", "s3": f"s3://{BUCKET}/dataset"}[storage])
                trial = FaultInjectionTrial(Path(temp_directory), output, arguments.seed)
                trial.run(arguments.kills)
                event_counts = dict(sorted(trial.event_counts.items()))
                print(f"{storage}: no clip was lost, duplicated or incorrect. {event_counts}", flush=True)


if __name__ == "__main__":
    main()
