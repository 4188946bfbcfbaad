"""Tracks one face from frame to frame.

Landmarks are fitted once, and template matching then estimates the head motion. When the template stops matching, the
previous frame's patch replaces it. That introduces drift, which periodic landmark refits correct.
"""

import cmath
import copy
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from lipreading.media.frame import Frame, Image
from lipreading.vision.face_patch import MIDFACE_REGION, PATCH_SCALE, compute_correlation, extract_face_patch
from lipreading.vision.geometry import IDENTITY, SimilarityTransform
from lipreading.vision.landmarks.base import (
    BoundingBox,
    FaceLandmarker,
    LandmarkFit,
    detect_in_patch,
    fit_iteratively,
)
from lipreading.vision.occlusion import OcclusionDetector
from lipreading.vision.tracking.template import FaceTemplate, TemplateMatch

REFIT_INTERVAL_FRAMES = 25  # Refits occur only after the template has been replaced.
CORRECTION_FRAME_COUNT = 10  # A refit is applied gradually over this many frames, so that the ROI does not jump.
_MIN_TEMPLATE_SCORE = 0.9
_MAX_SCORE_DROP = 0.04  # Per frame. A larger drop may be a scene cut to a similar face.
_MIN_DETAIL_CORRELATION = 0.7
_MIN_MIDFACE_CORRELATION = 0.95
_LANDMARK_JITTER = 0.05  # The magnitude of a pose delta that landmark noise can explain.
_MAX_FAILED_REFIT_COUNT = 2  # After this many consecutive failures, the template has drifted off the face.


@dataclass(slots=True)
class Observation:
    """The state of one tracked face in one frame."""

    pose: SimilarityTransform
    patch: Image  # uint8
    is_mouth_visible: bool
    # The sums of all refit corrections so far: the translations, and the logarithms of the axis factors.
    cumulative_correction: tuple[complex, complex]
    is_landmark_fit: bool = False  # Whether the pose came from landmarks instead of template matching.
    roi: Image | None = None  # Set if the tracker has a `RoiCropper`.


type RoiCropper = Callable[[Image, SimilarityTransform, complex], Image]  # (image, pose, eye_midpoint) -> ROI


