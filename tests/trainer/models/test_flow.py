"""Tests of the optical flow input of the default model."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.models.backbones.motion import compute_optical_flow
from trainer.runtime.backend import keras


def compute_flow(*frames):
    return np.stack(compute_optical_flow(keras.ops.convert_to_tensor(np.dstack(frames)[None], "float32")))[:, 0]


def generate_texture(seed):
    return cv2.resize(np.random.default_rng(seed).uniform(0, 255, (8, 12)), (48, 32), interpolation=cv2.INTER_CUBIC)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(-1, 1), st.floats(-1, 1))
def test_optical_flow_recovers_translation_regardless_of_contrast(seed, dx, dy):
    first = generate_texture(seed)
    second = cv2.warpAffine(first, np.array([[1, 0, dx], [0, 1, dy]]), (48, 32), borderMode=cv2.BORDER_REPLICATE)
    flow = compute_flow(first, second)
    # Damping reduces the estimate by about 25%.
    assert np.median(flow[..., 0], axis=(1, 2)) == pytest.approx([0.75 * dx, 0.75 * dy], abs=0.15)
    assert not flow[..., 1].any()
    assert compute_flow(200 - first / 2, 200 - second / 2) == pytest.approx(flow, abs=0.01)


def test_optical_flow_is_zero_for_uniform_frames():
    assert not compute_flow(np.zeros((8, 8)), np.full((8, 8), 255)).any()
