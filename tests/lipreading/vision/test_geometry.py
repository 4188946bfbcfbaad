"""Tests of similarity transforms and patch warping."""

import numpy as np
import pytest

from lipreading.vision.geometry import SimilarityTransform


def test_warp_patch_quantizes_coordinates_to_one_32nd_of_a_pixel():
    """OpenCV 5's `warpAffine` does not quantize, so stored cubes could not be reproduced with it."""
    image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    aligned_patch = SimilarityTransform(16 + 16j, 1).warp_patch(image, 0, 1, (9, 9))
    offset_patch = SimilarityTransform(16.01 + 16j, 1).warp_patch(image, 0, 1, (9, 9))
    assert (aligned_patch == image[12:21, 12:21]).all()
    assert (offset_patch == aligned_patch).all()


def test_compose_inverts_compute_delta():
    pose = SimilarityTransform(128 + 168j, 54 + 3j)
    target = SimilarityTransform(120 + 170j, 50 - 8j)
    assert pose.compose(pose.compute_delta(target)) == pytest.approx(target)
