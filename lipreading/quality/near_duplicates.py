"""Finds re-encoded copies of clips from their signatures.

An index proposes a few neighbors for each clip, and `compute_distances` verifies them. A copy of poor quality is no
closer than another take of the word, so it is accepted only if its loudness, or the adjacent clips of the two videos,
also match.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lipreading.config import FPS
from lipreading.quality.loudness_signatures import compute_loudness_distances
from lipreading.quality.nearest_neighbors import NeighborIndex
from lipreading.quality.signatures import (
    LOUDNESS_INDEX,
    STABLE_COEFFICIENTS,
    compute_distances,
    compute_motion_fractions,
    normalize_vectors,
)

_NEIGHBOR_COUNT = 4
_FIRST_NEIGHBOR_COUNT = 2  # The others are verified only if one of these is close.
# The distance limit of a single clip is a fraction of the distance to its last neighbor, within these bounds.
_MIN_DISTANCE_LIMIT = 0.015
_MAX_DISTANCE_LIMIT = 0.025
_DISTANCE_LIMIT_RATIO = 0.16
_MAX_DISTANCE_RATIO = 0.6  # To the last neighbor. Where many takes are equally close, being close is no evidence.
_CONTEXT_RADIUS = 5  # In clips of the same video.
_MIN_CONTEXT_SIZE = 3
_FULL_CONTEXT_SIZE = 6
_MAX_CONTEXT_DISTANCE = 0.046  # For the geometric mean. It is proportionally lower for a smaller context.
_MAX_MEMBER_DISTANCE = 0.15
_LOUDNESS_NEIGHBOR_COUNT = 16  # Heavy compression moves the original down the list, and loudness is cheap to compare.
_MAX_LOUDNESS_DISTANCE = 0.03
_MAX_LOUDNESS_RATIO = 0.2  # To the neighbor of rank `_NEIGHBOR_COUNT`. A sound that many clips share is no evidence.
_CALIBRATION_FRAME_COUNT = 11
_CALIBRATION_MOTION_FRACTION = 0.06  # Few of the filmed mouths that set the limits exceed it.

_KEY_SHIFT_COUNT = 5
_KEY_HARMONIC_COUNT = 3
_KEY_APPEARANCE_WEIGHT = 1.5
_QUERY_BLOCK_SIZE = 16384
_PAIR_BLOCK_SIZE = 256
_VIDEO_STRIDE_MS = 2**36


@dataclass(frozen=True)
class SignedClips:
    """The arrays that describe a set of clips, with one row for each."""

    signatures: np.ndarray
    video_ids: np.ndarray  # Non-negative integers, which are equal for identical files.
    times_ms: np.ndarray

    @cached_property
    def positions(self) -> np.ndarray:
        """The time of each clip on an axis on which all videos follow each other."""
        return self.video_ids.astype(np.int64) * _VIDEO_STRIDE_MS + self.times_ms

    @cached_property
    def center_frames(self) -> np.ndarray:
        return self.times_ms * FPS // 1000

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.positions, kind="stable")


def find_near_duplicates(clips: SignedClips, candidates: SignedClips) -> np.ndarray:
    """Return for each of `clips` the index of the candidate that it is a copy of, or -1.

    Clips of identical files never match, since adjacent words share frames and their times are exact evidence.
    """
    if not len(clips.signatures) or not len(candidates.signatures):
        return np.full(len(clips.signatures), -1)
    neighbors = _find_neighbors(clips, candidates)
    loudness_matches = _match_loudness(clips, candidates, neighbors)
    image_matches = _match_images(clips, candidates, neighbors[:, :_NEIGHBOR_COUNT])
    return np.where(loudness_matches >= 0, loudness_matches, image_matches)


def _match_loudness(clips: SignedClips, candidates: SignedClips, neighbors: np.ndarray) -> np.ndarray:
    """Return for each of `clips` the one of its `neighbors` that has the same loudness and similar images, or -1."""
    loudness = clips.signatures[:, :, LOUDNESS_INDEX]
    rows = np.flatnonzero(loudness.any(axis=1))
    distances, shifts = compute_loudness_distances(
        loudness[rows, None], candidates.signatures[neighbors[rows], :, LOUDNESS_INDEX]
    )
    distances[neighbors[rows] < 0] = 1
    limits = np.minimum(_MAX_LOUDNESS_RATIO * np.sort(distances)[:, _NEIGHBOR_COUNT - 1], _MAX_LOUDNESS_DISTANCE)
    close_neighbors = np.where(distances < limits[:, None], neighbors[rows], -1)
    image_distances, _ = _compute_pair_distances(clips, candidates, rows[:, None], close_neighbors, shifts)
    best_neighbors = close_neighbors[np.arange(len(rows)), image_distances.argmin(axis=1)]
    matches = np.full(len(neighbors), -1)
    matches[rows] = np.where(image_distances.min(axis=1) < _MAX_MEMBER_DISTANCE, best_neighbors, -1)
    return matches


def _match_images(clips: SignedClips, candidates: SignedClips, neighbors: np.ndarray) -> np.ndarray:
    """Return for each of `clips` the candidate that its images, or those of its context, are a copy of, or -1."""
    matches = np.full(len(neighbors), -1)
    rows = np.arange(len(matches))
    distances = _compute_pair_distances(clips, candidates, rows[:, None], neighbors[:, :_FIRST_NEIGHBOR_COUNT])[0]
    rows = rows[distances.min(axis=1) < _MAX_CONTEXT_DISTANCE]
    other_neighbors = neighbors[rows, _FIRST_NEIGHBOR_COUNT:]
    other_distances, _ = _compute_pair_distances(clips, candidates, rows[:, None], other_neighbors)
    distances = np.concatenate([distances[rows], other_distances], axis=1)
    is_distinct = distances.min(axis=1) < _MAX_DISTANCE_RATIO * distances.max(axis=1)
    seeds = rows[is_distinct]
    distances = distances[is_distinct]
    seed_matches = neighbors[seeds, distances.argmin(axis=1)]

    # On a face with little detail, such as a rendered one, motion dominates and different takes are much closer.
    excess_motion = np.maximum(compute_motion_fractions(clips.signatures[seeds]) / _CALIBRATION_MOTION_FRACTION, 1)
    limit_scales = excess_motion**-1.5
    members, counterparts = _match_contexts(clips, candidates, seeds, seed_matches, limit_scales)
    matches[members] = counterparts
    limits = np.clip(_DISTANCE_LIMIT_RATIO * distances.max(axis=1), _MIN_DISTANCE_LIMIT, _MAX_DISTANCE_LIMIT)
    is_copy = distances.min(axis=1) < limit_scales * limits
    matches[seeds[is_copy]] = seed_matches[is_copy]
    return matches


def _find_neighbors(clips: SignedClips, candidates: SignedClips) -> np.ndarray:
    """Return the `_LOUDNESS_NEIGHBOR_COUNT` candidates with the nearest keys to each of `clips`, padded with -1."""
    radius = clips.signatures.shape[1] // 4
    shifts = np.unique(np.linspace(-radius, radius, _KEY_SHIFT_COUNT).round().astype(int))
    key_frame_count = clips.signatures.shape[1] - 2 * radius
    index = NeighborIndex(_compute_keys(candidates.signatures, key_frame_count, 0))
    neighbors = np.empty((len(clips.signatures), _LOUDNESS_NEIGHBOR_COUNT), int)
    for start in range(0, len(neighbors), _QUERY_BLOCK_SIZE):
        block = slice(start, start + _QUERY_BLOCK_SIZE)
        keys = np.stack([_compute_keys(clips.signatures[block], key_frame_count, shift) for shift in shifts], axis=1)
        results = index.search(keys.reshape(-1, keys.shape[2]), _NEIGHBOR_COUNT)
        indices, similarities = (result.reshape(len(keys), -1) for result in results)
        similarities[candidates.video_ids[indices] == clips.video_ids[block, None]] = -np.inf
        rows = np.arange(len(keys))
        for rank in range(_LOUDNESS_NEIGHBOR_COUNT):
            best = similarities.argmax(axis=1)
            neighbors[block, rank] = np.where(np.isfinite(similarities[rows, best]), indices[rows, best], -1)
            similarities[indices == neighbors[block, rank, None]] = -np.inf
    return neighbors


def _compute_keys(signatures: np.ndarray, frame_count: int, shift: int) -> np.ndarray:
    """Return unit vectors of the appearance and slow motion in `frame_count` frames, `shift` frames off the center."""
    first_frame = (signatures.shape[1] - frame_count) // 2 + shift
    harmonics = np.arange(_KEY_HARMONIC_COUNT + 1)
    basis = np.cos(np.pi * np.outer(harmonics, np.arange(frame_count) + 0.5) / frame_count).astype(np.float32)
    keys = np.empty((len(signatures), len(harmonics) * len(STABLE_COEFFICIENTS)), np.float32)
    for start in range(0, len(keys), _QUERY_BLOCK_SIZE):
        frames = signatures[start : start + _QUERY_BLOCK_SIZE, first_frame : first_frame + frame_count]
        spectra = basis @ frames[:, :, STABLE_COEFFICIENTS].astype(np.float32)
        appearance = _KEY_APPEARANCE_WEIGHT * normalize_vectors(spectra[:, 0])
        motion = normalize_vectors(spectra[:, 1:].reshape(len(spectra), -1))
        keys[start : start + _QUERY_BLOCK_SIZE] = normalize_vectors(np.concatenate([appearance, motion], axis=1))
    return keys


def _match_contexts(
    clips: SignedClips, candidates: SignedClips, seeds: np.ndarray, seed_matches: np.ndarray, limit_scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clips around those `seeds` whose whole context matches, and their counterparts in `candidates`."""
    members, counterparts = _align_contexts(clips, candidates, seeds, seed_matches)
    distances, mean_distances = _compare_contexts(clips, candidates, seeds, seed_matches, members, counterparts)
    limits = _MAX_CONTEXT_DISTANCE * np.minimum((counterparts >= 0).sum(axis=1) / _FULL_CONTEXT_SIZE, 1)
    is_match = (mean_distances < limit_scales * limits)[:, None] & (distances < _MAX_MEMBER_DISTANCE)
    return members[is_match], counterparts[is_match]


