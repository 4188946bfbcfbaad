"""Measures the CPU time to locate and extract a word, relative to decoding only and to MediaPipe FaceMesh.

Without VIDEOS, it renders 8 s of each scene from the talks, on a textured background with sensor noise. It also
compares extracting the six words of a sentence together and separately.

    python -m benchmarks.decoding_cost DATA [VIDEOS...] [--repeats 3] [--keep DIRECTORY]
"""

import argparse
import contextlib
import csv
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.measurement import measure_mediapipe_cpu_ms
from lipreading.api import CubeSettings, Rejected, read_cube
from lipreading.cli.output import print_table
from lipreading.config import FACE_MODELS, FPS
from lipreading.features.extractor import extract_cubes
from lipreading.vision.landmarks.download import find_landmark_model

_WORD_COUNT = 120


@dataclass(frozen=True)
class Scene:
    size: tuple[int, int]  # Width and height.
    faces: tuple[tuple[float, float], ...]  # The x position and the height of each, as fractions of the frame.
    camera_shake: float = 0.0  # The amplitude, as a fraction of the frame height.


SCENES = {
    "360p": Scene((640, 360), ((0.5, 0.9),)),
    "360p, hand-held": Scene((640, 360), ((0.5, 0.8),), 0.1),
    "720p": Scene((1280, 720), ((0.4, 0.8),)),
    "720p upright, hand-held": Scene((720, 1280), ((0.5, 0.5),), 0.05),
    "1080p": Scene((1920, 1080), ((0.6, 0.9),)),
    "1080p, small face": Scene((1920, 1080), ((0.3, 0.2),), 0.02),
    "720p, three faces": Scene((1280, 720), ((0.2, 0.45), (0.5, 0.5), (0.8, 0.45)), 0.01),
    "720p, no face": Scene((1280, 720), (), 0.1),
}


def render_video(scene: Scene, talks: list[Path], path: Path) -> None:
    """Render `scene` to `path` with the faces of `talks`. The first face speaks, and the others are still frames."""
    width, height = scene.size
    rng = np.random.default_rng(0)
    octaves = [rng.normal(0, 22, (side, side, 3)).astype(np.float32) for side in (4, 16, 64, 200)]
    background = cv2.convertScaleAbs(120 + np.sum([cv2.resize(octave, scene.size) for octave in octaves], axis=0))
    noise = rng.integers(0, 7, (height + 64, width + 64, 3), np.uint8)
    with av.open(str(path), "w") as output:
        stream = output.add_stream("libx264", FPS, options={"preset": "fast", "crf": "23"}, width=width, height=height)
        for frame_index in range(8 * FPS):
            frame = background.copy()
            for face_index, (x_fraction, height_fraction) in enumerate(scene.faces):
                face = _read_rgb_frames(talks[face_index])[frame_index if face_index == 0 else 0]
                side = round(height_fraction * height)
                left = round(x_fraction * width - side / 2)
                top = (height - side) // 2
                frame[top : top + side, left : left + side] = cv2.resize(face, (side, side))
            x, y, roll = scene.camera_shake * np.sin(frame_index / FPS * np.array([3.1, 2.3, 1.7]))
            matrix: np.ndarray = cv2.getRotationMatrix2D((width / 2, height / 2), 60 * roll, 1)
            matrix[:, 2] += (height * x, height * y / 2)
            frame = cv2.warpAffine(frame, matrix, scene.size, borderMode=cv2.BORDER_REFLECT)
            top, left = rng.integers(64, size=2).tolist()
            noisy_frame = cv2.add(frame, noise[top : top + height, left : left + width])
            output.mux(stream.encode(av.VideoFrame.from_ndarray(noisy_frame, "rgb24")))  # type: ignore[arg-type]
        output.mux(stream.encode())


