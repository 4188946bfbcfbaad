"""The `FrameSource` interface, and frame index arithmetic.

Every source is resampled to `FPS`, so frame index n is the frame displayed n / FPS seconds after the first one.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from lipreading.config import FPS, MAX_VIDEO_SECONDS
from lipreading.errors import Rejected, RejectReason
from lipreading.media.frame import Frame

MAX_FRAME_SIDE = 8192  # In pixels.


@dataclass(frozen=True)
class FrameWindow:
    """Consecutive frames from `start_index`. Indices outside the source repeat its first or last frame."""

    start_index: int
    frames: list[Frame]


class FrameSource(ABC):
    """Random access to frames by index."""

    @property
    @abstractmethod
    def declared_seconds(self) -> float:
        """The duration in the header, or 0 if there is none. It may be incorrect."""

    @abstractmethod
    def read_frames(self, start_index: int, frame_count: int) -> list[Frame]:
        """Return `frame_count` frames from `start_index`. Indices outside the source are clamped."""

    @abstractmethod
    def is_past_end(self, frame_index: int) -> bool:
        """Return whether the source ends before `frame_index`, which the last `read_frames` must have covered."""

    @property
    def truncated_at_seconds(self) -> float | None:
        """The end time of a truncated source, once it has been read to the end, and otherwise None."""
        return None

    @property
    def has_audio(self) -> bool:
        return False

    def require_audio(self) -> None:
        """Raise `Rejected` unless the source has an audio stream."""
        if not self.has_audio:
            raise Rejected(RejectReason.NO_AUDIO, "the video has no audio stream")

    def read_audio(self, start_index: int, frame_count: int, offset_seconds: float = 0.0, track: int = 0) -> np.ndarray:
        """Return the mono int16 samples of `frame_count` frames from `start_index`, with one row for each frame.

        The audio of `track` lags the video by `offset_seconds`. Samples outside the audio are 0. Raise `Rejected` if
        the track is missing or corrupt.
        """
        self.require_audio()
        raise NotImplementedError

    def compute_loudness(self, window: FrameWindow, offset_seconds: float = 0.0, track: int = 0) -> np.ndarray | None:
        """Return the mean absolute amplitude per frame of `window`, or None if the audio is missing or corrupt."""
        return None

    def validate_window(self, window: FrameWindow, center_index: int) -> None:
        """Raise `Rejected` if `window` cannot be used for a word at `center_index`."""
        if self.is_past_end(center_index):
            raise Rejected(RejectReason.OUT_OF_RANGE, f"the video ends before the word at {center_index / FPS:.2f} s")

    def read_window(self, center_index: int, frame_count: int) -> FrameWindow:
        """Return the `frame_count` frames around `center_index`, or raise `Rejected`."""
        validate_frame_index(center_index)
        start_index = get_window_start(center_index, frame_count)
        window = FrameWindow(start_index, self.read_frames(start_index, frame_count))
        self.validate_window(window, center_index)
        return window

    def has_frame(self, frame_index: int) -> bool:
        self.read_frames(frame_index, 1)
        return not self.is_past_end(frame_index)

    def iter_frames(self, start_index: int = 0) -> Iterator[Frame]:
        """Yield each frame from `start_index` to the end of the source."""
        for index in itertools.count(start_index):
            [frame] = self.read_frames(index, 1)
            if self.is_past_end(index):
                return
            yield frame


class ConstantRateSource(FrameSource):
    """A source of `image_count` images that were captured at a constant `fps`."""

    def __init__(self, image_count: int, fps: float) -> None:
        self._image_count = image_count
        self._fps = fps

    @property
    def declared_seconds(self) -> float:
        return self._image_count / self._fps

    def is_past_end(self, frame_index: int) -> bool:
        return frame_index * self._fps >= self._image_count * FPS


def find_nearest_images(start_index: int, frame_count: int, fps: float, image_count: int) -> list[int]:
    """Map `frame_count` frame indices from `start_index` to the nearest of `image_count` images captured at `fps`."""
    image_indices = (math.ceil(index * fps / FPS - 0.5) for index in range(start_index, start_index + frame_count))
    return [min(max(index, 0), image_count - 1) for index in image_indices]


def validate_frame_index(frame_index: int) -> None:
    if not 0 <= frame_index <= MAX_VIDEO_SECONDS * FPS:
        raise Rejected(
            RejectReason.OUT_OF_RANGE, f"a clip must be within the first {MAX_VIDEO_SECONDS // 3600} hours of its video"
        )


def compute_center_index(start: float, end: float) -> int:
    """Return the index of the frame at the midpoint of `start` and `end`, which are in seconds.

    The arithmetic is exact on the decimal values, because binary floats can fall just below a frame boundary.
    """
    return math.floor(FPS * (Fraction(str(start)) + Fraction(str(end))) / 2)


def get_window_start(center_index: int, frame_count: int) -> int:
    return center_index - frame_count // 2
