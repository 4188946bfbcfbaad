"""Crops the region of interest (ROI) from a window of frames, for each value of `--crop`."""

from dataclasses import dataclass, replace
from typing import cast

import cv2
import numpy as np

from lipreading.config import CubeSettings
from lipreading.media.frame import Frame, Image
from lipreading.vision.box_crop import DenseLandmarker, crop_landmark_boxes
from lipreading.vision.geometry import IDENTITY, SimilarityTransform
from lipreading.vision.landmarks.base import BoundingBox, FaceLandmarker
from lipreading.vision.lip_motion import compute_roi_motion, downsample_roi
from lipreading.vision.tracking.multi_face_tracker import Tracklet

# The geometry of a stable crop, by `--region`.
_REGION_WIDTHS = {"mouth": 1.5, "eyes": 2.0, "face": 2.8}  # In interocular distances.
_REGION_CENTERS = {"mouth": 0.0, "eyes": 1.0, "face": 0.45}  # 0 is the mouth, and 1 is the eye midpoint.
_MAX_CORRECTION_MAGNITUDE = 0.3  # A landmark fit that is farther from the tracked pose is an outlier.


@dataclass(frozen=True)
class RoiSequence:
    """The ROIs of consecutive frames, and their measurements."""

    pixels: np.ndarray  # uint8, of shape (frames, height, width).
    lip_movement: float
    face_size: float | None = None  # The interocular distance in source pixels.
    filled_frame_count: int = 0


def crop_window(
    frames: list[Frame],
    speaker: Tracklet | None,
    landmarker: FaceLandmarker | None,
    settings: CubeSettings,
    correction: SimilarityTransform | None = None,
) -> RoiSequence:
    """Return the ROIs of `frames`, as `settings` specify.

    Only the stable crop requires `speaker`. It uses `correction` if passed, and otherwise computes it with
    `compute_window_correction`.
    """
    if settings.crop == "stable":
        assert speaker and landmarker
        correction = correction or compute_window_correction(frames, speaker, landmarker)
        rois = _crop_stable_window(frames, speaker, correction, settings)
    elif settings.crop == "box":
        rois = _measure_rois(crop_landmark_boxes(frames, cast(DenseLandmarker, landmarker), settings), speaker)
    else:
        rois = _measure_rois(np.array([resize_full_frame(frame, settings) for frame in frames]))
    return apply_gamma(rois, settings.gamma)


def apply_gamma(rois: RoiSequence, gamma: float) -> RoiSequence:
    if gamma == 1:
        return rois
    lookup_table = np.round(255 * (np.arange(256) / 255) ** (1 / gamma)).astype(np.uint8)
    return replace(rois, pixels=lookup_table[rois.pixels])


def resize_full_frame(frame: Frame, settings: CubeSettings) -> Image:
    return cv2.resize(frame.gray, (settings.width, settings.height), interpolation=cv2.INTER_AREA)


def crop_aligned_roi(image: Image, pose: SimilarityTransform, eye_midpoint: complex, settings: CubeSettings) -> Image:
    """Return the stable crop of `image` for the face at `pose`."""
    # A whole face must fit into the shorter side. The mouth and the eyes span the width.
    span_pixels = min(settings.height, settings.width) if settings.region == "face" else settings.width
    center = _REGION_CENTERS[settings.region] * eye_midpoint
    scale = span_pixels / _REGION_WIDTHS[settings.region]
    return pose.warp_patch(image, center, scale, (settings.height, settings.width))


def fill_gaps(rois: dict[int, Image], frame_count: int) -> np.ndarray:
    """Stack `rois` by index into `frame_count` frames. Gaps are forward-filled, and a leading gap is back-filled."""
    stack = [rois[min(rois)]]
    for index in range(1, frame_count):
        stack.append(rois.get(index, stack[-1]))
    return np.array(stack)


def compute_window_correction(
    frames: list[Frame], speaker: Tracklet, landmarker: FaceLandmarker
) -> SimilarityTransform:
    """Return the transform that aligns the central pose of `speaker` with a landmark fit.

    Head rotation or an open jaw offsets the tracked pose from the mouth.
    """
    observation = speaker.observations[speaker.center_index]
    if not observation or observation.is_landmark_fit:
        return IDENTITY
    return compute_landmark_correction(frames[speaker.center_index].gray, observation.pose, landmarker)


def compute_landmark_correction(
    image: Image, pose: SimilarityTransform, landmarker: FaceLandmarker
) -> SimilarityTransform:
    """Return the delta from `pose` to a landmark fit in `image`, or the identity if the fit fails or is an outlier."""
    fit = landmarker.fit_landmarks(image, BoundingBox.from_pose(pose))
    if fit is None:
        return IDENTITY
    delta = pose.compute_delta(fit.pose)
    return delta if delta.magnitude <= _MAX_CORRECTION_MAGNITUDE else IDENTITY


def _crop_stable_window(
    frames: list[Frame], speaker: Tracklet, correction: SimilarityTransform, settings: CubeSettings
) -> RoiSequence:
    poses = {
        index: observation.pose.compose(correction)
        for index, observation in enumerate(speaker.observations)
        if observation
    }
    rois = {
        index: crop_aligned_roi(frames[index].gray, pose, speaker.eye_midpoint, settings)
        for index, pose in poses.items()
    }
    return RoiSequence(
        pixels=fill_gaps(rois, len(frames)),
        lip_movement=speaker.lip_motion,
        face_size=abs(poses[speaker.center_index].axis),
        filled_frame_count=speaker.gap_count,
    )


def _measure_rois(pixels: np.ndarray, speaker: Tracklet | None = None) -> RoiSequence:
    """Add the measurements to the unaligned ROIs in `pixels`.

    Landmark boxes jitter even on a static face, so the lip motion of `speaker` is preferred where it is available.
    """
    if speaker:
        observation = speaker.observations[speaker.center_index]
        if observation:
            return RoiSequence(pixels, speaker.lip_motion, abs(observation.pose.axis))
    return RoiSequence(pixels, compute_roi_motion([downsample_roi(roi) for roi in pixels]))
