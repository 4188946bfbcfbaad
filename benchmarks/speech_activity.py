"""Measures how often the window that is located without timestamps contains the word's midpoint.

The first and last words of a GRID sentence are adjacent to silence. Each is inserted at a random offset into 6 s of
its speaker's idle face, which is that silence looped forward and backward. The word keeps its real transition to
silence, and its other end cross-fades to the idle face over three frames.

For `--repetitions`, ten instances of one word are taken from ten sentences, and each cross-fades from and to its own
idle face. They are joined by hard cuts, with pauses of 0.6 to 1.4 s. An instance is detected if a window contains its
midpoint.

    python -m benchmarks.speech_activity DATA [--split test] [--sentences 100]
"""

import argparse
import csv
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from lipreading.api import CubeSettings, Rejected, cube_from_frames
from lipreading.config import FPS
from lipreading.features.word import WordExtractor
from lipreading.media.array_source import ArraySource
from lipreading.media.video_reader import VideoReader
from lipreading.vision.landmarks.download import find_landmark_model

_VIDEO_FRAME_COUNT = 6 * FPS
_FADE_FRAME_COUNT = 3
_IDLE_FRAME_COUNT = 6
_MAX_ERROR_FRAMES = 5.5  # Half of a window.

type ManifestRow = dict[str, str]


def build_single_word_video(
    frames: np.ndarray, start: float, end: float, is_first_word: bool, rng: np.random.Generator
) -> tuple[list[np.ndarray], float]:
    """Return a video of only the word from `start` to `end` seconds in `frames`, and its midpoint in frames."""
    midpoint = (start + end) / 2 * FPS
    if not is_first_word:  # In reverse, the last word is the first. The result is reversed again below.
        frames = frames[::-1]
        midpoint = len(frames) - midpoint
        end = len(frames) / FPS - start
    idle_frames = list(frames[:_IDLE_FRAME_COUNT])
    idle_loop = [*idle_frames, *idle_frames[-2:0:-1]]
    word_frames = list(frames[: math.ceil(end * FPS)])
    fade_frames = blend_frames(word_frames[-1], idle_frames[0])
    offset = int(rng.integers(_VIDEO_FRAME_COUNT - len(word_frames) - len(fade_frames)))
    leading_frames = [idle_loop[(index - offset) % len(idle_loop)] for index in range(offset)]
    unbounded_video = itertools.chain(leading_frames, word_frames, fade_frames, itertools.cycle(idle_loop))
    video = list(itertools.islice(unbounded_video, _VIDEO_FRAME_COUNT))
    if is_first_word:
        return video, offset + midpoint
    return video[::-1], len(video) - offset - midpoint


def build_repetition_video(
    data_directory: Path, rows: list[ManifestRow], rng: np.random.Generator
) -> tuple[list[np.ndarray], list[float]]:
    """Return a video of the words in `rows`, and the midpoint of each in frames."""
    video: list[np.ndarray] = []
    midpoints = []
    for row in rows:
        frames = _read_gray_frames(data_directory, row)
        start = float(row["start"]) * FPS
        end = float(row["end"]) * FPS
        idle_loop = build_idle_loop(frames)
        leading_frames = [idle_loop[index % len(idle_loop)] for index in range(rng.integers(7, 19))]
        trailing_frames = [idle_loop[index % len(idle_loop)] for index in range(rng.integers(7, 19))]
        word_frames = list(frames[int(start) : math.ceil(end)])
        video += [*leading_frames, *blend_frames(leading_frames[-1], word_frames[0])]
        midpoints.append(len(video) + (start + end) / 2 - int(start))
        video += [*word_frames, *blend_frames(word_frames[-1], trailing_frames[0]), *trailing_frames]
    return video, midpoints


def build_idle_loop(frames: np.ndarray) -> np.ndarray:
    """Return the four consecutive `frames` with the least motion, forward and then backward.

    The first frames are not used, because many speakers start to open their lips immediately.
    """
    has_changed = np.abs(np.diff(frames[:, ::2, ::2].astype(np.int16), axis=0)) > 6
    changed_pixel_counts = has_changed.reshape(len(has_changed), -1).sum(axis=1)
    start_index = int(np.convolve(changed_pixel_counts, np.ones(3), "valid").argmin())
    idle_loop: np.ndarray = frames[start_index + np.array([0, 1, 2, 3, 2, 1])]
    return idle_loop


