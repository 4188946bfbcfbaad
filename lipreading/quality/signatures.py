"""Perceptual signatures of cubes, and a distance between them that re-encoding changes little.

A signature has the low-frequency DCT coefficients of each central frame. Two takes of a word by one speaker can
correlate at 0.96, which is more than many copies do, so the distance first discounts what differs in a copy: its
timing, brightness and mirroring, and the small offsets of its crop.
"""

from functools import cache

import numpy as np

ROW_COUNT = 8  # Of the coefficients of a frame.
COLUMN_COUNT = 12
COEFFICIENT_COUNT = ROW_COUNT * COLUMN_COUNT
LOUDNESS_INDEX = 0  # The mean brightness is not needed, so its coefficient stores the loudness of the frame.
_ASPECT_RATIO = 0.6  # Of the default cube.
_EPSILON = 1e-6

_ROWS, _COLUMNS = np.divmod(np.arange(COEFFICIENT_COUNT), COLUMN_COUNT)
_IS_SYMMETRIC = _COLUMNS % 2 == 0  # Whether mirroring leaves each coefficient unchanged.
_FREQUENCIES = np.hypot(_ROWS, _ASPECT_RATIO * _COLUMNS).astype(np.float32)
# The coefficients that mirroring and small offsets of the crop change least.
STABLE_COEFFICIENTS = np.flatnonzero(_IS_SYMMETRIC & (_ROWS < 6) & (_COLUMNS < 10) & (_FREQUENCIES > 0))


def compute_signatures(cubes: np.ndarray) -> np.ndarray:
    """Return the int8 signatures of `cubes`, with shape (cubes, frames, COEFFICIENT_COUNT)."""
    cube_count, frame_count, height, width = cubes.shape
    coefficients = cubes.reshape(-1, width).astype(np.float32) @ _get_dct_basis(width, COLUMN_COUNT).T
    coefficients = _get_dct_basis(height, ROW_COUNT) @ coefficients.reshape(-1, height, COLUMN_COUNT)
    coefficients = coefficients.reshape(cube_count, frame_count, -1) * (_FREQUENCIES > 0)  # Without the mean.
    # The lower limit keeps the rounding error of a blank cube from being amplified.
    scales = np.maximum(np.abs(coefficients).max(axis=(1, 2), keepdims=True), 0.1 * height * width)
    signatures: np.ndarray = np.rint(coefficients * (127 / scales)).astype(np.int8)
    return signatures


