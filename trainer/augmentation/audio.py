"""Audio augmentation: the video's time warp and mixup, then babble and noise at a random signal-to-noise ratio (SNR).

Every waveform has the shape (clips, frames, samples per frame).
"""

import numpy as np
from keras import ops

from lipreading.config import SAMPLES_PER_FRAME
from trainer.augmentation.mixup import blend_pairs
from trainer.augmentation.random import RandomStream
from trainer.models.layers import Tensor
from trainer.models.spectrogram import normalize_power

_CLEAN_FRACTION = 0.25
# At the lowest SNR the speech is unintelligible, which teaches the audio streams to be uncertain in loud noise.
_MIN_SNR_DB = -15.0
_MAX_SNR_DB = 20.0
_BABBLE_TALKER_COUNT = 6
_NOISE_EXPONENTS = (0, 1, 2)  # White, pink and brown noise, whose power falls as this power of the frequency.
_NOISE_TABLE_FRAMES = 128
_MIN_AUDIBLE_SPEED = 0.4  # Slower audio belongs to frozen frames.


def warp_audio(audio: Tensor, time_warp: Tensor) -> Tensor:
    """Resample `audio` at the frame times of `time_warp`, from `sample_time_warp`. Frozen frames become silent."""
    clip_count, frame_count, _ = audio.shape
    frame_indices = np.arange(frame_count, dtype=np.float32)
    times = ops.sum(time_warp * frame_indices, axis=-1)  # A matrix product would have reduced precision on a GPU.
    # The input time advances linearly between the centers of adjacent frames.
    speeds = times[:, 1:] - times[:, :-1]
    speeds = ops.concatenate([speeds[:, :1], speeds, speeds[:, -1:]], axis=1)[..., None]
    offsets = np.arange(SAMPLES_PER_FRAME, dtype=np.float32) - SAMPLES_PER_FRAME // 2
    speeds = ops.where(offsets < 0, speeds[:, :-1], speeds[:, 1:])
    positions = ops.round(SAMPLES_PER_FRAME * times[..., None]) + SAMPLES_PER_FRAME // 2 + speeds * offsets

    sample_count = frame_count * SAMPLES_PER_FRAME
    positions = ops.clip(positions, 0, sample_count - 1)
    left = ops.minimum(ops.floor(positions), sample_count - 2)
    indices = ops.cast(left, "int32") + sample_count * np.arange(clip_count, dtype=np.int32)[:, None, None]
    samples = ops.reshape(audio, (-1,))
    left_samples = ops.take(samples, indices, axis=0)
    warped = left_samples + (positions - left) * (ops.take(samples, indices + 1, axis=0) - left_samples)
    return ops.where(speeds >= _MIN_AUDIBLE_SPEED, warped, 0.0)


def mix_audio(audio: Tensor, mixup_indices: Tensor, mixup_lambdas: Tensor) -> Tensor:
    """Return the `audio` of the primary clips, each blended with that of its second clip. Silent clips stay silent."""
    mixed = blend_pairs(normalize_power(audio), mixup_indices, mixup_lambdas[:, None, None])
    return _restore_silence(mixed, audio[: mixup_indices.shape[0]])


def add_noise(audio: Tensor, random_stream: RandomStream) -> Tensor:
    """Return `audio` at unit power, plus babble from the batch's other clips and noise. Silent clips stay silent."""
    speech = normalize_power(audio)
    babble = normalize_power(_sample_babble(speech, random_stream))
    stationary_noise = _sample_stationary_noise(audio.shape[1], random_stream)
    # Half of the clips get babble only, since it is the harder noise.
    stationary_weight = ops.relu(random_stream.sample_symmetric())[..., None]
    noise = normalize_power((1 - stationary_weight) * babble + stationary_weight * stationary_noise)
    snr_db = _MIN_SNR_DB + (_MAX_SNR_DB - _MIN_SNR_DB) * random_stream.sample_uniform()
    gain = ops.where(random_stream.sample_uniform() < _CLEAN_FRACTION, 0.0, ops.power(10.0, -snr_db / 20))
    return _restore_silence(speech + gain[..., None] * noise, audio)


def _sample_babble(speech: Tensor, random_stream: RandomStream) -> Tensor:
    """Return for each clip a random weighted sum of other clips of `speech`, each rotated in time."""
    clip_count, frame_count, _ = speech.shape
    clip_indices = np.arange(clip_count, dtype=np.int32)[:, None]
    rotated = _take_cyclic_frames(speech, clip_indices, frame_count, random_stream)
    distances = 1 + ops.cast(random_stream.sample_integers(max(clip_count - 1, 1), _BABBLE_TALKER_COUNT), "int32")
    talkers = ops.one_hot(ops.mod(clip_indices + distances, clip_count), clip_count)
    gains = 0.3 + random_stream.sample_uniform(_BABBLE_TALKER_COUNT)
    weights = ops.sum(gains[..., None] * talkers, axis=1) * (1 - np.eye(clip_count, dtype=np.float32))
    return ops.reshape(weights @ ops.reshape(rotated, (clip_count, -1)), speech.shape)


def _sample_stationary_noise(frame_count: int, random_stream: RandomStream) -> Tensor:
    """Return for each clip a random slice of precomputed periodic noise, with a random spectral slope."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(_NOISE_TABLE_FRAMES * SAMPLES_PER_FRAME))
    frequencies = np.maximum(np.linspace(0, 1, len(spectrum)), 0.01)  # Flat below 80 Hz, where speech has no power.
    noise = np.fft.irfft([spectrum * frequencies ** (-exponent / 2) for exponent in _NOISE_EXPONENTS])
    table = (noise / noise.std(axis=1, keepdims=True)).astype(np.float32).reshape(len(noise), _NOISE_TABLE_FRAMES, -1)
    colors = ops.cast(random_stream.sample_integers(len(table)), "int32")
    return _take_cyclic_frames(table, colors, frame_count, random_stream)


def _take_cyclic_frames(waveforms: Tensor, indices: Tensor, frame_count: int, random_stream: RandomStream) -> Tensor:
    """Return `frame_count` frames of `waveforms[indices]`, from a random first frame and wrapping around."""
    period = waveforms.shape[1]
    first_frames = ops.cast(random_stream.sample_integers(period), "int32")
    frame_indices = indices * period + ops.mod(first_frames + np.arange(frame_count, dtype=np.int32), period)
    return ops.take(ops.reshape(waveforms, (-1, SAMPLES_PER_FRAME)), frame_indices, axis=0)


def _restore_silence(audio: Tensor, original_audio: Tensor) -> Tensor:
    """Return `audio` with zeros for each clip that is all zeros in `original_audio`."""
    return audio * ops.sign(ops.max(ops.abs(original_audio), axis=(1, 2), keepdims=True))