class FaceTracker:
    """Tracks the face of one landmark fit, and records its `observations` by frame index."""

    def __init__(
        self,
        landmarker: FaceLandmarker,
        frame: Frame,
        frame_index: int,
        fit: LandmarkFit,
        cropper: RoiCropper | None = None,
    ) -> None:
        self.observations: dict[int, Observation] = {}
        self.eye_midpoint = fit.eye_midpoint
        self._landmarker = landmarker
        self._cropper = cropper
        self._occlusion_detector = OcclusionDetector()
        self._failed_refit_count = 0
        self._correction_step = IDENTITY
        self._cumulative_correction = (0j, 0j)
        self._reset_template(frame, frame_index, TemplateMatch(1.0, fit.pose, extract_face_patch(frame.gray, fit.pose)))
        self.observations[frame_index].is_landmark_fit = True

    @property
    def box(self) -> BoundingBox:
        """The bounding box of the last observation."""
        return BoundingBox.from_pose(self._last_match.pose)

    def track_frame(self, frame: Frame, frame_index: int, occupied_boxes: list[BoundingBox]) -> bool:
        """Locate the face in `frame`, and return whether it was found outside the `occupied_boxes` of other faces."""
        if self._failed_refit_count >= _MAX_FAILED_REFIT_COUNT:
            return False
        match = self._locate_face(frame.gray, frame_index)
        if match is None or BoundingBox.from_pose(match.pose).has_overlap(occupied_boxes):
            return False
        is_adjacent = abs(frame_index - self.last_index) == 1
        self._velocity = match.pose.origin - self._last_match.pose.origin if is_adjacent else 0j
        self._record_observation(frame, frame_index, self._apply_drift_correction(frame.gray, frame_index, match))
        return True

    def try_resume(self, frame: Frame, frame_index: int, fit: LandmarkFit) -> bool:
        """Resume tracking at the newly detected `fit` if it is the lost face, and return whether it is."""
        match = self._verify_identity(FaceTemplate(self._last_match.patch).refine_pose(frame.gray, fit.pose))
        if match is None:
            return False
        self._reset_template(frame, frame_index, match._replace(score=1.0))
        self._needs_refit = True  # The match keeps the previous alignment, which may have drifted.
        return True

    def track_backward(self, history: Iterable[tuple[int, Frame, list[BoundingBox]]]) -> None:
        """Track through the frames before the detection.

        `history` yields (frame index, frame, boxes of other faces), with the most recent frame first.
        """
        backward_tracker = copy.copy(self)  # The shallow copy shares `observations`.
        backward_tracker._occlusion_detector = copy.copy(self._occlusion_detector)
        backward_tracker._cropper = copy.copy(self._cropper)
        for frame_index, frame, occupied_boxes in history:
            if frame_index in self.observations:
                break
            backward_tracker.track_frame(frame, frame_index, occupied_boxes)
        self._occlusion_detector.merge_reference(backward_tracker._occlusion_detector)

    def _reset_template(self, frame: Frame, frame_index: int, match: TemplateMatch) -> None:
        self._template = FaceTemplate(match.patch)
        self._velocity = 0j
        self._needs_refit = False
        self._last_fit_index = frame_index
        self._failed_refit_count = 0
        self._pending_step_count = 0
        self._record_observation(frame, frame_index, match)

    def _record_observation(self, frame: Frame, frame_index: int, match: TemplateMatch) -> None:
        is_mouth_visible = self._occlusion_detector.update_visibility(frame, match.pose, match.patch)
        self.observations[frame_index] = Observation(
            pose=match.pose,
            patch=cv2.convertScaleAbs(match.patch),
            is_mouth_visible=is_mouth_visible,
            cumulative_correction=self._cumulative_correction,
            roi=self._cropper(frame.gray, match.pose, self.eye_midpoint) if self._cropper else None,
        )
        self._last_match = match
        self.last_index = frame_index
        if is_mouth_visible:
            for step in (-1, 1):
                self._propagate_visibility(frame.gray, itertools.count(frame_index + step, step))

    def _propagate_visibility(self, image: Image, frame_indices: Iterable[int]) -> None:
        """Mark the occluded observations at `frame_indices` as visible, while they match the reference patch."""
        for observation in map(self.observations.get, frame_indices):
            if not observation or observation.is_mouth_visible or not observation.pose.is_mouth_in_bounds(image):
                return
            if not self._occlusion_detector.matches_reference(observation.patch.astype(np.float32)):
                return
            observation.is_mouth_visible = True

    def _locate_face(self, image: Image, frame_index: int) -> TemplateMatch | None:
        """Return the match of the face in `image`, or None if it is lost. This may replace the template."""
        last_pose = self._last_match.pose
        predicted_pose = last_pose
        if abs(self._velocity) > 0.3 * abs(last_pose.axis) / PATCH_SCALE:
            predicted_pose = SimilarityTransform(last_pose.origin + self._velocity, last_pose.axis)
        match = self._template.refine_pose(image, predicted_pose)
        has_score_dropped = match.score < self._last_match.score - _MAX_SCORE_DROP
        if match.score >= _MIN_TEMPLATE_SCORE and (not has_score_dropped or self._verify_identity(match)):
            return match

        initial_pose = match.pose if match.score > 0.8 else predicted_pose
        fallback = self._match_previous_patch(image, frame_index, initial_pose, predicted_pose)
        if fallback is None:
            return None
        if abs(fallback.pose.origin - match.pose.origin) > abs(last_pose.axis) / PATCH_SCALE:
            # The template may have failed only because of fast motion.
            match = self._template.refine_pose(image, fallback.pose)
            if match.score >= _MIN_TEMPLATE_SCORE:
                return match
        self._template = FaceTemplate(fallback.patch)
        self._needs_refit = True
        return fallback._replace(score=1.0)

    def _match_previous_patch(
        self, image: Image, frame_index: int, initial_pose: SimilarityTransform, predicted_pose: SimilarityTransform
    ) -> TemplateMatch | None:
        """Match the previous frame's patch in `image`, with increasingly expensive methods."""
        template = FaceTemplate(self._last_match.patch)
        match = self._verify_identity(template.refine_pose(image, initial_pose))
        if match is None or match.score < _MIN_TEMPLATE_SCORE:
            match = self._verify_identity(template.search_neighborhood(image, self._last_match.pose)) or match
        if match is None:  # Closed eyes can bias the alignment away from a face that has not moved.
            patch = extract_face_patch(image, predicted_pose)
            match = self._verify_identity(TemplateMatch(0.5, predicted_pose, patch))
        if match is None and abs(frame_index - self.last_index) == 1:
            match = self._detect_near_last_box(image, template)
        return match

    def _detect_near_last_box(self, image: Image, template: FaceTemplate) -> TemplateMatch | None:
        """Run the detector around the last box, to recover from an abrupt change of scale or roll."""
        transform = SimilarityTransform(self.box.center, self.box.transform.axis / 100)
        for box in detect_in_patch(self._landmarker, image, transform, size=(200, 200), min_face_size=72):
            fit = fit_iteratively(self._landmarker, image, box)
            if fit is None:
                continue
            match = self._verify_identity(template.refine_pose(image, fit.pose))
            if match is not None:
                return match
        return None

    def _verify_identity(self, match: TemplateMatch) -> TemplateMatch | None:
        """Return `match` if it shows the last observed face, or None, as for another person after a scene cut."""
        if match.score < 0.5:
            return None
        patches = (match.patch, self._last_match.patch)
        is_same_face = (
            match.score >= 0.95
            # All faces have similar low frequencies, so only high-pass detail distinguishes identities.
            or compute_correlation(*(patch - cv2.GaussianBlur(patch, (0, 0), 3) for patch in patches))
            >= _MIN_DETAIL_CORRELATION
            # A blink of high-contrast eyes can fail both other criteria.
            or compute_correlation(*(patch[MIDFACE_REGION] for patch in patches)) >= _MIN_MIDFACE_CORRELATION
        )
        return match if is_same_face else None

    def _apply_drift_correction(self, image: Image, frame_index: int, match: TemplateMatch) -> TemplateMatch:
        """Refit the landmarks if that is due, and return `match` after one pending correction step, if any."""
        refit_interval = REFIT_INTERVAL_FRAMES / (1 + self._failed_refit_count)
        if self._needs_refit and abs(frame_index - self._last_fit_index) >= refit_interval:
            self._refit_landmarks(image, frame_index, match.pose)
        if not self._pending_step_count:
            return match
        self._pending_step_count -= 1
        step = self._correction_step
        translation, log_axis = self._cumulative_correction
        self._cumulative_correction = (translation + step.origin, log_axis + cmath.log(step.axis))
        pose = match.pose.compose(step)
        patch = extract_face_patch(image, pose)
        self._template = FaceTemplate(patch)
        return TemplateMatch(1.0, pose, patch)

    def _refit_landmarks(self, image: Image, frame_index: int, pose: SimilarityTransform) -> None:
        """Fit landmarks at `pose`, and schedule a correction if the tracker has drifted from them."""
        self._last_fit_index = frame_index
        box = BoundingBox.from_pose(pose)
        fit = self._landmarker.fit_landmarks(image, box) if self._landmarker.verify_face(image, box) else None
        if fit is None:
            self._failed_refit_count += 1
            return
        self._needs_refit = False
        self._failed_refit_count = 0
        drift = pose.compute_delta(fit.pose)
        if drift.magnitude > _LANDMARK_JITTER:
            self._correction_step = SimilarityTransform(
                drift.origin / CORRECTION_FRAME_COUNT, drift.axis ** (1 / CORRECTION_FRAME_COUNT)
            )
            self._pending_step_count = CORRECTION_FRAME_COUNT
