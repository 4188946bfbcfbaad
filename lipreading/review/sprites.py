"""Encodes a cube as a sprite sheet, which the review page animates."""

import base64
import io
import math
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

_MAX_FRAME_SIDE_PIXELS = 128
# These settings produce about 4 kB for an 11×60×100 cube. The default method is 10% smaller, but takes twice as long.
_WEBP_OPTIONS = {"quality": 80, "method": 2}


@dataclass(frozen=True)
class SpriteSheet:
    """One image with all frames in row-major order. A single row could exceed WebP's limit of 16,383 pixels."""

    frame_count: int
    column_count: int
    frame_width: int
    frame_height: int
    webp_base64: str

    def get_layout(self) -> dict[str, int]:
        """Return the geometry of the sheet, with the keys that player.js reads."""
        return {
            "frameCount": self.frame_count,
            "columnCount": self.column_count,
            "width": self.frame_width,
            "height": self.frame_height,
        }


def encode_sprite_sheet(cube: np.ndarray) -> SpriteSheet:
    """Return the uint8 `cube` as a sprite sheet. Large frames are downscaled."""
    scale = _MAX_FRAME_SIDE_PIXELS / max(cube.shape[1:])
    if scale < 1:
        cube = np.stack([cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in cube])
    frame_count, height, width = cube.shape
    column_count = math.isqrt(frame_count)
    padded = np.pad(cube, ((0, -frame_count % column_count), (0, 0), (0, 0)))
    image = padded.reshape(-1, column_count, height, width).swapaxes(1, 2).reshape(-1, column_count * width)
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "webp", **_WEBP_OPTIONS)
    return SpriteSheet(
        frame_count=frame_count,
        column_count=column_count,
        frame_width=width,
        frame_height=height,
        webp_base64=base64.b64encode(buffer.getvalue()).decode(),
    )
