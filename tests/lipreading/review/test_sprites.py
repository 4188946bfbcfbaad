"""Tests of encoding cubes as sprite sheets."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from lipreading.review.sprites import encode_sprite_sheet


@pytest.mark.parametrize("shape", [(1, 8, 8), (11, 60, 100), (750, 60, 100), (3, 512, 8), (5, 300, 512)])
def test_sprite_sheet_contains_all_frames_in_row_major_order(shape):
    gray_levels = np.arange(shape[0]) * 37 % 256
    sprite = encode_sprite_sheet(np.broadcast_to(gray_levels[:, None, None], shape).astype(np.uint8))
    image = np.array(Image.open(io.BytesIO(base64.b64decode(sprite.webp_base64))).convert("L"))
    rows, columns = np.divmod(np.arange(sprite.frame_count), sprite.column_count)
    center_y = ((rows + 0.5) * sprite.frame_height).astype(int)
    center_x = ((columns + 0.5) * sprite.frame_width).astype(int)
    assert np.abs(image[center_y, center_x] - gray_levels).max() <= 4
    assert max(sprite.frame_height, sprite.frame_width) <= 128
