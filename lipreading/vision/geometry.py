"""2D similarity transforms, and the warping of aligned patches from an image.

Points are complex numbers x + iy, so a similarity transform is one multiplication and one addition.
"""

from typing import NamedTuple

import cv2
import numpy as np

from lipreading.media.frame import Image

_FIXED_POINT_SCALE = 1024  # Sampling coordinates are summed in units of 1/1024 pixel.
_ROUNDING_OFFSET = 0.5 + 0.5j  # In those units. It makes ties round up.


class SimilarityTransform(NamedTuple):
    """A translation, rotation and uniform scaling.

    As a face pose, it maps face coordinates to pixels. In face coordinates, the mouth is at the origin and the
    interocular distance is 1.
    """

    origin: complex  # For a face pose, the center of the mouth.
    axis: complex  # The image of the unit x vector. For a face pose, it points from one eye center to the other.

    def transform_point(self, point: complex) -> complex:
        return self.origin + self.axis * point

    def translate(self, offset: complex) -> SimilarityTransform:
        """Return this transform with its origin moved by `offset`, in local coordinates."""
        return SimilarityTransform(self.transform_point(offset), self.axis)

    def compute_delta(self, target: SimilarityTransform) -> SimilarityTransform:
        """Return the relative transform `delta` for which `self.compose(delta)` equals `target`."""
        return SimilarityTransform((target.origin - self.origin) / self.axis, target.axis / self.axis)

    def compose(self, delta: SimilarityTransform) -> SimilarityTransform:
        """Return the transform that applies `delta` first, and then this one."""
        return SimilarityTransform(self.transform_point(delta.origin), self.axis * delta.axis)

    @property
    def magnitude(self) -> float:
        """The distance from the identity: the larger of the translation and the relative rotation and scaling."""
        return max(abs(self.origin), abs(self.axis - 1))

    def is_mouth_in_bounds(self, image: Image) -> bool:
        """Return whether the mouth of this face pose, with a margin for the lips, is inside `image`."""
        height, width = image.shape
        extent_x = abs(self.axis.real)
        extent_y = abs(self.axis.imag)
        margin_x = max(0.35 * extent_x, 0.15 * extent_y)
        margin_y = max(0.35 * extent_y, 0.15 * extent_x)
        return margin_x <= self.origin.real < width - margin_x and margin_y <= self.origin.imag < height - margin_y

    def warp_patch(
        self,
        image: Image,
        center: complex,
        scale: float,
        size: tuple[int, int],
        max_supersampling: int = 16,
        image_scale: tuple[float, float] = (1, 1),
    ) -> Image:
        """Return the aligned patch of `image` around the local point `center`.

        `size` is the patch's (height, width), and `scale` is its pixels per local unit. `image_scale` is the (x, y)
        size of `image` relative to the image that this transform refers to, such as 0.5 for a chroma plane.
        """
        height, width = size
        # Sampling a large face sparsely would alias, so supersample it and average.
        supersampling = min(max(1, round(abs(self.axis) / scale / 1.25)), max_supersampling)
        sample_height = height * supersampling
        sample_width = width * supersampling
        step = self.axis / (scale * supersampling)
        corner = self.transform_point(center) - step * complex(sample_width - 1, sample_height - 1) / 2
        corner, column_step, row_step = (
            complex(image_scale[0] * vector.real, image_scale[1] * vector.imag) for vector in (corner, step, 1j * step)
        )
        samples = _sample_bilinear(image, corner, column_step, row_step, sample_height, sample_width)
        if supersampling == 1:
            return samples
        return cv2.resize(samples, (width, height), interpolation=cv2.INTER_AREA)


IDENTITY = SimilarityTransform(0, 1)


def _sample_bilinear(
    image: Image, corner: complex, column_step: complex, row_step: complex, height: int, width: int
) -> Image:
    """Sample `image` on a `height` by `width` grid that starts at `corner`, with coordinates quantized to 1/32 pixel.

    Stored cubes depend on this quantization. Since OpenCV 5, `warpAffine` samples at exact coordinates, and a
    difference of one gray level can move a landmark, so it cannot reproduce them.
    """
    column_offsets = np.arange(width) * (column_step * _FIXED_POINT_SCALE)
    row_starts = np.arange(height) * (row_step * _FIXED_POINT_SCALE) + corner * _FIXED_POINT_SCALE
    column_offsets = np.rint(column_offsets).astype(np.complex64)
    row_starts = np.rint(row_starts).astype(np.complex64) + _ROUNDING_OFFSET
    points = column_offsets / _FIXED_POINT_SCALE + row_starts[:, None] / _FIXED_POINT_SCALE
    coordinates = points.view(np.float32).reshape(height, width, 2)
    integer_map, fraction_map = cv2.convertMaps(coordinates, None, cv2.CV_16SC2)  # type: ignore[call-overload]
    return cv2.remap(image, integer_map, fraction_map, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
