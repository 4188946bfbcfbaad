"""Detects speakers that are out of distribution (OOD) for a model, from the image gradients around the mouth.

The detector reads the cube and not the model's activations, so it works with every architecture and backend.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np

MAX_IN_DISTRIBUTION_SCORE = 1

# Runs and exports store values of this descriptor, so a change to these constants requires new format versions.
_FRAME_COUNT = 6
_FRAME_HEIGHT = 30
_FRAME_WIDTH = 50
_GRID_ROW_COUNT = 4
_GRID_COLUMN_COUNT = 3  # The columns cover half of the width, since the two halves are mirrored and summed.
_DIRECTION_COUNT = 4
DESCRIPTOR_SIZE = _GRID_ROW_COUNT * _GRID_COLUMN_COUNT * _DIRECTION_COUNT

_SEGMENTS_PER_SEQUENCE = 7
_SEGMENT_FRAME_COUNT = 11

type _Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class SpeakerOodDetector:
    """Holds an ellipsoid in descriptor space for each training speaker. No image can be recovered from it.

    The fields are tuples, so that detectors can be compared and hashed.
    """

    centers: _Matrix  # (speakers, DESCRIPTOR_SIZE)
    radii: tuple[float, ...]  # (speakers,)
    whitening: _Matrix  # (DESCRIPTOR_SIZE, DESCRIPTOR_SIZE): makes the within-speaker variation isotropic.

    def __post_init__(self) -> None:
        centers, _, whitening = self._arrays
        actual_shapes = (centers.shape, whitening.shape)
        expected_shapes = ((len(self.radii), DESCRIPTOR_SIZE), (DESCRIPTOR_SIZE, DESCRIPTOR_SIZE))
        if actual_shapes != expected_shapes:
            raise ValueError(f"centers and whitening must have shapes {expected_shapes}, got {actual_shapes}")

    @classmethod
    def from_arrays(cls, centers: Any, radii: Any, whitening: Any) -> Self:
        """Create a detector from arrays or nested lists, rounded to the precision that is stored."""
        return cls(
            centers=tuple(map(_round_values, centers)),
            radii=_round_values(radii),
            whitening=tuple(map(_round_values, whitening)),
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls.from_arrays(stored["centres"], stored["radii"], stored["whitening"])

    def to_json(self) -> dict[str, Any]:
        return {
            "centres": [list(center) for center in self.centers],
            "radii": list(self.radii),
            "whitening": [list(row) for row in self.whitening],
        }

    def score_cubes(self, cubes: np.ndarray) -> np.ndarray:
        """Return the distance from each of `cubes` to the nearest speaker, in units of that speaker's radius."""
        centers, radii, whitening = self._arrays
        descriptors = np.stack([compute_descriptor(cube) for cube in cubes])
        offsets = (descriptors @ whitening)[:, None] - centers @ whitening
        return np.asarray((np.linalg.norm(offsets, axis=-1) / radii).min(axis=1))

    def score_sequence(self, cube: np.ndarray) -> float:
        """Return the median score of evenly spaced segments of a `cube` of any length."""
        segments = sample_segments(cube, np.linspace(0, 1, _SEGMENTS_PER_SEQUENCE))
        return float(np.median(self.score_cubes(segments)))

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.array(self.centers), np.array(self.radii), np.array(self.whitening)


def compute_descriptor(cube: np.ndarray) -> np.ndarray:
    """Return the appearance descriptor of `cube`: the gradient magnitudes in four directions on a coarse grid.

    The descriptor is invariant to brightness, contrast and horizontal flips.
    """
    frames = downsample_cube(cube).astype(np.float32)
    x_gradient = frames[:, 1:-1, 2:] - frames[:, 1:-1, :-2]
    y_gradient = frames[:, 2:, 1:-1] - frames[:, :-2, 1:-1]
    gradients = (x_gradient, -x_gradient, y_gradient, -y_gradient)
    magnitudes = np.stack([np.maximum(gradient, 0).mean(axis=0) for gradient in gradients], axis=-1)
    flipped = magnitudes[:, ::-1, [1, 0, 2, 3]]  # A flip also swaps the two horizontal directions.
    left_half = (magnitudes + flipped)[:, : magnitudes.shape[1] // 2]
    cell_height = len(left_half) // _GRID_ROW_COUNT
    cells = left_half.reshape(_GRID_ROW_COUNT, cell_height, _GRID_COLUMN_COUNT, -1, _DIRECTION_COUNT).mean(axis=(1, 3))
    return np.asarray(np.sqrt(cells.ravel() / max(float(cells.mean()), 1e-6)))


def sample_segments(cube: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return a word-length segment of `cube` at each of the relative `positions`, which range from 0 to 1.

    The descriptor of a whole sentence would depend on the fraction of it that is silence.
    """
    start_indices = (positions * max(len(cube) - _SEGMENT_FRAME_COUNT, 0)).round().astype(int)
    return cube.take(np.add.outer(start_indices, np.arange(_SEGMENT_FRAME_COUNT)), axis=0, mode="clip")


def downsample_cube(cube: np.ndarray) -> np.ndarray:
    """Return `cube` reduced to the fixed number and size of frames that `compute_descriptor` reads."""
    frames = cube[np.linspace(0, len(cube) - 1, _FRAME_COUNT).round().astype(int)]
    size = (_FRAME_WIDTH, _FRAME_HEIGHT)
    return np.stack([cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in frames])


def _round_values(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in values)
