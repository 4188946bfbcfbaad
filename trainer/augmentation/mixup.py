"""Mixup: interpolates each training clip and its target with those of a second clip.

A batch starts with its primary clips, one for each entry of `mixup_indices`. Later clips are only second clips.
"""

import math

import numpy as np
from keras import ops

from trainer.augmentation.random import RandomStream
from trainer.config.recipe import Recipe
from trainer.models.layers import Tensor

_MASK_SHARPNESS = 3.5  # The change in a spatial mask's log-odds from the center of the frame to its edge.


def mix_inputs(
    inputs: Tensor, mixup_indices: Tensor, mixup_lambdas: Tensor, recipe: Recipe, random_stream: RandomStream
) -> tuple[Tensor, Tensor]:
    """Return the mixed `inputs`, and the weight of each primary clip in the mixed target."""
    clip_count = mixup_indices.shape[0]
    weights = mixup_lambdas[:, None, None, None, None]
    if recipe.wipe:
        masks = _build_spatial_masks(inputs.shape[2:], mixup_lambdas, random_stream.sample_uniform()[:clip_count])
        uses_mask = random_stream.sample_uniform()[:clip_count, :, None, None, None] < recipe.wipe
        weights = ops.where(uses_mask, masks, weights)
    target_lambdas = mixup_lambdas
    if recipe.mixup_by_movement:
        # The clip with more motion dominates the model's prediction, so it gets more of the target.
        motion = _measure_motion(inputs)
        primary_motion = mixup_lambdas * motion[:clip_count]
        target_lambdas = primary_motion / (primary_motion + (1 - mixup_lambdas) * ops.take(motion, mixup_indices))
    return blend_pairs(inputs, mixup_indices, weights), target_lambdas


def blend_pairs(values: Tensor, mixup_indices: Tensor, weights: Tensor) -> Tensor:
    """Return `weights[i] * values[i] + (1 - weights[i]) * values[mixup_indices[i]]` for each primary clip `i`."""
    return weights * values[: mixup_indices.shape[0]] + (1 - weights) * ops.take(values, mixup_indices, axis=0)


def _build_spatial_masks(frame_shape: tuple[int, int, int], mixup_lambdas: Tensor, angle_fractions: Tensor) -> Tensor:
    """Return one soft half-plane mask per clip, rotated by `angle_fractions` of 2 pi, with a mean near its lambda."""
    height, width, channel_count = frame_shape
    angles = 2 * math.pi * angle_fractions[:, :, None, None, None]
    lambdas = mixup_lambdas[:, None, None, None, None]
    y = np.linspace(-_MASK_SHARPNESS, _MASK_SHARPNESS, height, dtype=np.float32)
    x = np.linspace(-_MASK_SHARPNESS, _MASK_SHARPNESS, width, dtype=np.float32)
    clipped_lambdas = ops.clip(lambdas, 1e-4, 1 - 1e-4)
    # The gradient across the mask biases its mean toward 0.5, and the factor 1.5 compensates.
    offset = 1.5 * ops.log(clipped_lambdas / (1 - clipped_lambdas))
    masks = ops.sigmoid(ops.sin(angles) * y[:, None, None] + ops.cos(angles) * x[:, None] + offset)
    return ops.where(np.arange(channel_count) == 0, masks, lambdas)  # The word boundary channel is not spatial.


def _measure_motion(inputs: Tensor) -> Tensor:
    """Return each clip's RMS deviation from its mean frame, estimated on subsampled pixels. It is always positive."""
    pixels = inputs[:, :, ::4, ::4, 0]
    return ops.sqrt(ops.mean(ops.square(pixels - ops.mean(pixels, axis=1, keepdims=True)), axis=(1, 2, 3)) + 1e-6)