def _compare_contexts(
    clips: SignedClips,
    candidates: SignedClips,
    seeds: np.ndarray,
    seed_matches: np.ndarray,
    members: np.ndarray,
    counterparts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances of `members` from `counterparts` at the offset of their seed, and each geometric mean.

    A copy keeps one time offset throughout, whereas another take of the sentence drifts.
    """
    has_context = (counterparts >= 0).sum(axis=1) >= _MIN_CONTEXT_SIZE
    counterparts = np.where(has_context[:, None], counterparts, -1)
    _, seed_shifts = _compute_pair_distances(clips, candidates, seeds, np.where(has_context, seed_matches, -1))
    offsets = seed_shifts + candidates.center_frames[seed_matches] - clips.center_frames[seeds]
    shifts = offsets[:, None] + clips.center_frames[members] - candidates.center_frames[counterparts]
    distances, _ = _compute_pair_distances(clips, candidates, members, counterparts, shifts)
    is_compared = counterparts >= 0
    log_distances = np.log(np.maximum(distances, _MIN_DISTANCE_LIMIT))
    return distances, np.exp((log_distances * is_compared).sum(axis=1) / is_compared.sum(axis=1).clip(min=1))


def _align_contexts(
    clips: SignedClips, candidates: SignedClips, seeds: np.ndarray, seed_matches: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clips around each of `seeds` in its video, and the candidates at the same offsets from its match.

    Where there is no such clip, the candidate is -1.
    """
    ranks = np.argsort(clips.order)[seeds, None] + np.arange(-_CONTEXT_RADIUS, _CONTEXT_RADIUS + 1)
    members = clips.order.take(ranks, mode="clip")
    targets = candidates.positions[seed_matches, None] + clips.positions[members] - clips.positions[seeds, None]
    positions = candidates.positions[candidates.order]
    counterparts = candidates.order[np.searchsorted((positions[:-1] + positions[1:]) // 2, targets)]
    is_valid = (ranks >= 0) & (ranks < len(clips.order)) & (clips.video_ids[members] == clips.video_ids[seeds, None])
    is_valid &= candidates.video_ids[counterparts] == candidates.video_ids[seed_matches, None]
    # Further apart, the two cubes would show different moments even in a copy.
    is_valid &= np.abs(candidates.positions[counterparts] - targets) < 1000 * _CALIBRATION_FRAME_COUNT / FPS
    return members, np.where(is_valid, counterparts, -1)


def _compute_pair_distances(
    clips: SignedClips,
    candidates: SignedClips,
    clip_indices: np.ndarray,
    candidate_indices: np.ndarray,
    shifts: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the results of `compute_distances` for each pair of indices. It is 1 where the candidate is -1."""
    distances = np.ones(candidate_indices.shape)
    used_shifts = np.zeros(candidate_indices.shape, int)
    clip_indices = np.broadcast_to(clip_indices, candidate_indices.shape)
    pairs = np.flatnonzero(candidate_indices >= 0)
    for start in range(0, len(pairs), _PAIR_BLOCK_SIZE):
        block = pairs[start : start + _PAIR_BLOCK_SIZE]
        distances.flat[block], used_shifts.flat[block] = compute_distances(
            clips.signatures[clip_indices.flat[block]],
            candidates.signatures[candidate_indices.flat[block]],
            None if shifts is None else shifts.flat[block],
        )
    # Different takes are closer in fewer frames.
    distances.flat[pairs] *= max(_CALIBRATION_FRAME_COUNT / clips.signatures.shape[1], 1)
    return distances, used_shifts
