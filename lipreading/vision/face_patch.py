"""Face patches: small aligned images of a face, from the brows to the chin."""

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.geometry import SimilarityTransform

PATCH_SCALE = 20  # Patch pixels per interocular distance.
PATCH_CENTER = -0.65j  # In face coordinates.
PATCH_HEIGHT = 48
PATCH_WIDTH = 36
MOUTH_REGION = np.s_[31:46, 7:29]
MIDFACE_REGION = np.s_[19:29, 5:31]  # The cheeks and the nose.
LOWER_FACE_REGION = np.s_[25:, :]


def extract_face_patch(
    image: Image, pose: SimilarityTransform, margin: int = 0, image_scale: tuple[float, float] = (1, 1)
) -> Image:
    """Return the float32 face patch of `image` at `pose`, padded by `margin` patch pixels on each side."""
    size = (PATCH_HEIGHT + 2 * margin, PATCH_WIDTH + 2 * margin)
    # The sampling grid moves with the face, so little supersampling is needed for a stable patch at any face size.
    max_supersampling = 2 if image_scale == (1, 1) else 1
    return pose.warp_patch(image, PATCH_CENTER, PATCH_SCALE, size, max_supersampling, image_scale).astype(np.float32)


def resample_face_patch(patch: Image, delta: SimilarityTransform) -> Image:
    """Return `patch` as if it had been extracted after composing its pose with the small transform `delta`."""
    mouth_position = complex(PATCH_WIDTH - 1, PATCH_HEIGHT - 1) / 2 - PATCH_SCALE * PATCH_CENTER
    pose = SimilarityTransform(mouth_position, PATCH_SCALE).compose(delta)
    return pose.warp_patch(patch, PATCH_CENTER, PATCH_SCALE, (PATCH_HEIGHT, PATCH_WIDTH), max_supersampling=1)


def compute_correlation(first: Image, second: Image) -> float:
    """Return the Pearson correlation of two images of the same shape."""
    first_mean, first_stds = cv2.meanStdDev(first)
    second_mean, second_stds = cv2.meanStdDev(second)
    # The covariance follows from the variance of the difference, which takes one call and no copy.
    mean_squared_difference = cv2.norm(first, second, cv2.NORM_L2SQR) / first.size
    difference_variance = mean_squared_difference - (first_mean.item() - second_mean.item()) ** 2
    first_std = first_stds.item()
    second_std = second_stds.item()
    return float((first_std**2 + second_std**2 - difference_variance) / (2 * first_std * second_std + 1e-3))
