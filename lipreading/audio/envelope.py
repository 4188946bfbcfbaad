"""Computes the spectral changes of a recording that accompany lip motion, and where it has speech."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from lipreading.audio.vad import SAMPLES_PER_ACOUSTIC_FRAME, AudioChunk, split_into_chunks
from lipreading.config import SAMPLE_RATE

_CHUNK_SECONDS = 12
_WINDOW_SAMPLES = 2 * SAMPLES_PER_ACOUSTIC_FRAME
_BAND_EDGES_HZ = (400, 800, 1600, 3000, 5000, 8000)
# An open mouth raises the three lower bands. Spread lips raise the three upper bands relative to the lowest.
_BAND_WEIGHTS = np.array([[1, 1, 1, 0, 0], [-1.5, 0, 1, 1, 1]], np.float32).T / 3
_ENERGY_FLOOR_FRACTION = 0.003  # Of a band's 95th percentile. It suppresses the fluctuations of background noise.
_SMOOTHING_SIGMA_FRAMES = 2


class AudioEnvelope(NamedTuple):
    """Both arrays have one row for each acoustic frame."""

    changes: np.ndarray  # The change of log energy that opening and spreading the lips would cause. 0 without speech.
    is_speech: np.ndarray


def compute_envelope(audio_blocks: Iterable[np.ndarray], step_frames: int) -> AudioEnvelope:
    """Return the envelope of the int16 `audio_blocks`. Each change spans the next `step_frames` acoustic frames."""
    chunk_energies = [np.zeros((0, len(_BAND_WEIGHTS)), np.float32)]
    chunk_flags = [np.zeros(0, bool)]
    for chunk in split_into_chunks(audio_blocks, _CHUNK_SECONDS):
        chunk_energies.append(_compute_band_energies(chunk))
        chunk_flags.append(np.zeros(len(chunk_energies[-1]), bool))
        chunk_flags[-1][chunk.detect_speech_frames()] = True
    energies = np.concatenate(chunk_energies)
    is_speech = np.concatenate(chunk_flags)
    changes = np.zeros((len(energies), 2), np.float32)
    if is_speech.any():
        floors = _ENERGY_FLOOR_FRACTION * np.percentile(energies[is_speech], 95, axis=0) + 1
        levels = gaussian_filter1d(np.log(energies + floors), _SMOOTHING_SIGMA_FRAMES, axis=0) @ _BAND_WEIGHTS
        changes[:-step_frames] = levels[step_frames:] - levels[:-step_frames]
        changes[~is_speech] = 0
    return AudioEnvelope(changes, is_speech)


def _compute_band_energies(chunk: AudioChunk) -> np.ndarray:
    """Return the energy in each band, for a window centered on the start of each acoustic frame of `chunk`."""
    samples = np.pad(chunk.samples.astype(np.float32), (SAMPLES_PER_ACOUSTIC_FRAME, 0), "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW_SAMPLES)[::SAMPLES_PER_ACOUSTIC_FRAME]
    power = np.abs(np.fft.rfft(windows * np.hanning(_WINDOW_SAMPLES).astype(np.float32))) ** 2
    edges = [frequency * _WINDOW_SAMPLES // SAMPLE_RATE for frequency in _BAND_EDGES_HZ]
    return np.stack([power[:, start:stop].sum(axis=1) for start, stop in itertools.pairwise(edges)], axis=1)