def compute_distances(
    first: np.ndarray, second: np.ndarray, shifts: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance of each signature in `first` from that in `second`, and its shift in frames.

    A distance is the geometric mean of the unexplained fractions of the images and of their motion, from 0 for a copy
    to 1. Frame i of `first` is compared with frame i + shift of `second`. Without `shifts`, the best are used.
    """
    first = _normalize_images(first)
    second = _normalize_images(second)
    is_mirrored = (first.mean(axis=1) * second.mean(axis=1))[:, ~_IS_SYMMETRIC].sum(axis=1) < 0
    first[is_mirrored] *= np.where(_IS_SYMMETRIC, 1, -1).astype(np.float32)
    frame_indices, overlap, shifts = _match_frames(first, second, shifts)
    second = second[np.arange(len(second))[:, None], frame_indices]
    weights = (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)
    residuals = _remove_crop_offsets(first - second, (first + second) / 2, overlap)
    image_error = np.einsum("pf,pfc,pfc->p", weights, residuals, residuals)
    motion_energies = np.array([_compute_variance(first, weights), _compute_variance(second, weights)])
    motion_error = _compute_variance(residuals, weights) / (motion_energies.sum(axis=0) + _EPSILON)
    # Without motion, nothing distinguishes a copy from another moment of the same shot.
    has_motion = motion_energies.min(axis=0) > 100 * _EPSILON
    return np.where(has_motion, np.sqrt(image_error * motion_error).clip(max=1), 1), shifts


def compute_motion_fractions(signatures: np.ndarray) -> np.ndarray:
    """Return the fraction of each signature's energy that varies over time."""
    fractions: np.ndarray = _normalize_images(signatures).var(axis=1).sum(axis=1)
    return fractions


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale `vectors` to unit length along their last axis, in place, and return them."""
    vectors /= np.sqrt(np.einsum("...c,...c->...", vectors, vectors))[..., None] + _EPSILON
    return vectors


def _normalize_images(signatures: np.ndarray) -> np.ndarray:
    """Return the frames of `signatures` as unit vectors, without their loudness."""
    images = signatures.astype(np.float32)
    images[..., LOUDNESS_INDEX] = 0
    return normalize_vectors(images)


def _match_frames(
    first: np.ndarray, second: np.ndarray, shifts: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the frame of `second` that each frame of `first` shows, whether it lies within `second`, and the shifts.

    Trimming shifts all frames equally, and another frame rate moves each by up to one more.
    """
    frame_count = first.shape[1]
    first = first - first.mean(axis=1, keepdims=True)
    second = second - second.mean(axis=1, keepdims=True)
    costs = np.square(first).sum(axis=2)[:, :, None] + np.square(second).sum(axis=2)[:, None]
    costs -= 2 * first @ second.swapaxes(1, 2)
    max_shift = frame_count // 3
    if shifts is None:
        shift_costs = [np.diagonal(costs, shift, 1, 2).mean(axis=1) for shift in range(-max_shift, max_shift + 1)]
        shifts = np.argmin(shift_costs, axis=0) - max_shift
    indices = np.arange(frame_count) + shifts.clip(-max_shift, max_shift)[:, None]
    is_adjacent = np.abs(np.arange(frame_count) - indices[:, :, None]) <= 1
    return np.where(is_adjacent, costs, np.inf).argmin(axis=2), (indices >= 0) & (indices < frame_count), shifts


def _remove_crop_offsets(differences: np.ndarray, images: np.ndarray, overlap: np.ndarray) -> np.ndarray:
    """Return what remains of `differences` after a least-squares fit of one small warp and blur of `images`."""
    operators = _get_warp_operators()
    images = (images * overlap[:, :, None]).reshape(-1, COEFFICIENT_COUNT)
    tangents = (images @ operators).reshape(len(operators), len(differences), -1).swapaxes(0, 1)
    gram = tangents @ tangents.swapaxes(1, 2) + 100 * _EPSILON * np.eye(len(operators), dtype=np.float32)
    amounts = np.linalg.solve(gram, tangents @ differences.reshape(len(differences), -1, 1))
    residuals: np.ndarray = differences - (amounts.swapaxes(1, 2) @ tangents).reshape(differences.shape)
    return residuals


def _compute_variance(frames: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the total variance over time of each sequence in `frames`, whose `weights` sum to 1."""
    deviations = frames - weights[:, None] @ frames
    variances: np.ndarray = np.einsum("pf,pfc,pfc->p", weights, deviations, deviations)
    return variances


@cache
def _get_dct_basis(size: int, count: int) -> np.ndarray:
    return np.cos(np.pi * np.outer(np.arange(count), (np.arange(size) + 0.5) / size)).astype(np.float32)


@cache
def _get_warp_operators() -> np.ndarray:
    """Return the matrices that map a frame's coefficients to their derivatives by gain, affine warps and blur."""
    identity_y, shift_y, scale_y, position_y = _build_axis_operators(ROW_COUNT)
    identity_x, shift_x, scale_x, position_x = _build_axis_operators(COLUMN_COUNT)
    factors = [
        (identity_y, identity_x),
        (shift_y, identity_x),
        (identity_y, shift_x),
        (scale_y, identity_x),
        (identity_y, scale_x),
        (position_y, shift_x),
        (shift_y, position_x),
    ]
    operators = np.array([*(np.kron(*pair) for pair in factors), np.diag(_FREQUENCIES**2)], np.float32)
    operators[:, 0] = 0  # A signature has no mean.
    return np.ascontiguousarray(operators.swapaxes(1, 2))


def _build_axis_operators(count: int, size: int = 64) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the matrices that map `count` DCT coefficients of f(x) to those of f, f', x f' and x f."""
    analysis = _get_dct_basis(size, count)
    synthesis = np.linalg.pinv(analysis)
    derivative = np.gradient(synthesis, axis=0) * size
    positions = np.linspace(-0.5, 0.5, size)[:, None]
    return np.eye(count), analysis @ derivative, analysis @ (positions * derivative), analysis @ (positions * synthesis)
