"""Measures the CPU time and memory of inference with an export, and its acceptance rate on unseen speakers.

python -m benchmarks.export_inference EXPORT DATA [--repeats 5]
"""

import argparse
import contextlib
import time
from pathlib import Path

import numpy as np

from benchmarks.measurement import LIPREADING, MetricRecorder, measure_command
from lipreading.api import Cube, CubeSettings, Rejected, read_cube
from lipreading.inference.backends.registry import open_model
from lipreading.inference.classification import Classifier
from lipreading.inference.inputs import CUBE

_WINDOW_TIMES = np.arange(1, 40) / 5  # In seconds. Each talk lasts 8 s.
_MEMORY_VIDEO_COUNT = 20  # Keeps `predict` running long enough to sample its memory with everything loaded.


def extract_windows(talks_directory: Path, settings: CubeSettings) -> list[Cube]:
    cubes = []
    for talk in sorted(talks_directory.glob("*.mp4")):
        for window_time in _WINDOW_TIMES.tolist():
            with contextlib.suppress(Rejected):
                cubes.append(read_cube(talk, window_time, settings))
    return cubes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    recorder = MetricRecorder()
    classifier = Classifier(open_model(arguments.export, threads=1))
    cubes = extract_windows(arguments.data / "talks", classifier.metadata.cube)
    for _ in range(arguments.repeats):
        start_time = time.process_time()
        batches = [classifier.classify({CUBE: cube.pixels[None]}, np.array([cube.lip_movement])) for cube in cubes]
        cpu_seconds = time.process_time() - start_time
        accepted_count = sum(batch.abstention_reasons[0] is None for batch in batches)
        recorder.record(cpu_ms=1000 * cpu_seconds / len(cubes), accepted_percent=100 * accepted_count / len(cubes))
    videos = [arguments.data / "awkward" / "reference.mpg"] * _MEMORY_VIDEO_COUNT
    measurement = measure_command(*LIPREADING, "predict", arguments.export, *videos, watch_memory=True)
    recorder.record(peak_megabytes=sum(measurement.peak_megabytes.values()))
    recorder.report(
        [
            ("peak MB of predict, including the decoder process", "peak_megabytes", None),
            ("CPU ms per cube, including abstention", "cpu_ms", None),
            (f"% accepted, of {len(cubes)} talk windows", "accepted_percent", None),
        ]
    )


if __name__ == "__main__":
    main()
