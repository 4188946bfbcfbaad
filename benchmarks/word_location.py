"""Measures how often the cube of a short clip without timestamps is more than three frames off its word.

Clips of continuous speech come from DATA/lrw-layout, and from the test split of a MANIFEST whose words are centered.
A single word is cut from a GRID sentence with its audio, and placed at a random offset in 1 to 2 s of the idle face.
The first and last words of a sentence keep 6 frames of their real transition to silence.

    python -m benchmarks.word_location DATA [--manifest MANIFEST] [--clips 150]
"""

import argparse
import csv
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.speech_activity import blend_frames, build_idle_loop
from lipreading.config import FPS, CubeSettings
from lipreading.errors import Rejected
from lipreading.features.word_location import is_continuous_speech, measure_truncated_speech
from lipreading.media.array_source import ArraySource
from lipreading.media.video_reader import VideoReader
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import get_landmarker
from lipreading.vision.speech_activity import find_strongest_word, scan_lip_motion

_MAX_ERROR_FRAMES = 3
_TRANSITION_FRAMES = 6
_FADE_FRAMES = 2
_MIN_REST_FRAMES = 2


class Sample(NamedTuple):
    frames: np.ndarray
    loudness: np.ndarray
    center_index: int


def read_video(path: Path) -> Sample:
    with path.open("rb") as file, VideoReader(file) as reader:
        frames = np.stack([frame.gray for frame in reader.iter_frames()])
        loudness = np.abs(reader.read_audio(0, len(frames)), dtype=np.float32).mean(axis=1)
    return Sample(frames, loudness, len(frames) // 2)


def read_test_rows(manifest: Path) -> list[dict[str, str]]:
    with manifest.open() as file:
        return [row for row in csv.DictReader(file) if row["split"] == "test"]


def iter_single_words(manifest: Path) -> Iterator[Sample]:
    rng = np.random.default_rng(0)
    for path, group in itertools.groupby(read_test_rows(manifest), lambda row: row["path"]):
        rows = list(group)
        frames, loudness, _ = read_video(manifest.parent / path)
        idle_loop = build_idle_loop(frames)
        for row in (rows[0], rows[len(rows) // 2], rows[-1]):
            start = float(row["start"]) * FPS
            end = float(row["end"]) * FPS
            first = max(int(start) - _TRANSITION_FRAMES * (row is rows[0]), 0)
            word = slice(first, math.ceil(end) + _TRANSITION_FRAMES * (row is rows[-1]))
            word_frames = frames[word]
            frame_count = int(rng.integers(FPS, 2 * FPS + 1))
            rest_count = max(frame_count - len(word_frames) - 2 * _FADE_FRAMES, 2 * _MIN_REST_FRAMES)
            leading_count = rng.integers(_MIN_REST_FRAMES, rest_count - _MIN_REST_FRAMES + 1)
            leading, trailing = np.split(idle_loop[np.arange(rest_count) % len(idle_loop)], [leading_count])
            fade_in = blend_frames(leading[-1], word_frames[0])
            fade_out = blend_frames(word_frames[-1], trailing[0])
            video = np.array([*leading, *fade_in, *word_frames, *fade_out, *trailing])
            offset = leading_count + _FADE_FRAMES
            audio = rng.choice(np.sort(loudness)[3:15], len(video))  # The noise of the sentence's pauses.
            audio[offset : offset + len(word_frames)] = loudness[word]
            yield Sample(video, audio, int(offset + (start + end) / 2 - first))


def report(name: str, samples: Iterable[Sample]) -> None:
    settings = CubeSettings()
    landmarker = get_landmarker(settings, find_landmark_model())
    centers = []
    warning_count = 0
    for frames, loudness, center_index in samples:
        try:
            speeds = scan_lip_motion(ArraySource(frames, FPS), landmarker).speeds
        except Rejected:
            continue
        strongest = find_strongest_word(speeds)
        decisions = [is_continuous_speech(speeds, loudness.copy), is_continuous_speech(speeds, lambda: None)]
        located = [len(speeds) // 2 if is_continuous else strongest for is_continuous in decisions]
        warning_count += bool(measure_truncated_speech(speeds, located[0], settings.frames, decisions[0]))
        centers.append([center_index, strongest, *located])
    table = np.array(centers)
    before, with_audio, silent = (np.abs(table[:, 1:] - table[:, :1]) > _MAX_ERROR_FRAMES).mean(axis=0)
    moved_with_audio, moved_silent = (table[:, 2:] != table[:, 1:2]).mean(axis=0)
    print(
        f"{name}, {len(table)} clips: {before:.1%} off at the strongest motion; {with_audio:.1%} with audio "
        f"({moved_with_audio:.1%} moved); {silent:.1%} silent ({moved_silent:.1%} moved); {warning_count} too long"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--clips", type=int, default=150)
    options = parser.parse_args()
    if options.manifest:
        rows = read_test_rows(options.manifest)
        sampled_rows = rows[:: max(len(rows) // options.clips, 1)][: options.clips]
        report("manifest", (read_video(options.manifest.parent / row["path"]) for row in sampled_rows))
    paths = sorted(path for split in ("val", "test") for path in options.data.glob(f"lrw-layout/*/{split}/*.mp4"))
    report("lrw-layout", map(read_video, paths[: options.clips]))
    report("single words", itertools.islice(iter_single_words(options.data / "grid" / "words.csv"), options.clips))


if __name__ == "__main__":
    main()
