"""Tests of the audio's time warp, mixup and noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.runtime.backend import keras

# isort: split
from trainer.augmentation.audio import add_noise, mix_audio, warp_audio
from trainer.augmentation.random import AUDIO_UNIFORM_SAMPLES_PER_CLIP, RandomStream
from trainer.augmentation.video import sample_time_warp
from trainer.config.recipe import Recipe


def to_tensor(array):
    return keras.ops.convert_to_tensor(np.asarray(array, np.float32))


def create_random_stream(clip_count, seed=0):
    return RandomStream(to_tensor(np.random.default_rng(seed).random((clip_count, AUDIO_UNIFORM_SAMPLES_PER_CLIP))))


def test_identity_warp_keeps_every_sample():
    audio = np.random.default_rng(0).integers(-30000, 30000, (2, 7, 640))
    assert (warp_audio(to_tensor(audio), to_tensor([np.eye(7)] * 2)).numpy() == audio).all()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_warped_audio_has_the_times_of_the_warped_frames(seed):
    recipe = Recipe(stretch=0.3, trim=0.3)
    time_warp, _ = sample_time_warp(11, recipe, create_random_stream(4, seed), to_tensor(np.zeros(4)))
    sample_indices = np.tile(np.arange(11 * 640).reshape(11, 640), (4, 1, 1))
    center_samples = warp_audio(to_tensor(sample_indices), time_warp).numpy()[:, :, 320]
    frame_times = time_warp.numpy() @ np.arange(11)
    is_audible = center_samples > 0
    assert center_samples[is_audible] == pytest.approx(640 * frame_times[is_audible] + 320, abs=1)
    speeds = np.diff(frame_times)
    assert is_audible[:, :-1][speeds > 0.5].all()
    assert not is_audible[:, :-1][speeds < 0.01].any()


def test_mixup_weights_do_not_depend_on_gain_and_keep_silence():
    audio = np.ones((3, 2, 640)) * np.reshape([100, -9000, 0], (3, 1, 1))
    mixed = mix_audio(to_tensor(audio), np.array([1, 0, 0]), to_tensor([0.75] * 3)).numpy()
    assert mixed[:, 0, 0] == pytest.approx([0.5, -0.5, 0], abs=1e-4)


def test_noise_covers_the_snr_range_and_excludes_the_clip_itself():
    clip_count = 200
    frequencies = 25 * (20 + np.arange(clip_count))  # Each clip is one bin of a frame's spectrum.
    audio = np.sqrt(2) * np.sin(2 * np.pi * frequencies[:, None, None] * np.arange(1280).reshape(2, 640) / 16000)
    audio[0] = 0
    noise = add_noise(to_tensor(3000 * audio), create_random_stream(clip_count)).numpy() - audio
    assert not noise[0].any()
    powers = np.square(noise).mean(axis=(1, 2))
    is_noisy = powers > 1e-6
    assert is_noisy.mean() == pytest.approx(0.75, abs=0.1)
    snrs = -10 * np.log10(powers[is_noisy])
    assert (snrs.min(), snrs.max()) == pytest.approx((-15, 20), abs=1.5)
    correlations = (noise * audio).mean(axis=(1, 2))[is_noisy] / np.sqrt(powers[is_noisy])
    assert np.abs(correlations).max() < 0.15


def test_noise_is_finite_for_a_batch_of_one_clip():
    assert np.isfinite(add_noise(to_tensor(np.ones((1, 2, 640))), create_random_stream(1))).all()
