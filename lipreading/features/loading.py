"""The public functions that extract one cube from a video or from frames in memory."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np

from lipreading.config import MAX_IMAGE_SEQUENCE_FPS, MIN_IMAGE_SEQUENCE_FPS, CubeSettings, Modality
from lipreading.corpus.layouts.registry import get_image_sequence_fps, is_word_centered
from lipreading.errors import InvalidArgumentError, Rejected
from lipreading.features.base import TimeSpan
from lipreading.features.cube import Cube
from lipreading.features.extractor import create_cube_extractor, extract_cubes
from lipreading.media.array_source import ArraySource
from lipreading.media.frame_source import compute_center_index
from lipreading.media.open import VideoInput, open_video_input
from lipreading.storage.location import Location, PathLike
from lipreading.vision.landmarks.download import resolve_landmark_model

_DEFAULT_SETTINGS = CubeSettings()


def read_cube(
    video: PathLike,
    at: float | None = None,
    settings: CubeSettings = _DEFAULT_SETTINGS,
    landmarks: PathLike | None = None,
    fps: float | None = None,
    modality: str = "video",
) -> Cube:
    """Return the cube of the word centered `at` seconds into `video`. With None, lip motion locates the word.

    `video` is a video file, or a directory of numbered images that were captured at `fps`. `landmarks` overrides the
    path of the landmark model. `modality` is that of the model: if it reads audio, so does the cube, whose frames are
    black without a face. Raises `Rejected`, with the `reason` that `extract` would record.
    """
    model_path = resolve_landmark_model(settings, landmarks)
    with open_video(video, fps) as video_input:
        is_centered = is_word_centered(Location.parse(video).path)
        [result] = extract_cubes(
            video_input,
            [_create_span(at)],
            settings,
            model_path,
            is_word_centered=is_centered,
            modality=Modality(modality),
        )
    if isinstance(result, Rejected):
        raise result
    return result


def cube_from_frames(
    frames: Sequence[np.ndarray] | np.ndarray,
    fps: float,
    at: float | None = None,
    settings: CubeSettings = _DEFAULT_SETTINGS,
    landmarks: PathLike | None = None,
    modality: str = "video",
    audio: np.ndarray | None = None,
) -> Cube:
    """Return a cube from uncropped uint8 grayscale or RGB `frames` that were captured at `fps`.

    `audio` is their mono int16 waveform at 16 kHz. The other parameters and the errors are those of `read_cube`.
    """
    span = _create_span(at)
    center_index = compute_center_index(*span) if span else None
    source = ArraySource(frames, fps, audio)
    extractor = create_cube_extractor(
        source, settings, resolve_landmark_model(settings, landmarks), modality=Modality(modality)
    )
    return extractor.extract_cube_at(center_index)


def open_video(video: PathLike, fps: float | None) -> AbstractContextManager[VideoInput]:
    """Open `video` as a file, or else as an image sequence at `fps`. With None, its corpus layout sets the rate."""
    location = Location.parse(video)
    requested_fps = None if fps is None else _parse_fps(fps)
    return open_video_input(location, get_image_sequence_fps(location.path, requested_fps))


def _parse_fps(value: object) -> float:
    try:
        fps = float(str(value))  # The conversion to a string makes a bool invalid.
    except ValueError:
        fps = math.nan
    if not MIN_IMAGE_SEQUENCE_FPS <= fps <= MAX_IMAGE_SEQUENCE_FPS:
        raise InvalidArgumentError(
            f"Invalid value for fps: expected a number from {MIN_IMAGE_SEQUENCE_FPS} to {MAX_IMAGE_SEQUENCE_FPS}, "
            f"got {value!r}."
        )
    return fps


def _create_span(at: float | None) -> TimeSpan | None:
    """Return the zero-length span for the time `at`, or None for None."""
    if at is None:
        return None
    if not np.isfinite(at):
        raise InvalidArgumentError(f"at must be a finite time in seconds, got {at}.")
    return at, at
