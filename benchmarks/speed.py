"""Times extraction against its baselines, and prints the medians and their ratios. The machine must be idle.

python -m benchmarks.speed LRW_DIRECTORY [--clips 5000] [--repeats 3] [--only extraction,memory]
"""

import argparse
import itertools
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.measurement import (
    LIPREADING,
    SINGLE_THREAD_ENVIRONMENT,
    MetricRecorder,
    measure_command,
    measure_mediapipe_cpu_ms,
)

_STARTUP_CLIP_COUNT = 16
# Each row has a title, the name of the metric, and the name of its baseline.
_REPORT_ROWS: list[tuple[str, str, str | None]] = [
    ("CPU ms per clip: extract / published recipe", "extract_cpu", "published_cpu"),
    ("CPU ms per clip: extract / MediaPipe FaceMesh", "extract_cpu", "mediapipe_cpu"),
    ("CPU ms per clip: extract / decoding only", "extract_cpu", "decoding_cpu"),
    ("clips per second: Spark on 2 cores / one sequential loop", "spark_rate", "plain_rate"),
    ("clips per second: Spark on 2 cores / two concurrent loops (upper bound)", "spark_rate", "two_loops_rate"),
    ("peak executor MB: all clips / a tenth of the clips", "executor_mb", "executor_mb_tenth"),
]


def copy_corpus(source: Path, destination: Path, clip_count: int) -> list[Path]:
    """Copy `clip_count` clips from `source` to `destination`, cycling as needed, and return their paths.

    They are real copies with unique names, so that they do not share the page cache.
    """
    originals = sorted(source.glob("*/*/*.mp4"), key=lambda path: (path.stem[-5:], path))
    copies = []
    for index, original in zip(range(clip_count), itertools.cycle(originals)):
        word, split = original.parts[-3:-1]
        copy = destination / word / split / f"{word}_{index:05}.mp4"
        copy.parent.mkdir(parents=True, exist_ok=True)
        for suffix in (".mp4", ".txt"):
            shutil.copyfile(original.with_suffix(suffix), copy.with_suffix(suffix))
        copies.append(copy)
    return copies


def run_loop(name: str, clips: list[Path]) -> dict[str, Any]:
    """Run the loop `name` of `benchmarks.loops` over `clips` in a subprocess, and return its metrics."""
    measurement = measure_command(sys.executable, "-m", "benchmarks.loops", name, *clips, env=SINGLE_THREAD_ENVIRONMENT)
    return dict(json.loads(measurement.stdout))


class ExtractionBenchmark(MetricRecorder):
    def __init__(self, source: Path, work_directory: Path, clip_count: int) -> None:
        super().__init__()
        self._work_directory = work_directory
        self._clips = copy_corpus(source, work_directory / "all", clip_count)
        copy_corpus(source, work_directory / "tenth", clip_count // 10)
        copy_corpus(source, work_directory / "startup", _STARTUP_CLIP_COUNT)

    def measure_speed(self) -> None:
        startup_run = measure_command(*self._prepare_extract_command("startup"))
        full_run = measure_command(*self._prepare_extract_command("all"), "--json")
        clip_count = json.loads(full_run.stdout)["extracted"] - _STARTUP_CLIP_COUNT
        self.record(
            extract_cpu=1000 * (full_run.cpu_seconds - startup_run.cpu_seconds) / clip_count,
            spark_rate=clip_count / (full_run.wall_seconds - startup_run.wall_seconds),
        )
        with ThreadPoolExecutor(2) as pool:
            concurrent_rates = pool.map(lambda start: run_loop("plain", self._clips[start:1200:2])["rate"], (0, 1))
        self.record(
            two_loops_rate=sum(concurrent_rates),
            plain_rate=run_loop("plain", self._clips[:800])["rate"],
            published_cpu=run_loop("published", self._clips[:40])["cpu_ms"],
            mediapipe_cpu=measure_mediapipe_cpu_ms(*self._clips[:150]),
            decoding_cpu=run_loop("decoding", self._clips[:500])["cpu_ms"],
        )

    def measure_memory(self) -> None:
        full_run = measure_command(*self._prepare_extract_command("all"), watch_memory=True)
        tenth_run = measure_command(*self._prepare_extract_command("tenth"), watch_memory=True)
        self.record(
            executor_mb=full_run.peak_megabytes["executor"], executor_mb_tenth=tenth_run.peak_megabytes["executor"]
        )

    def _prepare_extract_command(self, corpus_name: str) -> list[object]:
        """Remove the dataset of `corpus_name`, and return the command that extracts it."""
        dataset = self._work_directory / f"{corpus_name}-cubes"
        shutil.rmtree(dataset, ignore_errors=True)
        return [*LIPREADING, "extract", self._work_directory / corpus_name, dataset, "--master", "local[2,4]"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--clips", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="extraction,memory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        benchmark = ExtractionBenchmark(options.source, Path(temp_directory), options.clips)
        cases = {"extraction": benchmark.measure_speed, "memory": benchmark.measure_memory}
        for _ in range(options.repeats):
            for name in options.only.split(","):
                cases[name]()
        benchmark.report(_REPORT_ROWS)


if __name__ == "__main__":
    main()
