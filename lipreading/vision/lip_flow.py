"""Measures how fast the mouth opens and spreads, by Lucas-Kanade optical flow in a few regions of the face patch.

Each velocity is a difference between regions, so head motion cancels. It does not depend on contrast or lighting.
"""

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.face_patch import PATCH_HEIGHT, PATCH_WIDTH

_MOUTH_ROW = 36.5
# Gaussian windows as (x, y, sigma x, sigma y), in patch pixels from the center of the mouth.
_REGIONS = np.array(
    [
        (0, -12, 7, 3),  # Nose.
        (0, -4, 6, 2),  # Upper lip.
        (0, 5, 6, 3),  # Lower lip.
        (-8, 0, 3, 3),  # Left corner.
        (8, 0, 3, 3),  # Right corner.
    ]
)
_ILLUMINATION_SIGMA = 5
_DARK_LEVEL = 8  # In gray levels. It limits the amplification of noise in shadows.
_REGULARIZATION = 0.002  # A squared gradient. A region with less texture has almost no flow.


def _build_region_weights() -> np.ndarray:
    """Return a (pixel, region) matrix whose columns sum to 1."""
    rows, columns = np.mgrid[:PATCH_HEIGHT, :PATCH_WIDTH].reshape(2, -1, 1)
    x, y, sigma_x, sigma_y = _REGIONS.T
    distances = ((columns - (PATCH_WIDTH - 1) / 2 - x) / sigma_x) ** 2 + ((rows - _MOUTH_ROW - y) / sigma_y) ** 2
    weights = np.exp(-distances / 2)
    normalized: np.ndarray = (weights / weights.sum(axis=0)).astype(np.float32)
    return normalized


_REGION_WEIGHTS = _build_region_weights()


def compute_lip_velocities(face_patches: list[Image]) -> np.ndarray:
    """Return the opening and spreading velocities between consecutive `face_patches`, with shape (n - 1, 2).

    The unit is patch pixels per step. Spreading widens the mouth and raises the upper lip, as in "s" and "ee".
    """
    patches = np.array([_remove_illumination(patch) for patch in face_patches])
    gradient_y, gradient_x = np.gradient((patches[1:] + patches[:-1]) / 2, axis=(1, 2))
    change = patches[:-1] - patches[1:]
    xx = _average_regions(gradient_x * gradient_x) + _REGULARIZATION
    yy = _average_regions(gradient_y * gradient_y) + _REGULARIZATION
    xy = _average_regions(gradient_x * gradient_y)
    xt = _average_regions(gradient_x * change)
    yt = _average_regions(gradient_y * change)
    determinant = xx * yy - xy * xy
    *_, left_corner, right_corner = (yy * xt - xy * yt) / determinant
    nose, upper_lip, lower_lip, *_ = (xx * yt - xy * xt) / determinant
    opening = lower_lip - (nose + upper_lip) / 2
    spreading = right_corner - left_corner + nose - upper_lip
    return np.stack([opening, spreading], axis=1)


def convert_roi_to_patch(roi: Image) -> Image:
    """Return `roi`, which shows only a mouth, at the position of the mouth in a face patch."""
    mouth = cv2.resize(roi, (PATCH_WIDTH - 6, 22), interpolation=cv2.INTER_AREA)
    return cv2.copyMakeBorder(mouth, PATCH_HEIGHT - 22, 0, 3, 3, cv2.BORDER_REPLICATE)


def _remove_illumination(patch: Image) -> np.ndarray:
    """Return the high-pass filtered logarithm of `patch`, with a standard deviation of about 1."""
    logarithm = np.log(cv2.GaussianBlur(patch.astype(np.float32), (3, 3), 0) + _DARK_LEVEL)
    detail = logarithm - cv2.GaussianBlur(logarithm, (0, 0), _ILLUMINATION_SIGMA)
    normalized: np.ndarray = detail / (detail.std() + 0.01)
    return normalized


def _average_regions(images: np.ndarray) -> np.ndarray:
    """Return the weighted mean of each of `images` in each region, with shape (region, image)."""
    means: np.ndarray = (images.reshape(len(images), -1) @ _REGION_WEIGHTS).T
    return means
