"""Frames in display form: upright, with square pixels and full-range (0 to 255) levels."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange

Image = np.ndarray

_PLANAR_8_BIT_FORMATS = {"yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj422p", "yuvj444p"}
_ROTATION_CODES = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}  # By quarter turn.
# Limited-range luma spans the levels 16 to 235.
_LIMITED_RANGE_GAIN = 255 / 219
_LIMITED_RANGE_BLACK_LEVEL = 16


class DisplayTransform(NamedTuple):
    """The corrections that apply to every frame of a stream, before its rotation."""

    pixel_aspect_ratio: float
    flip_vertical: bool  # Combined with a rotation, this covers every mirrored orientation.

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, pixel_aspect_ratio: float) -> DisplayTransform:
        """Read the display matrix of `frame`. `frame.rotation` uses only its first row, and so misses a reflection."""
        # `frame.side_data` would create a reference cycle.
        side_data = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        if not side_data:
            return cls(pixel_aspect_ratio, flip_vertical=False)
        matrix = np.frombuffer(side_data, np.int32).reshape(3, 3)
        return cls(pixel_aspect_ratio, flip_vertical=bool(np.linalg.det(matrix[:2, :2]) < 0))


class Frame(ABC):
    """A video frame. Pixels are converted lazily, because most decoded frames are never used."""

    is_corrupt = False

    @abstractmethod
    def to_bgr(self) -> Image: ...

    @cached_property
    def gray(self) -> Image:
        return self._compute_gray()

    @cached_property
    def chroma(self) -> tuple[Image, Image] | None:
        """The Cr and Cb planes, which may be subsampled, or None for a grayscale frame."""
        return self._compute_chroma()

    def _compute_gray(self) -> Image:
        return cv2.cvtColor(self.to_bgr(), cv2.COLOR_BGR2GRAY)

    def _compute_chroma(self) -> tuple[Image, Image] | None:
        subsampled = cv2.resize(self.to_bgr(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST)
        _, cr, cb = cv2.split(cv2.cvtColor(subsampled, cv2.COLOR_BGR2YCrCb))
        return cr, cb


class DecodedFrame(Frame):
    """A frame from PyAV, with its `time` in seconds from the first frame of the video."""

    def __init__(self, frame: av.VideoFrame, time: float, display: DisplayTransform, is_corrupt: bool) -> None:
        self._frame = frame
        self._display = display
        self.time = time
        self.is_corrupt = is_corrupt

    def to_bgr(self) -> Image:
        return self._apply_display_transform(self._frame.to_ndarray(format="bgr24", threads=1))

    def _compute_gray(self) -> Image:
        format_name = self._frame.format.name
        if format_name not in _PLANAR_8_BIT_FORMATS:
            return self._apply_display_transform(self._frame.to_ndarray(format="gray", threads=1))
        luma = self._get_plane(0)
        if self._frame.color_range != ColorRange.JPEG and not format_name.startswith("yuvj"):
            offset = -_LIMITED_RANGE_GAIN * _LIMITED_RANGE_BLACK_LEVEL
            luma = cv2.addWeighted(luma, _LIMITED_RANGE_GAIN, luma, 0, offset)
        return self._apply_display_transform(luma)

    def _compute_chroma(self) -> tuple[Image, Image] | None:
        if self._frame.format.name not in _PLANAR_8_BIT_FORMATS:
            return super()._compute_chroma()
        return self._apply_display_transform(self._get_plane(2)), self._apply_display_transform(self._get_plane(1))

    def _get_plane(self, index: int) -> Image:
        plane = self._frame.planes[index]
        rows: Image = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)
        return rows[: plane.height, : plane.width]

    def _apply_display_transform(self, pixels: Image) -> Image:
        if abs(self._display.pixel_aspect_ratio - 1) > 0.01:
            height, width = pixels.shape[:2]
            pixels = cv2.resize(pixels, (max(round(width * self._display.pixel_aspect_ratio), 1), height))
        if self._display.flip_vertical:
            pixels = cv2.flip(pixels, 0)
        rotation_code = _ROTATION_CODES.get(round(self._frame.rotation / 90) % 4)
        return pixels if rotation_code is None else cv2.rotate(pixels, rotation_code)
