"""Resamples a live stream of images, at any frame rate, to `FPS`."""

import math
from collections.abc import Iterator

import numpy as np

from lipreading.config import FPS, MAX_VIDEO_SECONDS
from lipreading.errors import InvalidArgumentError
from lipreading.media.array_source import ArrayFrame, validate_frame, validate_frame_rate
from lipreading.media.frame import Frame

# Times are taken to be in milliseconds if each of the first intervals is at least that of 240 fps in that unit.
_UNIT_CHECK_INTERVAL_COUNT = 3
_MIN_INTERVAL_MILLISECONDS = 4


class FrameResampler:
    """Selects the nearest input image for each output frame. During a gap in the input, it repeats the last image."""

    def __init__(self, fps: float = FPS) -> None:
        validate_frame_rate(fps)
        self._default_interval = 1 / fps
        self._next_index = 0
        self._start_time = 0.0
        self._last_time = 0.0
        self._last_frame: Frame | None = None
        self._first_intervals: list[float] = []

    def add(self, pixels: np.ndarray, time: float | None = None) -> Iterator[Frame]:
        """Add the image `pixels`, and return the output frames up to its `time` in seconds.

        `time` defaults to 1 / fps after the previous image.
        """
        validate_frame(pixels)
        if time is None:
            time = self._last_time + self._default_interval
        if self._last_frame is None:
            self._start_time = time
            self._last_time = time
        self._validate_time(time)
        frame = ArrayFrame(pixels.copy())  # A capture library may reuse its buffer.
        previous_frame = self._last_frame or frame
        switch_time = max((self._last_time + time) / 2, time - 1 / FPS) - self._start_time
        indices = range(self._next_index, math.floor((time - self._start_time) * FPS + 1e-3) + 1)
        self._last_frame = frame
        self._last_time = time
        self._next_index = indices.stop
        return (previous_frame if index / FPS < switch_time + 1e-6 else frame for index in indices)

    def _validate_time(self, time: float) -> None:
        if not self._last_time <= time <= self._last_time + MAX_VIDEO_SECONDS:
            raise InvalidArgumentError(
                f"A frame with time={time} cannot follow one with time={self._last_time}. "
                "Pass non-decreasing times in seconds."
            )
        if self._last_frame and len(self._first_intervals) < _UNIT_CHECK_INTERVAL_COUNT:
            intervals = [*self._first_intervals, time - self._last_time]
            if len(intervals) == _UNIT_CHECK_INTERVAL_COUNT and min(intervals) >= _MIN_INTERVAL_MILLISECONDS:
                raise InvalidArgumentError(
                    f"The frames are at least {min(intervals):g} s apart. Pass time in seconds, not milliseconds."
                )
            self._first_intervals = intervals
