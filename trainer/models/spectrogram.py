"""The log-mel spectrogram as part of a model. It is two matrix products, which XLA and LiteRT both support."""

import numpy as np
from keras import layers, ops

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from trainer.models.layers import Tensor

STEPS_PER_FRAME = 4
_HOP_SAMPLES = SAMPLES_PER_FRAME // STEPS_PER_FRAME  # 10 ms.
_WINDOW_SAMPLES = 2 * _HOP_SAMPLES
_BAND_COUNT = 40
_MIN_HZ = 80.0
_MAX_HZ = 7600.0
_PRE_EMPHASIS = 0.97
# Relative to the mean power of a band. It hides the differences between quiet rooms, and a GPU's rounding errors.
_POWER_FLOOR = 1e-3
_LOG_SCALE = 0.25  # Gives the features a standard deviation near 1.
_MIN_POWER = 1e-6


def normalize_power(waveform: Tensor) -> Tensor:
    """Scale each clip of `waveform`, of shape (clips, frames, samples), to a mean power of 1. Zeros stay zeros."""
    return waveform * ops.rsqrt(ops.mean(waveform * waveform, axis=(1, 2), keepdims=True) + _MIN_POWER)


def compute_log_mel(waveform: Tensor, name: str) -> Tensor:
    """Return float32 features of shape (clips, frames * `STEPS_PER_FRAME`, bands) for the symbolic `waveform`.

    They do not depend on the gain of `waveform`. `name` is the prefix of the layer names.
    """
    step_count = waveform.shape[1] * STEPS_PER_FRAME
    samples = ops.reshape(normalize_power(waveform), (-1, step_count * _HOP_SAMPLES))
    samples = ops.pad(samples, ((0, 0), (_HOP_SAMPLES // 2, _HOP_SAMPLES // 2)))
    hops = ops.reshape(samples, (-1, step_count + 1, _HOP_SAMPLES))
    windows = ops.concatenate([hops[:, :-1], hops[:, 1:]], axis=-1)
    spectrum = _apply_constant_matrix(windows, _build_fourier_basis(), f"{name}_fourier")
    # The spectrum holds the real parts and then the imaginary parts, so the filters apply to both halves.
    power = _apply_constant_matrix(spectrum * spectrum, np.tile(_build_mel_filters(), (2, 1)), f"{name}_mel")
    relative_power = power / (ops.mean(power, axis=(1, 2), keepdims=True) + _MIN_POWER)
    return _LOG_SCALE * ops.log(relative_power + _POWER_FLOOR) + 0.5


def _apply_constant_matrix(x: Tensor, matrix: np.ndarray, name: str) -> Tensor:
    """Multiply `x` by `matrix` as a frozen weight. A constant would be stored as text in the model's configuration."""
    layer = layers.Dense(
        matrix.shape[1], use_bias=False, kernel_initializer="zeros", trainable=False, dtype="float32", name=name
    )
    product = layer(x)
    layer.set_weights([matrix.astype(np.float32)])
    return product


def _build_fourier_basis() -> np.ndarray:
    """Return the Hann-windowed cosines and sines of each frequency bin, with shape (samples, 2 * bins)."""
    basis = np.fft.rfft(np.diag(np.hanning(_WINDOW_SAMPLES + 1)[:-1]))
    return np.concatenate([basis.real, basis.imag], axis=1)


def _build_mel_filters() -> np.ndarray:
    """Return triangular filters of shape (bins, bands), multiplied by the power response of pre-emphasis."""
    frequencies = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE)[:, None]
    edges = np.geomspace(700 + _MIN_HZ, 700 + _MAX_HZ, _BAND_COUNT + 2) - 700  # Equally spaced on the mel scale.
    rising = (frequencies - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - frequencies) / (edges[2:] - edges[1:-1])
    emphasis = 1 + _PRE_EMPHASIS**2 - 2 * _PRE_EMPHASIS * np.cos(2 * np.pi * frequencies / SAMPLE_RATE)
    return np.asarray(emphasis * np.maximum(np.minimum(rising, falling), 0))
