"""Extracts ROI sequences of any length. Faces are cropped as frames arrive, so only the ROIs stay in memory."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from lipreading.config import CubeSettings
from lipreading.corpus.clip import FaceBox
from lipreading.media.frame import Frame, Image
from lipreading.vision.active_speaker import filter_by_face, select_active_speaker
from lipreading.vision.geometry import IDENTITY, SimilarityTransform
from lipreading.vision.landmarks.base import FaceLandmarker
from lipreading.vision.lip_motion import compute_roi_motion, downsample_roi
from lipreading.vision.roi import (
    RoiSequence,
    apply_gamma,
    compute_landmark_correction,
    crop_aligned_roi,
    fill_gaps,
    resize_full_frame,
)
from lipreading.vision.tracking.detection_scheduler import DetectionScheduler
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker, get_detection_delay
from lipreading.vision.tracking.stabilization import compute_stabilized_motion

_MOTION_WINDOW_FRAMES = 11  # MIN_LIP_MOTION was calibrated on windows of this length.
_MOTION_STRIDE_FRAMES = 5
_FIT_INTERVAL_FRAMES = 10
_FIT_HISTORY_LENGTH = 5
_CORRECTION_DEADBAND = 0.03  # A smaller change of the correction's magnitude is ignored.
_SMOOTHING_FACTOR = 0.1  # Of the exponential smoothing, per frame.


class SequenceExtractor:
    """Accumulates the ROIs of all faces in consecutive frames."""

    def __init__(
        self,
        settings: CubeSettings,
        landmarker: FaceLandmarker | None,
        start_index: int = 0,
        exhaustive: bool = False,
        expected_frame_count: int = 50,
    ) -> None:
        """Create an extractor for about `expected_frame_count` frames from `start_index`.

        `exhaustive` is passed to the `DetectionScheduler`. Without a `landmarker`, the full frame is the ROI.
        """
        self.next_index = start_index
        self._settings = settings
        self._full_frame_rois: deque[Image] = deque()
        self.tracker = None
        if landmarker:
            self.tracker = MultiFaceTracker(
                landmarker,
                start_index,
                scheduler=DetectionScheduler(landmarker, exhaustive=exhaustive),
                detection_delay=get_detection_delay(expected_frame_count),
                create_cropper=partial(_DriftCorrectingCropper, settings, landmarker),
            )

    @property
    def has_face(self) -> bool:
        """Whether a face is being tracked. It is always true for frames that are already cropped."""
        return self.tracker is None or bool(self.tracker.face_trackers)

    def add(self, frame: Frame) -> None:
        """Process `frame` as the frame at `next_index`."""
        if self.tracker:
            self.tracker.add_frame(frame)
        else:
            self._full_frame_rois.append(resize_full_frame(frame, self._settings))
        self.next_index += 1

    def trim_history(self, frame_count: int) -> None:
        """Discard all but the last `frame_count` frames, to bound memory on an unbounded stream."""
        if self.tracker:
            self.tracker.discard_before(self.next_index - frame_count)
        while len(self._full_frame_rois) > frame_count:
            self._full_frame_rois.popleft()

    def extract_latest(self, frame_count: int, face_box: FaceBox | None = None) -> tuple[RoiSequence, np.ndarray]:
        """Return the speaker's ROIs in the last `frame_count` frames, and the lip motion around each frame.

        The motion is NaN where the mouth is not visible. Raises `Rejected` if there is no unique speaker at `face_box`.
        """
        if not self.tracker:
            pixels = np.array(list(self._full_frame_rois)[-frame_count:])
            lip_movements = _compute_rolling_motion(compute_roi_motion, [downsample_roi(roi) for roi in pixels])
            return apply_gamma(RoiSequence(pixels, float(lip_movements.max())), self._settings.gamma), lip_movements
        tracklets = self.tracker.build_tracklets(self.next_index - frame_count, frame_count)
        speaker = select_active_speaker(filter_by_face(tracklets, face_box), max_gap_count=None)
        visible = {index: observation for index, observation in enumerate(speaker.observations) if observation}
        lip_movements = np.full(frame_count, np.nan)
        lip_movements[list(visible)] = _compute_rolling_motion(compute_stabilized_motion, list(visible.values()))
        visible_rois = {index: observation.roi for index, observation in visible.items() if observation.roi is not None}
        rois = RoiSequence(
            pixels=fill_gaps(visible_rois, frame_count),
            lip_movement=float(np.nanmax(lip_movements)),
            face_size=abs(visible[speaker.center_index].pose.axis),
            filled_frame_count=speaker.gap_count,
        )
        return apply_gamma(rois, self._settings.gamma), lip_movements


class _DriftCorrectingCropper:
    """A `RoiCropper` that converges smoothly to recent landmark fits, since a tracker's offset can last for minutes.

    Its state is immutable values only, because backward tracking uses a shallow copy.
    """

    def __init__(self, settings: CubeSettings, landmarker: FaceLandmarker) -> None:
        self._settings = settings
        self._landmarker = landmarker
        self._frame_count = 0
        self._recent_corrections = (IDENTITY,) * _FIT_HISTORY_LENGTH
        self._target_correction = IDENTITY
        self._correction = IDENTITY

    def __call__(self, image: Image, pose: SimilarityTransform, eye_midpoint: complex) -> Image:
        self._frame_count += 1
        if self._frame_count % _FIT_INTERVAL_FRAMES == 0:
            self._update_target(compute_landmark_correction(image, pose, self._landmarker))
        current = self._correction
        target = self._target_correction
        self._correction = SimilarityTransform(
            current.origin + _SMOOTHING_FACTOR * (target.origin - current.origin),
            current.axis + _SMOOTHING_FACTOR * (target.axis - current.axis),
        )
        return crop_aligned_roi(image, pose.compose(self._correction), eye_midpoint, self._settings)

    def _update_target(self, correction: SimilarityTransform) -> None:
        self._recent_corrections = (*self._recent_corrections[1:], correction)
        # Each fit moves with the jaw, so take the median of each real component.
        components = np.array(self._recent_corrections, complex).view(float)
        median = SimilarityTransform(*np.median(components, axis=0).view(complex).tolist())
        if self._target_correction.compute_delta(median).magnitude > _CORRECTION_DEADBAND:
            self._target_correction = median


def _compute_rolling_motion[T](compute_motion: Callable[[list[T]], float], samples: list[T]) -> np.ndarray:
    """Apply `compute_motion` to strided windows of `samples`, and interpolate the results to every sample."""
    centers = range(0, len(samples) + _MOTION_STRIDE_FRAMES // 2, _MOTION_STRIDE_FRAMES)
    max_start = len(samples) - _MOTION_WINDOW_FRAMES
    starts = [max(min(center - _MOTION_WINDOW_FRAMES // 2, max_start), 0) for center in centers]
    motions = [compute_motion(samples[start : start + _MOTION_WINDOW_FRAMES]) for start in starts]
    return np.interp(np.arange(len(samples)), centers, motions)
