"""Synthesizes a voice whose loudness and spectrum follow a sequence of lip shapes."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.synthetic.faces import LipShape

_MAX_HARMONIC_HZ = 3500
_FORMANT_WIDTH_HZ = 200
_BACKGROUND_NOISE_LEVEL = 0.002


def synthesize_voice(lip_shapes: Sequence[LipShape], rng: np.random.Generator) -> np.ndarray:
    """Return float32 samples for the video frames that show `lip_shapes`. `rng` determines the pitch and the noise."""
    sample_indices = np.arange(len(lip_shapes) * SAMPLES_PER_FRAME)
    frame_centers = (np.arange(len(lip_shapes)) + 0.5) * SAMPLES_PER_FRAME
    opening, spread, teeth = (
        np.interp(sample_indices, frame_centers, values)
        for values in np.transpose([astuple(shape) for shape in lip_shapes])
    )
    pitch_hz = rng.uniform(100, 220)
    harmonics_hz = np.arange(pitch_hz, _MAX_HARMONIC_HZ, pitch_hz)[:, None]
    # As in real vowels, the first formant rises as the mouth opens, and the second as the lips spread.
    formants_hz = (300 + 500 * opening, 1550 + 700 * spread)
    gains = sum(np.exp(-(((harmonics_hz - formant_hz) / _FORMANT_WIDTH_HZ) ** 2)) for formant_hz in formants_hz)
    vowel = (gains * np.sin(2 * np.pi * harmonics_hz * sample_indices / SAMPLE_RATE)).sum(axis=0)
    noise = rng.standard_normal(len(sample_indices))
    fricative = np.diff(noise, prepend=0) * teeth * (1 - opening)
    samples = pitch_hz / 1600 * opening * vowel + 0.02 * fricative + _BACKGROUND_NOISE_LEVEL * noise
    return np.asarray(samples, np.float32)
