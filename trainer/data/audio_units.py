"""Quantizes the audio of each video frame into discrete units, which a model learns to predict from the lips.

The features are MFCCs and their deltas. They are split into groups, and each group has its own k-means codebook
(product quantization), so a frame has one unit per group and carries more information than a single cluster index.
"""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.datasets.cubes import AUDIO_FEATURE
from lipreading.errors import InvalidInputError

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset

# These constants and `compute_audio_features` define a stored codebook, so changing them needs a new run format.
GROUP_COUNT = 4
UNITS_PER_GROUP = 64
_MEL_BAND_COUNT = 26
_COEFFICIENT_COUNT = 12
_FEATURE_COUNT = 2 * _COEFFICIENT_COUNT
_ENERGY_FLOOR = 1e-4  # Relative to the clip's mean energy, so that digital silence is not an outlier.
_MAX_FIT_FRAMES = 50_000
_KMEANS_ITERATIONS = 20
_CLIPS_PER_READ = 64


@dataclass(frozen=True)
class AudioCodebook:
    """Holds the fitted quantizer. A run stores it, so that its targets stay the same when its clips change."""

    feature_scales: tuple[float, ...]  # The standard deviation of each feature.
    centroid_bytes: bytes  # Little-endian float16, with shape (groups, units per group, features per group).

    @classmethod
    def fit(cls, clips: ClipDataset, seed: int) -> Self:
        """Return a codebook that is fitted on a sample of the frames of `clips`."""
        import cv2

        rng = np.random.default_rng(seed)
        shuffled_rows = rng.permutation(clips.rows)
        row_count = np.searchsorted(np.cumsum(clips.frame_counts[shuffled_rows]), _MAX_FIT_FRAMES) + 1
        features = np.concatenate(list(_iter_features(clips, np.sort(shuffled_rows[:row_count]))))
        scales = features.std(axis=0)
        if not scales.all():
            raise InvalidInputError(
                f"The audio of the {clips.split} clips of {clips.dataset.location} is silent, so there is nothing "
                "to predict. Extract videos that have audible speech."
            )
        # k-means needs at least one sample per cluster.
        features = np.resize(features / scales, (max(len(features), UNITS_PER_GROUP), _FEATURE_COUNT))
        cv2.setRNGSeed(int(rng.integers(2**31)))
        criteria = (cv2.TERM_CRITERIA_MAX_ITER, _KMEANS_ITERATIONS, 0.0)
        centroids = [
            cv2.kmeans(group.copy(), UNITS_PER_GROUP, np.empty(0), criteria, 1, cv2.KMEANS_PP_CENTERS)[2]
            for group in np.split(features, GROUP_COUNT, axis=1)
        ]
        return cls(tuple(scales.tolist()), np.array(centroids, "<f2").tobytes())

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(tuple(stored["scales"]), base64.b64decode(stored["centroids"]))

    def to_json(self) -> dict[str, Any]:
        return {"scales": list(self.feature_scales), "centroids": base64.b64encode(self.centroid_bytes).decode()}

    def encode_features(self, features: np.ndarray) -> np.ndarray:
        """Return the unit IDs of `features`, with shape (frames, groups). Each group has its own range of IDs."""
        centroids = np.frombuffer(self.centroid_bytes, "<f2").reshape(GROUP_COUNT, UNITS_PER_GROUP, -1).astype("f4")
        scaled = features / np.array(self.feature_scales, np.float32)
        groups = scaled.reshape(len(features), GROUP_COUNT, -1).swapaxes(0, 1)
        distances = np.square(centroids).sum(axis=-1)[:, None] - 2 * groups @ centroids.swapaxes(1, 2)
        unit_ids = distances.argmin(axis=-1).T + UNITS_PER_GROUP * np.arange(GROUP_COUNT)
        return np.asarray(unit_ids, np.int16)


