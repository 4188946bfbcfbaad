"""Tests of mixup on inputs and targets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.augmentation.mixup import blend_pairs, mix_inputs
from trainer.augmentation.random import RandomStream
from trainer.config.recipe import Recipe
from trainer.runtime.backend import keras

PRIMARY_TARGETS = np.tile(np.float32([1, 0]), (20, 1))
SECOND_TARGETS = np.tile(np.float32([0, 1]), (20, 1))


def run_mixup(inputs, targets, alpha, seed, second_inputs=None, second_targets=None, **recipe_fields):
    """Mix `inputs` with a permutation of `second_inputs`, or of themselves, and return the inputs and targets."""
    rng = np.random.default_rng(seed)
    clip_count = len(inputs)
    mixup_indices = rng.permutation(clip_count)
    mixup_lambdas = rng.beta(alpha, alpha, clip_count)
    if second_inputs is not None:
        inputs = np.concatenate([inputs, second_inputs])
        targets = np.concatenate([targets, second_targets])
        mixup_indices += clip_count
    inputs, targets, mixup_lambdas, uniform_samples = (
        keras.ops.convert_to_tensor(array.astype(np.float32))
        for array in (inputs, targets, mixup_lambdas, rng.random((len(inputs), 2)))
    )
    recipe = Recipe(**recipe_fields)
    mixed, target_lambdas = mix_inputs(inputs, mixup_indices, mixup_lambdas, recipe, RandomStream(uniform_samples))
    return mixed.numpy(), blend_pairs(targets, mixup_indices, target_lambdas[:, None]).numpy()


@given(st.integers(0, 1000))
def test_mixup_uses_same_weights_for_inputs_and_targets(seed):
    gray_levels = np.array([0, 100, 250], np.uint8)
    inputs = np.broadcast_to(gray_levels[:, None, None, None, None], (3, 2, 4, 4, 1)).copy()
    mixed, targets = run_mixup(inputs, np.eye(3, dtype=np.float32), 1.0, seed)
    assert mixed[:, 0, 0, 0, 0] == pytest.approx(targets @ gray_levels, abs=0.51)


@given(st.integers(0, 1000), st.sampled_from([0.01, 1.0]))
def test_spatial_mask_is_constant_over_frames_with_mean_near_lambda(seed, alpha):
    inputs = np.full((20, 3, 12, 20, 2), 200)
    mixed, targets = run_mixup(inputs, PRIMARY_TARGETS, alpha, seed, np.zeros(inputs.shape), SECOND_TARGETS, wipe=1)
    video, word_boundaries = np.moveaxis(mixed / 200, -1, 0)
    assert (mixed == mixed[:, :1]).all()
    assert video.mean(axis=(1, 2, 3)) == pytest.approx(targets[:, 0], abs=0.05)
    assert np.abs(word_boundaries - targets[:, 0, None, None, None]).max() < 0.003
    assert (np.ptp(video, axis=(1, 2, 3))[targets.max(axis=1) < 0.7] > 0.8).all()


def test_spatial_mask_is_applied_with_wipe_probability():
    inputs = np.full((400, 1, 4, 4, 1), 200)
    targets = np.ones((400, 1))
    mixed, _ = run_mixup(inputs, targets, 50, 0, np.zeros_like(inputs), targets, wipe=0.3)
    assert (np.ptp(mixed, axis=(1, 2, 3, 4)) > 1).mean() == pytest.approx(0.3, abs=0.06)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_mixup_by_movement_weights_targets_by_motion_in_mixed_input(seed, motion_ratio):
    inputs, second_inputs = np.full((2, 20, 4, 8, 8, 1), 100, np.float32)
    inputs[:, 0] += 10
    second_inputs[:, 1] += 10 * motion_ratio
    mixed, targets = run_mixup(
        inputs, PRIMARY_TARGETS, 1.0, seed, second_inputs, SECOND_TARGETS, mixup_by_movement=True
    )
    motion = mixed[:, :2, 0, 0, 0] - 100
    tolerance = 0.01 + 0.01 / float(motion.sum(axis=1).min())
    assert targets == pytest.approx(motion / motion.sum(axis=1, keepdims=True), abs=tolerance)
