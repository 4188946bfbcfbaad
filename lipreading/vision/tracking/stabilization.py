"""Removes drift corrections from consecutive observations, where they would be measured as lip motion."""

import cmath
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from lipreading.media.frame import Image
from lipreading.vision.face_patch import resample_face_patch
from lipreading.vision.geometry import SimilarityTransform
from lipreading.vision.lip_motion import compute_lip_motion
from lipreading.vision.tracking.face_tracker import CORRECTION_FRAME_COUNT, REFIT_INTERVAL_FRAMES, Observation

# Over more frames, the drift would be larger than the corrections that are removed.
MAX_STABILIZED_FRAMES = REFIT_INTERVAL_FRAMES + CORRECTION_FRAME_COUNT


def stabilize_observations(observations: Sequence[Observation]) -> list[Observation]:
    """Return `observations` aligned to the central one, or unchanged if they exceed `MAX_STABILIZED_FRAMES`."""
    if len(observations) > MAX_STABILIZED_FRAMES:
        return list(observations)
    return [_align_observation(observation, observations[len(observations) // 2]) for observation in observations]


def stabilize_patches(observations: Sequence[Observation]) -> list[Image]:
    return [observation.patch for observation in stabilize_observations(observations)]


def compute_stabilized_motion(observations: Sequence[Observation]) -> float:
    """Return the mean lip motion of `observations`, over equal chunks that are short enough to stabilize."""
    chunk_count = math.ceil(len(observations) / MAX_STABILIZED_FRAMES)
    bounds = itertools.pairwise(len(observations) * index // chunk_count for index in range(chunk_count + 1))
    return sum(compute_lip_motion(stabilize_patches(observations[start:stop])) for start, stop in bounds) / chunk_count


def _align_observation(observation: Observation, reference: Observation) -> Observation:
    """Return `observation` resampled to have the cumulative correction of `reference`."""
    if observation.cumulative_correction == reference.cumulative_correction:
        return observation
    translation, log_axis = observation.cumulative_correction
    reference_translation, reference_log_axis = reference.cumulative_correction
    delta = SimilarityTransform(reference_translation - translation, cmath.exp(reference_log_axis - log_axis))
    return replace(
        observation,
        pose=observation.pose.compose(delta),
        patch=resample_face_patch(observation.patch, delta),
        cumulative_correction=reference.cumulative_correction,
    )
