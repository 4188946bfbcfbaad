"""The cube: the ROI sequence of one word or sentence, with its measurements."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from zlib_ng import zlib_ng


@dataclass(frozen=True)
class Cube:
    """The grayscale ROI sequence of one word or sentence."""

    pixels: np.ndarray  # uint8, of shape (frames, height, width).
    time: float  # Of the center frame, in seconds from the first frame of the video.
    audio_weights: list[float] | None
    lip_movement: float
    face_size: float | None  # The interocular distance in source pixels.
    filled_frames: int  # The number of frames without a visible mouth, which repeat a neighboring frame.
    lip_movements: list[float] | None = None  # For a sentence, the lip motion around each frame.
    truncated_speech_seconds: float | None = None  # The duration of speech that is much longer than the window.
    audio: np.ndarray | None = None  # int16, of shape (frames, SAMPLES_PER_FRAME). None unless it was requested.

    def to_row(self) -> dict[str, Any]:
        """Return the dataset columns that this cube determines."""
        pixel_bytes = self.pixels.tobytes()
        return {
            "cube": pixel_bytes,
            "crc32": zlib_ng.crc32(pixel_bytes),
            "time": self.time,
            "audio_weights": self.audio_weights,
            "lip_movement": self.lip_movement,
            "face_size": self.face_size,
            "filled_frames": self.filled_frames,
            "lip_movements": self.lip_movements,
            "truncated_speech_seconds": self.truncated_speech_seconds,  # It is counted, and not stored.
            "audio": None if self.audio is None else self.audio.tobytes(),
        }