class AudioUnits:
    """Holds the unit IDs of every frame of `clips`, which take 8 bytes per frame. It reads their audio once."""

    def __init__(self, clips: ClipDataset, codebook: AudioCodebook) -> None:
        self._frame_counts = clips.frame_counts
        selected_counts = clips.frame_counts[clips.rows]
        self._offsets = np.zeros(len(clips.frame_counts), int)
        self._offsets[clips.rows] = np.cumsum(selected_counts) - selected_counts
        unit_ids = [codebook.encode_features(features) for features in _iter_features(clips, clips.rows)]
        self._unit_ids = np.concatenate([np.empty((0, GROUP_COUNT), np.int16), *unit_ids])

    def get_windows(self, rows: np.ndarray, start_frames: np.ndarray, frame_count: int) -> np.ndarray:
        """Return the unit IDs of a window of each row, as (rows, `frame_count`, groups). Edge frames pad a clip."""
        frame_indices = np.clip(start_frames[:, None] + np.arange(frame_count), 0, self._frame_counts[rows, None] - 1)
        return self._unit_ids[self._offsets[rows, None] + frame_indices].astype(np.int32)


def list_unit_names() -> tuple[str, ...]:
    """Return the class name of each unit ID."""
    return tuple(f"<unit {unit_id}>" for unit_id in range(GROUP_COUNT * UNITS_PER_GROUP))


def compute_audio_features(audio: np.ndarray) -> np.ndarray:
    """Return each MFCC followed by its delta, as (frames, features), for the int16 `audio` of one clip.

    The clip's mean is subtracted, which removes the gain and the microphone. The lips show neither.
    """
    hop = SAMPLES_PER_FRAME // 2
    samples = np.pad(audio.ravel().astype(np.float32), hop // 2)
    windows = sliding_window_view(samples, SAMPLES_PER_FRAME)[::hop]  # Two per frame, symmetric about its center.
    window_function, mel_filters, dct_matrix = _build_mfcc_matrices()
    spectrum = np.fft.rfft(windows * window_function)
    energies = (np.square(spectrum.real) + np.square(spectrum.imag)) @ mel_filters
    log_energies = np.log(energies + _ENERGY_FLOOR * energies.mean(axis=0) + 1)
    coefficients = log_energies.reshape(len(audio), 2, -1).mean(axis=1) @ dct_matrix
    coefficients -= coefficients.mean(axis=0)
    padded = np.concatenate([coefficients[:1], coefficients, coefficients[-1:]])
    return np.stack([coefficients, padded[2:] - padded[:-2]], axis=-1).reshape(len(audio), -1)


def _iter_features(clips: ClipDataset, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the features of the frames of `rows` in order, for several clips at a time."""
    batches = [rows[start : start + _CLIPS_PER_READ] for start in range(0, len(rows), _CLIPS_PER_READ)]
    for blobs in clips.iter_blob_batches(batches, AUDIO_FEATURE.name):
        # The whole stored clip estimates the mean better than the frames that --frames selects.
        clip_features = [compute_audio_features(AUDIO_FEATURE.decode(blob[0].as_buffer())) for blob in blobs]
        yield np.concatenate([features[clips.view.frame_slice] for features in clip_features])


@cache
def _build_mfcc_matrices() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the Hann window, the triangular mel filters as (bins, bands), and the DCT as (bands, coefficients)."""
    mels = np.log1p(np.fft.rfftfreq(SAMPLES_PER_FRAME, 1 / SAMPLE_RATE) / 700)
    centers, spacing = np.linspace(0, mels[-1], _MEL_BAND_COUNT + 2, retstep=True)
    mel_filters = np.maximum(1 - np.abs(mels[:, None] - centers[1:-1]) / spacing, 0)
    phases = np.pi * np.outer(np.arange(_MEL_BAND_COUNT) + 0.5, np.arange(_COEFFICIENT_COUNT)) / _MEL_BAND_COUNT
    window_function = np.hanning(SAMPLES_PER_FRAME)
    return window_function.astype(np.float32), mel_filters.astype(np.float32), np.cos(phases).astype(np.float32)
