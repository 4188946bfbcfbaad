"""Tests of the adapter from named inputs to the packed model input."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.inputs import AUXILIARY_INPUTS, build_word_boundaries, pack_inputs
from trainer.models.inputs import pack_model_inputs
from trainer.runtime.backend import keras


@given(st.integers(0, 10**6), st.sets(st.sampled_from(AUXILIARY_INPUTS)))
def test_packed_input_is_equal_in_numpy_and_keras(seed, input_names):
    rng = np.random.default_rng(seed)
    inputs = {"cube": rng.integers(0, 256, (1, 5, 4, 6), np.uint8)}
    inputs |= {name: rng.random((1, 5), np.float32) for name in input_names}
    packed = pack_inputs(inputs)
    assert packed.dtype == np.float32
    assert packed == pytest.approx(keras.ops.convert_to_numpy(pack_model_inputs(inputs)))


def test_packed_input_scales_by_audio_weights_and_appends_word_boundary_channel():
    inputs = {
        "cube": np.full((1, 5, 2, 2), 100, np.uint8),
        "audio_weights": np.float32([[0, 0.5, 3, 1, 0.5]]),
        "word_boundaries": build_word_boundaries(np.array([1.0]), np.array([0.97]), np.array([1.07]), 5),
    }
    packed = pack_model_inputs(inputs).numpy()
    assert packed[0, :, 0, 0].T.tolist() == [[0, 50, 300, 100, 50], [0, 255, 255, 255, 0]]
