"""A frame source for images that are already in memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.errors import InvalidArgumentError
from lipreading.media.frame import Frame, Image
from lipreading.media.frame_source import MAX_FRAME_SIDE, ConstantRateSource, find_nearest_images


@dataclass(eq=False)
class ArrayFrame(Frame):
    pixels: Image  # Grayscale or RGB.

    def to_bgr(self) -> Image:
        return cv2.cvtColor(self.pixels, cv2.COLOR_GRAY2BGR if self.pixels.ndim == 2 else cv2.COLOR_RGB2BGR)

    def _compute_gray(self) -> Image:
        return self.pixels if self.pixels.ndim == 2 else cv2.cvtColor(self.pixels, cv2.COLOR_RGB2GRAY)

    def _compute_chroma(self) -> tuple[Image, Image] | None:
        return None if self.pixels.ndim == 2 else super()._compute_chroma()


class ArraySource(ConstantRateSource):
    """A `FrameSource` for uint8 grayscale or RGB `frames` that were captured at `fps`, with optional `audio`."""

    def __init__(self, frames: Sequence[np.ndarray] | np.ndarray, fps: float, audio: np.ndarray | None = None) -> None:
        if not len(frames):
            raise InvalidArgumentError("frames is empty. Pass at least one frame.")
        validate_frame_rate(fps)
        for frame in frames:
            validate_frame(frame)
        super().__init__(len(frames), fps)
        self._images = frames
        if audio is not None:
            validate_waveform(audio)
        self._audio = audio

    @property
    def has_audio(self) -> bool:
        return self._audio is not None

    def read_audio(self, start_index: int, frame_count: int, offset_seconds: float = 0.0, track: int = 0) -> np.ndarray:
        self.require_audio()
        assert self._audio is not None
        start = start_index * SAMPLES_PER_FRAME + round(offset_seconds * SAMPLE_RATE)
        # An index outside the waveform is clipped to the silence that pads it.
        samples = np.pad(self._audio, 1).take(np.arange(frame_count * SAMPLES_PER_FRAME) + start + 1, mode="clip")
        return samples.reshape(frame_count, SAMPLES_PER_FRAME)

    def read_frames(self, start_index: int, frame_count: int) -> list[Frame]:
        image_indices = find_nearest_images(start_index, frame_count, self._fps, self._image_count)
        return [ArrayFrame(self._images[index]) for index in image_indices]


def validate_frame_rate(fps: float) -> None:
    if not 0 < fps < math.inf:
        raise InvalidArgumentError(f"fps must be a finite frame rate above 0, got {fps}.")


def validate_waveform(audio: np.ndarray) -> None:
    if audio.dtype != np.int16 or audio.ndim != 1:
        raise InvalidArgumentError(
            f"audio must be mono int16 samples at {SAMPLE_RATE} Hz, got {audio.dtype} of shape {audio.shape}."
        )


def validate_frame(frame: np.ndarray) -> None:
    if frame.dtype != np.uint8 or frame.ndim < 2 or frame.shape[2:] not in ((), (3,)) or not frame.size:
        raise InvalidArgumentError(
            f"Each frame must be a uint8 grayscale or RGB array, got {frame.dtype} of shape {frame.shape}."
        )
    if max(frame.shape) > MAX_FRAME_SIDE:
        raise InvalidArgumentError(
            f"Each frame must have at most {MAX_FRAME_SIDE} pixels per side, got shape {frame.shape}."
        )
