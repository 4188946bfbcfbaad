"""Tests of the appearance descriptor for out-of-distribution detection."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.ood import DESCRIPTOR_SIZE, compute_descriptor


@given(st.integers(0, 10**6), st.integers(2, 30), st.integers(8, 120), st.integers(8, 120))
def test_descriptor_is_finite_and_has_fixed_size_for_any_cube_shape(seed, frame_count, height, width):
    cube = np.random.default_rng(seed).integers(0, 1 + seed % 3 * 127, (frame_count, height, width), np.uint8)
    descriptor = compute_descriptor(cube)
    assert descriptor.shape == (DESCRIPTOR_SIZE,)
    assert np.isfinite(descriptor).all()


@given(st.integers(0, 10**6), st.integers(0, 50))
def test_descriptor_is_invariant_to_horizontal_flip_brightness_and_contrast(seed, brightness):
    cube = np.random.default_rng(seed).integers(0, 100, (6, 30, 50), np.uint8)
    assert compute_descriptor(2 * cube[:, :, ::-1] + brightness) == pytest.approx(compute_descriptor(cube), abs=1e-4)
