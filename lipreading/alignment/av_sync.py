"""Measures the audio-video offset by correlating lip velocities with spectral changes. It needs no text.

A score is a correlation in standard errors. It grows with the square root of the duration for a face that says the
audio, and is about standard normal for any other.
"""

from enum import StrEnum
from typing import NamedTuple

import numpy as np

from lipreading.audio.envelope import AudioEnvelope
from lipreading.audio.vad import ACOUSTIC_FRAME_RATE
from lipreading.config import FPS
from lipreading.vision.lip_tracks import SAMPLE_STRIDE, LipTrack

SAMPLES_PER_SECOND = FPS / SAMPLE_STRIDE
ACOUSTIC_FRAMES_PER_SAMPLE = round(ACOUSTIC_FRAME_RATE / SAMPLES_PER_SECOND)
MAX_OFFSET_SECONDS = 0.64
OFFSET_TOLERANCE_SECONDS = 0.05  # Recordings that are in sync measure up to this, so it is not corrected.
_OFFSET_STEP_SECONDS = 0.01
_MAX_OFFSET_STEPS = round(MAX_OFFSET_SECONDS / _OFFSET_STEP_SECONDS)
CANDIDATE_OFFSETS = np.round(np.arange(-_MAX_OFFSET_STEPS, _MAX_OFFSET_STEPS + 1) * _OFFSET_STEP_SECONDS, 2)
_VISUAL_LEAD_SECONDS = 0.02  # The median lag in GRID, whose audio is in sync. It is half a frame.
_CHANNEL_WEIGHTS = np.array([1, 0.6], np.float32)  # Opening and spreading.
_MIN_VELOCITY_SCALE = 0.1  # It keeps the noise of a still face from being amplified.

_MIN_SEARCH_SCORE = 4.0  # For the best of all candidate offsets.
_MIN_EXPECTED_SCORE = 3.3  # For an offset that is known in advance.
_MIN_REJECTION_SECONDS = 12.0  # Of speech with moving lips. With less, a true speaker may fail both thresholds.


class SyncStatus(StrEnum):
    IN_SYNC = "in_sync"
    OUT_OF_SYNC = "out_of_sync"
    TOO_SHORT = "too_short"


class SyncMeasurement(NamedTuple):
    status: SyncStatus
    offset: float  # The seconds by which the audio lags the video.
    score: float


class SyncCorrelator:
    """Correlates any lip track of one recording with its audio."""

    def __init__(self, envelope: AudioEnvelope) -> None:
        changes = envelope.changes
        if envelope.is_speech.any():
            changes = _compress_outliers(changes, changes[envelope.is_speech].std(axis=0) + 1e-3)
        self._changes = np.pad(changes, ((1, 1), (0, 0)))  # Indices outside the audio are clipped to the padding.

    def compute_products(self, track: LipTrack) -> np.ndarray:
        """Return the terms of the correlation, for each sample of `track` and each of `CANDIDATE_OFFSETS`."""
        velocities = track.velocities
        scales = np.maximum(np.sqrt(np.square(velocities).mean(axis=0)), _MIN_VELOCITY_SCALE)
        lags = np.round((CANDIDATE_OFFSETS + _VISUAL_LEAD_SECONDS) * ACOUSTIC_FRAME_RATE).astype(int)
        indices = track.samples[:, None] * ACOUSTIC_FRAMES_PER_SAMPLE + lags + 1
        changes = self._changes.take(indices, axis=0, mode="clip")
        products: np.ndarray = np.einsum(
            "slc,sc->sl", changes, _compress_outliers(velocities, scales) * _CHANNEL_WEIGHTS
        )
        return products


def compute_scores(products: np.ndarray) -> np.ndarray:
    """Return the score of `products`, which are summed over their first axis."""
    scores: np.ndarray = products.sum(axis=0) / np.sqrt(np.square(products).sum(axis=0) + 1e-6)
    return scores


def measure_sync(scores: np.ndarray, speech_seconds: float, expected_offset: float = 0.0) -> SyncMeasurement:
    """Return the measurement for the `scores` of `CANDIDATE_OFFSETS`, which cover `speech_seconds` of moving lips.

    The offset is `expected_offset` unless another one is clearly better.
    """
    is_expected = np.abs(CANDIDATE_OFFSETS - expected_offset) <= OFFSET_TOLERANCE_SECONDS
    expected_score = float(scores[is_expected].max())
    best_score = float(scores.max())
    # Syllables recur, so the true offset has weaker side peaks, which noise can raise slightly above it.
    if best_score >= max(_MIN_SEARCH_SCORE, expected_score + 0.25):
        return SyncMeasurement(SyncStatus.IN_SYNC, float(CANDIDATE_OFFSETS[scores.argmax()]), best_score)
    if expected_score >= _MIN_EXPECTED_SCORE:
        return SyncMeasurement(SyncStatus.IN_SYNC, expected_offset, expected_score)
    status = SyncStatus.OUT_OF_SYNC if speech_seconds >= _MIN_REJECTION_SECONDS else SyncStatus.TOO_SHORT
    return SyncMeasurement(status, expected_offset, best_score)


def _compress_outliers(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return `values` in units of `scales` and bounded, so that a scene cut or a click does not dominate a score."""
    compressed: np.ndarray = np.tanh(values / (1.5 * scales))
    return compressed
