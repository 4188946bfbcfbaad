"""Creates the optimizer of a recipe.

Muon is implemented here because Keras's version applies AdamW to convolution kernels, which are most of these models.
"""

import math
from typing import Any

import keras
from keras import ops

from trainer.config.recipe import Recipe
from trainer.models.weights import find_classifier_indices

_MUON_MOMENTUM = 0.95
# This polynomial raises small singular values quickly, and converges to near 1 rather than exactly to 1.
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 4
_UPDATE_RMS = 0.2  # Matches Adam's updates, so that both use the same learning rate.
_MAX_IMAGE_CHANNELS = 3


def create_optimizer(recipe: Recipe, compute_dtype: str, on_gpu: bool = False) -> keras.optimizers.Optimizer:
    """Return the optimizer that `recipe` names. `compute_dtype` and `on_gpu` affect only Muon."""
    if recipe.optimizer == "sgd":
        return keras.optimizers.SGD(recipe.learning_rate, recipe.momentum, nesterov=True)
    if recipe.optimizer == "adam":
        return keras.optimizers.Adam(recipe.learning_rate)
    if recipe.optimizer == "muon":
        return Muon(recipe.learning_rate, recipe.weight_decay, compute_dtype, is_batched=on_gpu)
    return keras.optimizers.AdamW(recipe.learning_rate, recipe.weight_decay)


class Muon(keras.optimizers.Adam):
    """Updates the kernels of hidden layers with their orthogonalized momentum (Jordan et al., 2024).

    The first and last kernels, the biases and the scales get Adam updates, without weight decay.
    """

    def __init__(self, learning_rate: float, weight_decay: float, compute_dtype: str, is_batched: bool = False) -> None:
        super().__init__(learning_rate)
        self._hidden_weight_decay = weight_decay
        self._compute_dtype = compute_dtype
        self._is_batched = is_batched

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        kernel_indices = [index for index, variable in enumerate(variables) if len(variable.shape) > 1]
        # A variable with this few rows is the first kernel of another stream, or the two biases of a GRU.
        self._hidden_indices = {
            index for index in kernel_indices[1:] if variables[index].shape[-2] > _MAX_IMAGE_CHANNELS
        } - find_classifier_indices(variables)

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        """Apply `grads`, which are in the order of `build`, after orthogonalizing those of the hidden kernels."""
        grads = list(grads)
        matrices = {}
        for index in sorted(self._hidden_indices):
            momentum = _MUON_MOMENTUM * self._momentums[index] + grads[index]
            self.assign(self._momentums[index], momentum)
            matrices[index] = ops.reshape(grads[index] + _MUON_MOMENTUM * momentum, (-1, momentum.shape[-1]))
        if self._is_batched:
            directions = orthogonalize_batched(list(matrices.values()), self._compute_dtype)
        else:
            directions = [orthogonalize(matrix, self._compute_dtype) for matrix in matrices.values()]
        for index, direction in zip(matrices, directions, strict=True):
            grads[index] = _UPDATE_RMS * math.sqrt(max(direction.shape)) * ops.reshape(direction, grads[index].shape)
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        if self._get_variable_index(variable) in self._hidden_indices:
            self.assign_sub(variable, learning_rate * (gradient + self._hidden_weight_decay * variable))
        else:
            super().update_step(gradient, variable, learning_rate)


def orthogonalize(matrix: Any, compute_dtype: str) -> Any:
    """Return `matrix`, or a batch of matrices, with the same singular vectors and with singular values near 1."""
    if _is_wide(matrix):
        return _transpose(orthogonalize(_transpose(matrix), compute_dtype))
    norm = ops.sqrt(ops.sum(matrix * matrix, axis=(-2, -1), keepdims=True))
    estimate = ops.cast(matrix / (norm + 1e-7), compute_dtype)
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = _transpose(estimate) @ estimate
        estimate = linear * estimate + estimate @ (cubic * gram + quintic * gram @ gram)
    return ops.cast(estimate, matrix.dtype)


def orthogonalize_batched(matrices: list[Any], compute_dtype: str) -> list[Any]:
    """Return each of `matrices` orthogonalized, batched by column count: on a GPU, a batch costs about one matrix.

    Shorter matrices are padded with zero rows, which the iteration leaves at zero.
    """
    tall_matrices = [_transpose(matrix) if _is_wide(matrix) else matrix for matrix in matrices]
    results = {}
    for column_count in sorted({matrix.shape[1] for matrix in tall_matrices}):
        group = {index: matrix for index, matrix in enumerate(tall_matrices) if matrix.shape[1] == column_count}
        row_count = max(matrix.shape[0] for matrix in group.values())
        batch = ops.stack([ops.pad(matrix, ((0, row_count - matrix.shape[0]), (0, 0))) for matrix in group.values()])
        for index, padded in zip(group, ops.unstack(orthogonalize(batch, compute_dtype)), strict=True):
            results[index] = padded[: tall_matrices[index].shape[0]]
    return [_transpose(results[index]) if _is_wide(matrix) else results[index] for index, matrix in enumerate(matrices)]


def _is_wide(matrix: Any) -> bool:
    return bool(matrix.shape[-2] < matrix.shape[-1])


def _transpose(matrix: Any) -> Any:
    return ops.swapaxes(matrix, -2, -1)
