"""Compares the loudness of two clips, which a copy with audio repeats however much its images are compressed."""

from collections.abc import Sequence

import numpy as np

from lipreading.quality.signatures import LOUDNESS_INDEX, normalize_vectors

_MIN_OVERLAP_FRAME_COUNT = 8
_MIN_AUDIBLE_FRAME_COUNT = 6  # Fewer nonzero frames, as after a noise gate, can match by chance.
_MIN_VARIANCE = 0.02  # Of two unit vectors together. A constant sound, such as hum, identifies no recording.


def fill_loudness(signatures: np.ndarray, audio_weights: Sequence[Sequence[float] | None]) -> None:
    """Store the central `audio_weights` of each cube in `signatures`. A cube without audio keeps zeros."""
    rows = [index for index, weights in enumerate(audio_weights) if weights]
    if rows:
        weights = np.array([audio_weights[index] for index in rows])
        frame_count = signatures.shape[1]
        weights = weights[:, weights.shape[1] // 2 - frame_count // 2 :][:, :frame_count]
        # The square root preserves the precision of quiet frames.
        levels = np.sqrt(weights / weights.max(axis=1, keepdims=True).clip(min=1e-9))
        signatures[rows, :, LOUDNESS_INDEX] = np.rint(127 * levels)


def compute_loudness_distances(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the relative RMS difference of each pair of loudness sequences at its best shift, and that shift.

    The last axis of `first` and `second` is time, and the others are broadcast. Without audio, the distance is 1.
    """
    frame_count = first.shape[-1]
    max_shift = min(frame_count // 3, frame_count - _MIN_OVERLAP_FRAME_COUNT)
    distances = np.ones(np.broadcast_shapes(first.shape, second.shape)[:-1], np.float32)
    shifts = np.zeros(distances.shape, int)
    for shift in range(-max_shift, max_shift + 1):
        first_overlap = normalize_vectors(first[..., max(-shift, 0) : frame_count - max(shift, 0)].astype(np.float32))
        second_overlap = normalize_vectors(second[..., max(shift, 0) : frame_count + min(shift, 0)].astype(np.float32))
        variances = (first_overlap.var(axis=-1) + second_overlap.var(axis=-1)) * first_overlap.shape[-1]
        errors = np.sqrt(np.square(first_overlap - second_overlap).sum(axis=-1) / variances.clip(min=_MIN_VARIANCE))
        is_better = (errors < distances) & (variances > _MIN_VARIANCE)
        is_better &= np.count_nonzero(first_overlap, axis=-1) >= _MIN_AUDIBLE_FRAME_COUNT
        distances[is_better] = errors[is_better]
        shifts[is_better] = shift
    return distances, shifts
