"""Tests that each augmentation option has its documented effect."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainer.augmentation.random import UNIFORM_SAMPLES_PER_CLIP, RandomStream
from trainer.augmentation.video import augment_video
from trainer.config.recipe import Recipe
from trainer.runtime.backend import keras


def augment_cubes(cubes, recipe, seed=0, is_oversampled=False):
    to_tensor = keras.ops.convert_to_tensor
    uniform_samples = np.random.default_rng(seed).random((len(cubes), UNIFORM_SAMPLES_PER_CLIP), np.float32)
    flags = np.full(len(cubes), is_oversampled, np.float32)
    return augment_video(to_tensor(cubes), recipe, RandomStream(to_tensor(uniform_samples)), to_tensor(flags)).numpy()


def generate_random_cubes(shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_default_recipe_leaves_cubes_unchanged():
    cubes = generate_random_cubes((3, 4, 8, 9))
    assert (augment_cubes(cubes, Recipe()) == cubes).all()


def test_shift_crops_at_integer_offsets_with_replicated_border():
    frame = generate_random_cubes((9, 12))
    padded = np.pad(frame, 2, "edge")
    expected_crops = {padded[y : y + 9, x : x + 12].astype(np.float32).tobytes() for y in range(5) for x in range(5)}
    shifted = augment_cubes(np.tile(frame, (300, 1, 1, 1)), Recipe(shift=2))
    assert {cube.tobytes() for cube in shifted} == expected_crops


@pytest.mark.parametrize(("is_oversampled", "strength"), [(False, 1), (True, 1.5)])
def test_warp_scales_and_rotates_about_center_within_bounds(is_oversampled, strength):
    horizontal_ramps = np.tile(4 * np.arange(41, dtype=np.uint8), (500, 1, 41, 1))
    source_x = augment_cubes(horizontal_ramps, Recipe(warp=0.1), is_oversampled=is_oversampled)[:, 0] / 4
    horizontal_slopes = source_x[:, 20, 21] - 20
    vertical_slopes = source_x[:, 21, 20] - 20
    assert source_x[:, 20, 20] == pytest.approx(20, abs=1e-3)
    assert np.abs(np.log(horizontal_slopes)).max() == pytest.approx(strength * 0.1 * 5 / 3, rel=0.1)
    assert np.abs(vertical_slopes).max() == pytest.approx(strength * 0.1 * 2 / 3, rel=0.25)


@pytest.mark.parametrize(("is_oversampled", "strength"), [(False, 1), (True, 2.25)])
def test_stretch_perturbs_speed_within_bounds(is_oversampled, strength):
    cubes = np.tile(10 * np.arange(11, dtype=np.uint8)[:, None, None], (500, 1, 2, 2))
    times = augment_cubes(cubes, Recipe(stretch=0.1), is_oversampled=is_oversampled)[:, :, 0, 0] / 10
    assert np.abs(np.log(times[:, 6] - times[:, 5])).max() == pytest.approx(0.1 * strength, rel=0.02)
    assert np.abs(times[:, 5] - 5).max() == pytest.approx(0.25 * strength, rel=0.02)


def test_lighting_applies_gamma_with_bounded_logarithm():
    cubes = np.tile(np.uint8([[0, 50], [200, 255]]), (500, 1, 1, 1))
    black, dark, light, white = augment_cubes(cubes, Recipe(lighting=0.3)).reshape(-1, 4).T
    gammas = np.log(dark / 255) / np.log(50 / 255)
    assert light == pytest.approx(255 * (200 / 255) ** gammas, abs=0.01)
    assert not black.any()
    assert (white == 255).all()
    assert (np.log(gammas).min(), np.log(gammas).max()) == pytest.approx((-0.3, 0.3), abs=0.01)


def test_noise_is_uncorrelated_between_frames_with_bounded_standard_deviation():
    noise = augment_cubes(np.full((100, 5, 32, 32), 100, np.uint8), Recipe(noise=6)) - 100.0
    standard_deviations = noise.std(axis=(1, 2, 3))
    assert standard_deviations.min() < 1
    assert 5.5 < standard_deviations.max() < 6.3
    assert abs(noise.mean()) < 0.1
    assert abs(np.corrcoef(noise[:, 0].ravel(), noise[:, 1].ravel())[0, 1]) < 0.05


@given(st.integers(0, 1000))
def test_augmentation_parameters_are_sampled_once_per_clip(seed):
    rng = np.random.default_rng(seed)
    static_cube = np.repeat(rng.integers(0, 256, (1, 1, 12, 20), np.uint8), 5, axis=1)
    recipe = Recipe(shift=3, flip=True, warp=0.2, elastic=0.1, lighting=0.3, tone=0.5, stretch=0.2, time_mask=2)
    augmented = augment_cubes(static_cube, recipe, rng)
    assert np.abs(augmented - augmented[:, :1]).max() < 0.01
    assert (augmented != static_cube).any()


@given(st.integers(0, 1000), st.integers(0, 255), st.integers(1, 256))
def test_tone_curve_is_monotonic(seed, min_level, level_count):
    ramp = np.linspace(min_level, min(min_level + level_count - 1, 255), 240).astype(np.uint8)
    augmented = augment_cubes(ramp.reshape(1, 2, 10, 12), Recipe(tone=0.5), seed).ravel().round()
    assert (np.diff(augmented) >= 0).all()
    assert augmented.min() <= ramp.mean() + 1
    assert augmented.max() >= ramp.mean() - 1


def test_elastic_displacement_is_smooth_and_proportional_to_height():
    vertical_ramps = np.broadcast_to(np.arange(100, dtype=np.uint8)[:, None], (50, 1, 100, 40))
    displacements = augment_cubes(vertical_ramps, Recipe(elastic=0.05)) - vertical_ramps.astype(float)
    assert displacements.std() == pytest.approx(5, rel=0.2)
    assert np.abs(np.diff(displacements, axis=2)).max() <= 2


@given(st.integers(0, 1000), st.integers(2, 30), st.floats(0.01, 0.99))
def test_trim_freezes_bounded_fraction_of_each_end(seed, frame_count, fraction):
    frame_indices = np.arange(frame_count, dtype=np.uint8)
    cubes = np.tile(frame_indices[:, None, None], (200, 1, 2, 2))
    trimmed = augment_cubes(cubes, Recipe(trim=fraction), seed)[:, :, 0, 0]
    first_indices = trimmed[:, :1]
    last_indices = trimmed[:, -1:]
    assert (trimmed == frame_indices.clip(first_indices, last_indices)).all()
    assert (first_indices < last_indices).all()
    max_trimmed = max(first_indices.max(), frame_count - 1 - last_indices.min())
    assert max_trimmed == min(int(fraction * frame_count), frame_count // 2 - 1)


def test_flip_mirrors_about_half_of_clips():
    cubes = generate_random_cubes((40, 5, 8, 8))
    augmented = augment_cubes(cubes, Recipe(flip=True))
    is_flipped = (augmented == cubes[..., ::-1]).all(axis=(1, 2, 3))
    assert 10 < is_flipped.sum() < 30
    assert (augmented[~is_flipped] == cubes[~is_flipped]).all()


def test_time_mask_replaces_bounded_number_of_frames():
    cubes = generate_random_cubes((40, 5, 8, 8))
    augmented = augment_cubes(cubes, Recipe(time_mask=2))
    assert set((augmented.round() != cubes).any(axis=(2, 3)).sum(axis=1)) == {0, 1, 2}