@cache
def _read_rgb_frames(video: Path) -> list[np.ndarray]:
    with av.open(str(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def decode_video(video: Path) -> None:
    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass


def extract_untimed_word(video: Path, face_model: str) -> None:
    with contextlib.suppress(Rejected):
        read_cube(video, settings=CubeSettings(faces=face_model))


def extract_timed_words(data_directory: Path, group_by_video: bool) -> None:
    """Extract the first GRID words. Without `group_by_video`, the video is reopened for each word."""
    with (data_directory / "grid" / "words.csv").open() as manifest:
        rows = list(itertools.islice(csv.DictReader(manifest), _WORD_COUNT))
    groups = [[row] for row in rows]
    if group_by_video:
        groups = [list(group) for _, group in itertools.groupby(rows, lambda row: row["path"])]
    for group in groups:
        spans = [(float(row["start"]), float(row["end"])) for row in group]
        with (data_directory / "grid" / group[0]["path"]).open("rb") as file:
            list(extract_cubes(file, spans, CubeSettings(), find_landmark_model()))


def measure_cpu_ms(tasks: list[Callable[[], None]], repeat_count: int) -> list[float]:
    """Return the median CPU time of each of `tasks`. Their runs are interleaved, so machine load affects all alike."""
    durations_ms: list[list[float]] = [[] for _ in tasks]
    for _ in range(repeat_count):
        for task, task_durations_ms in zip(tasks, durations_ms, strict=True):
            start_time = time.process_time()
            task()
            task_durations_ms.append(1000 * (time.process_time() - start_time))
    return list(map(statistics.median, durations_ms))


def print_comparison(videos: list[Path], warmup_video: Path, repeat_count: int) -> None:
    for face_model in FACE_MODELS:
        extract_untimed_word(warmup_video, face_model)
    cpu_ms_by_video = {}
    for video in videos:
        extraction_tasks = [partial(extract_untimed_word, video, face_model) for face_model in FACE_MODELS]
        cpu_ms = measure_cpu_ms([partial(decode_video, video), *extraction_tasks], repeat_count)
        cpu_ms_by_video[video.stem] = [*cpu_ms, measure_mediapipe_cpu_ms("--whole", warmup_video, video)]
    cpu_ms_by_video["all"] = np.sum(list(cpu_ms_by_video.values()), axis=0).tolist()
    rows = [
        [name, f"{decoding_ms:,.0f}", *(f"{method_ms / decoding_ms:.1f}×" for method_ms in methods_ms)]
        for name, (decoding_ms, *methods_ms) in cpu_ms_by_video.items()
    ]
    print_table(["video", "CPU ms to decode", *(f"--faces {name}" for name in FACE_MODELS), "FaceMesh"], rows)


def render_missing_videos(talks: list[Path], output_directory: Path) -> list[Path]:
    """Return the path of each scene's video in `output_directory`, after rendering those that do not exist."""
    paths = [output_directory / f"{name}.mp4" for name in SCENES]
    for path, scene in zip(paths, SCENES.values(), strict=True):
        if not path.exists():
            render_video(scene, talks, path)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("videos", type=Path, nargs="*")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a directory that caches the rendered videos")
    options = parser.parse_args()
    talks = sorted((options.data / "talks").glob("*.mp4"))
    with tempfile.TemporaryDirectory() as temp_directory:
        videos = options.videos or render_missing_videos(talks, Path(options.keep or temp_directory))
        print_comparison(videos, options.data / "grid" / "s1" / "bbaf2n.mp4", options.repeats)
    grouped_ms, separate_ms = measure_cpu_ms(
        [partial(extract_timed_words, options.data, group_by_video) for group_by_video in (True, False)],
        options.repeats,
    )
    print(
        f"Extracting six words per video costs {grouped_ms / separate_ms:.2f} times as much per word as extracting "
        f"them separately, which takes {separate_ms / _WORD_COUNT:.1f} CPU ms per word."
    )


if __name__ == "__main__":
    main()
