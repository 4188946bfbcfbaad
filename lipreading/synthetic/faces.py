"""Renders a synthetic talking face that dlib's face detector accepts."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

IMAGE_SIZE = 256  # Width and height in pixels.
_SUPERSAMPLING = 2  # Faces are drawn at this scale and then downsampled, for anti-aliasing.
_SUBPIXEL_BITS = 4

type Color = tuple[float, ...]  # RGB.


@dataclass(frozen=True)
class LipShape:
    opening: float = 0.0  # From 0 (closed) to 1 (wide open).
    spread: float = 0.0  # From -1 (rounded) to 1 (stretched).
    teeth: float = 0.0  # From 0 (hidden) to 1 (fully visible).


@dataclass(frozen=True)
class FaceAppearance:
    skin: Color
    background: Color
    eye_distance: float
    mouth_width: float
    mouth_y: float
    seed: int

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        return cls(
            skin=tuple(np.array([232, 190, 165]) * rng.uniform(0.68, 1.05)),
            background=tuple(rng.uniform(40, 110, 3)),
            eye_distance=rng.uniform(51, 57),
            mouth_width=rng.uniform(22, 26),
            mouth_y=rng.uniform(166, 171),
            seed=seed,
        )

    def scale_skin_color(self, brightness: float) -> Color:
        return tuple(min(channel * brightness, 255) for channel in self.skin)


class FaceRenderer:
    def __init__(self, appearance: FaceAppearance) -> None:
        self.appearance = appearance
        self._static_layer = _render_static_layer(appearance)

    def render(self, lip_shape: LipShape, is_blinking: bool = False) -> np.ndarray:
        """Return an RGB image of the face with `lip_shape`, of shape (IMAGE_SIZE, IMAGE_SIZE, 3)."""
        canvas = self._static_layer.copy()
        self._draw_eyes(canvas, is_blinking)
        self._draw_mouth(canvas, lip_shape)
        image = cv2.resize(canvas, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
        return cv2.GaussianBlur(image, (3, 3), 0)

    def _draw_eyes(self, canvas: np.ndarray, is_blinking: bool) -> None:
        for side in (-1, 1):
            x = 128 + side * self.appearance.eye_distance / 2
            _draw_ellipse(canvas, (x, 110), (12.5, 1.5 if is_blinking else 6.5), self.appearance.scale_skin_color(0.3))
            if not is_blinking:
                _draw_ellipse(canvas, (x, 110.8), (11, 5), (235, 232, 228))
                _draw_ellipse(canvas, (x, 110), (5, 5), (45, 32, 25))

    def _draw_mouth(self, canvas: np.ndarray, lip_shape: LipShape) -> None:
        half_width = self.appearance.mouth_width * (1 + 0.25 * lip_shape.spread)
        aperture = 11 * lip_shape.opening
        center_y = self.appearance.mouth_y + 0.45 * aperture
        lip_color = tuple(np.multiply(self.appearance.skin, (0.75, 0.5, 0.55)))
        _draw_ellipse(canvas, (128, center_y), (half_width, 7 - 1.5 * lip_shape.spread + aperture), lip_color)
        _draw_ellipse(canvas, (128, center_y), (half_width - 3, 0.8 + aperture), (45, 18, 22))
        if lip_shape.teeth * aperture > 0.5:
            teeth_height = min(aperture, 5) * lip_shape.teeth / 1.6
            teeth_y = center_y - aperture + teeth_height + 0.5
            _draw_ellipse(canvas, (128, teeth_y), (half_width * 0.58, teeth_height), (228, 224, 214))


def _render_static_layer(appearance: FaceAppearance) -> np.ndarray:
    """Return a supersampled image of everything but the eyes and the mouth."""
    canvas_size = IMAGE_SIZE * _SUPERSAMPLING
    canvas: np.ndarray = np.empty((canvas_size, canvas_size, 3), np.uint8)
    canvas[:] = appearance.background
    _draw_ellipse(canvas, (128, 225), (34, 50), appearance.scale_skin_color(0.7))
    _draw_ellipse(canvas, (128, 105), (68, 76), (48, 36, 30))
    _draw_ellipse(canvas, (128, 128), (62, 84), appearance.scale_skin_color(0.82))
    _draw_ellipse(canvas, (128, 126), (52, 74), appearance.skin)
    eye_offset = appearance.eye_distance / 2
    for side in (-1, 1):
        _draw_ellipse(canvas, (128 + side * eye_offset, 107), (17, 11), appearance.scale_skin_color(0.72))
        _draw_ellipse(canvas, (128 + side * 9, 132), (3, 16), appearance.scale_skin_color(0.8))
    _draw_ellipse(canvas, (128, 149), (14, 5), appearance.scale_skin_color(0.68))
    canvas = cv2.GaussianBlur(canvas, (0, 0), 3 * _SUPERSAMPLING)

    rng = np.random.default_rng(appearance.seed)
    eyebrow_y = rng.uniform(92, 96)
    eyebrow_thickness = rng.uniform(2.2, 3.6)
    for side in (-1, 1):
        _draw_ellipse(canvas, (128 + side * (eye_offset + 1), eyebrow_y), (16, eyebrow_thickness), (55, 40, 32))
        _draw_ellipse(canvas, (128 + side * 7, 148), (3.5, 2), appearance.scale_skin_color(0.35))
    return canvas


def _draw_ellipse(canvas: np.ndarray, center: tuple[float, float], radii: tuple[float, float], color: Color) -> None:
    cv2.ellipse(
        canvas, _to_fixed_point(center), _to_fixed_point(radii), 0, 0, 360, color, -1, cv2.LINE_AA, _SUBPIXEL_BITS
    )


def _to_fixed_point(coordinates: tuple[float, float]) -> tuple[int, ...]:
    return tuple(round(value * _SUPERSAMPLING * 2**_SUBPIXEL_BITS) for value in coordinates)
