"""Tests of the Muon optimizer. They also fail if an upgrade changes the private Keras members that it uses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.runtime.backend import keras
from trainer.training.optimizers import Muon, orthogonalize, orthogonalize_batched


@settings(max_examples=20)
@given(
    st.integers(0, 1000), st.integers(1, 12), st.integers(1, 12), st.sampled_from(["float32", "bfloat16", "float16"])
)
def test_orthogonalize_keeps_singular_vectors_and_normalizes_singular_values(seed, row_count, column_count, dtype):
    rng = np.random.default_rng(seed)
    left, singular_values, right = np.linalg.svd(rng.normal(size=(row_count, column_count)), full_matrices=False)
    matrix = left * rng.uniform(1, 20, len(singular_values)) * 10 ** rng.uniform(-4, 2) @ right
    rotated = left.T @ orthogonalize(keras.ops.convert_to_tensor(matrix, "float32"), dtype).numpy() @ right.T
    assert rotated == pytest.approx(np.eye(len(singular_values)), abs=0.4)


def test_orthogonalize_batched_matches_unbatched():
    rng = np.random.default_rng(0)
    shapes = [(9, 4), (4, 6), (3, 5), (4, 4), (7, 1), (20, 4)]
    matrices = [keras.ops.cast(rng.normal(size=shape) * 10.0**-index, "float32") for index, shape in enumerate(shapes)]
    for matrix, actual in zip(matrices, orthogonalize_batched(matrices, "float32"), strict=True):
        assert actual.numpy() == pytest.approx(orthogonalize(matrix, "float32").numpy(), abs=1e-4)


@pytest.mark.parametrize("is_batched", [False, True])
def test_muon_orthogonalizes_and_decays_only_hidden_kernels(is_batched):
    shapes = [(4, 4), (1, 4, 4), (4, 4), (4,), (5, 5, 3, 8), (2, 12), (4, 4)]
    variables = [keras.Variable(np.ones(shape, np.float32)) for shape in shapes]
    first_kernel, hidden_kernel, zero_gradient_kernel, bias, second_stream_kernel, gru_biases, last_kernel = variables
    gradients = [np.full(shape, 7, np.float32) for shape in shapes]
    gradients[1] = np.diag(np.float32([1, 2, 4, 8])).reshape(1, 4, 4)
    gradients[2] = np.zeros((4, 4), np.float32)
    optimizer = Muon(0.1, 2.0, "float32", is_batched)
    optimizer.build(variables)
    optimizer.apply([keras.ops.convert_to_tensor(gradient) for gradient in gradients], variables)
    for adam_variable in (first_kernel, bias, second_stream_kernel, gru_biases, last_kernel):
        assert adam_variable.numpy() == pytest.approx(0.9, abs=1e-4)
    assert zero_gradient_kernel.numpy() == pytest.approx(0.8)
    assert (0.8 - hidden_kernel.numpy().reshape(4, 4)) / (0.1 * 0.2 * 2) == pytest.approx(np.eye(4), abs=0.35)
