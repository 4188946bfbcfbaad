"""Parses the binary messages of `/v1/stream`, and converts their timestamps."""

import io
import math
import struct
from collections import deque

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from lipreading.errors import InvalidInputError
from lipreading.serving.config import MAX_FRAME_PIXELS

MAX_GAP_SECONDS = 0.5
_HEADER = struct.Struct("<d")
_PNG_SIGNATURE = b"\x89PNG"
_MAX_REMEMBERED_GAP_COUNT = 256


def encode_frame(time: float, image: bytes) -> bytes:
    """Return the message for the JPEG or PNG file `image` at `time` seconds."""
    return _HEADER.pack(time) + image


def decode_frame(message: bytes) -> tuple[float, np.ndarray]:
    """Return the time in seconds and the RGB pixels of `message`. Raise `InvalidInputError` if it is malformed."""
    content = message[_HEADER.size :]
    # Image.open is avoided, because it warns about or refuses large images by its own limit.
    image_class = PngImagePlugin.PngImageFile if content.startswith(_PNG_SIGNATURE) else JpegImagePlugin.JpegImageFile
    try:
        (time,) = _HEADER.unpack_from(message)
        with image_class(io.BytesIO(content)) as image:
            _validate_size(image)
            pixels = np.asarray(image.convert("RGB"))
    except struct.error, OSError, SyntaxError, ValueError:  # Pillow raises SyntaxError for an invalid header.
        raise InvalidInputError(
            "A frame must be its time in seconds as a little-endian float64, followed by a JPEG or PNG file."
        ) from None
    if not math.isfinite(time):
        raise InvalidInputError(f"A frame's time must be finite, got {time}.")
    return time, pixels


def _validate_size(image: Image.Image) -> None:
    if image.width * image.height > MAX_FRAME_PIXELS:
        raise InvalidInputError(
            f"A frame may have at most {MAX_FRAME_PIXELS:,} pixels, got {image.width}x{image.height}."
        )


class StreamClock:
    """Maps a client's times to stream times, in which no gap is longer than `MAX_GAP_SECONDS`.

    A listener fills a gap with repeated frames. Without this limit, the work for dropped frames would only be
    deferred, and an overloaded server would fall ever further behind.
    """

    def __init__(self) -> None:
        self._first_time: float | None = None
        self._last_time = -math.inf
        self._stream_time = 0.0
        # Each entry has the stream time at which a gap ended, and the total seconds removed until then.
        self._gaps = deque([(-math.inf, 0.0)], _MAX_REMEMBERED_GAP_COUNT)

    def advance(self, time: float) -> float:
        """Return the stream time of the next frame, which the client captured at `time`."""
        if time < self._last_time:
            raise InvalidInputError(f"A frame with time={time} cannot follow one with time={self._last_time}.")
        if self._first_time is None:
            self._first_time = time
        elapsed = time - self._first_time
        if not math.isfinite(elapsed):
            raise InvalidInputError(f"A frame with time={time} is too far from the first, at {self._first_time}.")
        stream_time = max(elapsed - self._gaps[-1][1], self._stream_time)
        if stream_time > self._stream_time + MAX_GAP_SECONDS:
            stream_time = self._stream_time + MAX_GAP_SECONDS
            self._gaps.append((stream_time, elapsed - stream_time))
        self._last_time = time
        self._stream_time = stream_time
        return stream_time

    def to_elapsed(self, stream_time: float) -> float:
        """Return the client's seconds since its first frame at `stream_time`."""
        removed = next((seconds for end, seconds in reversed(self._gaps) if end <= stream_time), self._gaps[0][1])
        return round(stream_time + removed, 3) if removed else stream_time