def blend_frames(source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
    """Return the intermediate frames of a cross-fade from `source` to `target`."""
    weights = [step / _FADE_FRAME_COUNT for step in range(1, _FADE_FRAME_COUNT)]
    return [cv2.addWeighted(source, 1 - weight, target, weight, 0) for weight in weights]


def _read_manifest(data_directory: Path, split: str, manifest_name: str = "words.csv") -> list[ManifestRow]:
    with (data_directory / "grid" / manifest_name).open() as file:
        return [row for row in csv.DictReader(file) if row["split"] == split]


def _read_gray_frames(data_directory: Path, row: ManifestRow) -> np.ndarray:
    with (data_directory / "grid" / row["path"]).open("rb") as file, VideoReader(file) as reader:
        return np.stack([frame.gray for frame in reader.read_frames(0, 3 * FPS)])


def perturb_frames(frames: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Return `frames` with camera shake, camera roll and sensor noise."""
    height, width = frames[0].shape
    phases = rng.uniform(0, 2 * np.pi, 3)
    perturbed_frames = []
    for index, frame in enumerate(frames):
        x, y, roll = np.sin(index / FPS * np.array([3.1, 2.3, 1.7]) + phases)
        matrix: np.ndarray = cv2.getRotationMatrix2D((width / 2, height / 2), 6 * roll, 1)
        matrix[:, 2] += (20 * x, 10 * y)
        warped = cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        noisy = warped + 6 * rng.standard_normal(warped.shape, np.float32)
        perturbed_frames.append(np.clip(noisy, 0, 255).astype(np.uint8))
    return perturbed_frames


def iter_localization_errors(data_directory: Path, split: str, sentence_count: int, perturb: bool) -> Iterator[float]:
    """Yield the offset in frames of each located window from the word's midpoint, or infinity for a rejection."""
    rng = np.random.default_rng(0)
    sentences = itertools.groupby(_read_manifest(data_directory, split), lambda row: row["path"])
    for _, sentence in itertools.islice(sentences, sentence_count):
        rows = list(sentence)
        frames = _read_gray_frames(data_directory, rows[0])
        for row, is_first_word in ((rows[0], True), (rows[-1], False)):
            video, midpoint = build_single_word_video(
                frames, float(row["start"]), float(row["end"]), is_first_word, rng
            )
            if perturb:
                video = perturb_frames(video, rng)
            try:
                yield cube_from_frames(video, FPS).time * FPS + 0.5 - midpoint
            except Rejected:
                yield math.inf


def iter_repetition_videos(
    data_directory: Path, split: str, manifest_name: str, perturb: bool
) -> Iterator[tuple[list[np.ndarray], list[float]]]:
    """Yield a video and its word midpoints for each speaker and word with at least five instances."""
    rng = np.random.default_rng(0)
    rows_by_speaker_and_word = defaultdict[tuple[str, str], list[ManifestRow]](list)
    for row in _read_manifest(data_directory, split, manifest_name):
        rows_by_speaker_and_word[row["speaker"], row["label"]].append(row)
    for rows in rows_by_speaker_and_word.values():
        if len(rows) >= 5:
            video, midpoints = build_repetition_video(data_directory, rows[:10], rng)
            if perturb:
                video = perturb_frames(video, rng)
            yield video, midpoints


def count_detections(video: list[np.ndarray], midpoints: list[float]) -> tuple[int, int, int]:
    """Return the counts of repetitions, of true positives and of false positives in `video`."""
    extractor = WordExtractor(ArraySource(video, FPS), CubeSettings(), find_landmark_model())
    detected_centers = np.array(extractor.find_repetitions()) + 0.5
    true_positive_count = sum(
        bool(np.abs(detected_centers - midpoint).min() <= _MAX_ERROR_FRAMES) for midpoint in midpoints
    )
    return len(midpoints), true_positive_count, len(detected_centers) - true_positive_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--sentences", type=int, default=1000)
    options = parser.parse_args()
    for condition, perturb in (("unperturbed", False), ("camera shake and noise", True)):
        errors = np.abs(list(iter_localization_errors(options.data, options.split, options.sentences, perturb)))
        print(
            f"{condition}: {(errors <= _MAX_ERROR_FRAMES).mean():.1%} of {len(errors)} windows contain the midpoint; "
            f"median error {np.median(errors):.1f} frames"
        )
        for manifest_name in ("words.csv", "speakers.csv"):
            videos = iter_repetition_videos(options.data, options.split, manifest_name, perturb)
            counts = list(itertools.starmap(count_detections, videos))
            repetition_count, true_positive_count, false_positive_count = np.sum(counts, axis=0)
            print(
                f"  repetitions in {manifest_name}: {true_positive_count / repetition_count:.1%} of {repetition_count} "
                f"detected, with {false_positive_count / repetition_count:.1%} false positives"
            )


if __name__ == "__main__":
    main()
