"""Tracks all faces of a video in a single pass, and returns their tracklets for any window of frames."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from lipreading.media.frame import Frame
from lipreading.vision.landmarks.base import BoundingBox, FaceLandmarker, LandmarkFit, fit_iteratively
from lipreading.vision.tracking.detection_scheduler import LOOKBACK_FRAME_COUNT, DetectionScheduler
from lipreading.vision.tracking.face_tracker import FaceTracker, Observation, RoiCropper
from lipreading.vision.tracking.stabilization import compute_stabilized_motion, stabilize_observations

MAX_GAP_FRAMES = 4  # The number of frames of a word cube that may be filled from a neighboring frame.
_MAX_DETECTION_DELAY_FRAMES = 8  # The first detection covers the most scales, and a video often starts underexposed.
_MAX_FACE_COUNT = 8  # Tracked simultaneously. Larger faces have priority.
_LOCAL_SEARCH_TIMEOUT_FRAMES = 12  # For this long, a lost face is searched for at its last position.
_REIDENTIFICATION_TIMEOUT_FRAMES = 50  # For this long, a new detection can resume a lost face.


class Tracklet(NamedTuple):
    """One face over a window of frames."""

    observations: list[Observation | None]  # None where the mouth is not visible.
    lip_motion: float
    eye_midpoint: complex  # In face coordinates.
    box: BoundingBox  # At the center of the window.

    @property
    def gap_count(self) -> int:
        return self.observations.count(None)

    @property
    def center_index(self) -> int:
        """The index of the observation nearest to the center of the window."""
        indices = range(len(self.observations))
        return min(indices, key=lambda index: (self.observations[index] is None, abs(index - len(indices) // 2)))


class MultiFaceTracker:
    """Runs one `FaceTracker` per face. It buffers a few frames, and stores 2 kB per face and frame."""

    def __init__(
        self,
        landmarker: FaceLandmarker,
        start_index: int,
        scheduler: DetectionScheduler | None = None,
        detection_delay: int = 0,
        create_cropper: Callable[[], RoiCropper | None] = lambda: None,
    ) -> None:
        """Create a tracker whose first frame has `start_index`.

        The first detection runs after `detection_delay` frames, and its faces are tracked backward from there.
        `create_cropper` is called once for each new face.
        """
        self.landmarker = landmarker
        self.start_index = start_index
        self.next_index = start_index
        self.face_trackers: list[FaceTracker] = []
        # The size of the smallest face that was visible for longer than the lookback before it was detected.
        self.min_late_face_size = math.inf
        self._scheduler = scheduler or DetectionScheduler(landmarker)
        self._first_detection_index = start_index + detection_delay
        self._create_cropper = create_cropper
        self._active_trackers: list[FaceTracker] = []
        self._frame_history: deque[Frame] = deque(maxlen=max(LOOKBACK_FRAME_COUNT, detection_delay + MAX_GAP_FRAMES))

    def add_frame(self, frame: Frame) -> None:
        """Process `frame` as the frame at `next_index`."""
        index = self.next_index
        self._active_trackers = [
            tracker
            for tracker in self._active_trackers
            if index - tracker.last_index <= _REIDENTIFICATION_TIMEOUT_FRAMES
        ]
        tracked_boxes: list[BoundingBox] = []
        for tracker in sorted(self._active_trackers, key=lambda tracker: -tracker.last_index):
            is_recent = index - tracker.last_index <= _LOCAL_SEARCH_TIMEOUT_FRAMES
            if is_recent and tracker.track_frame(frame, index, tracked_boxes):
                tracked_boxes.append(tracker.box)
        if tracked_boxes:
            self._start_tracks(frame, self._scheduler.detect_new_faces(frame.gray, index, tracked_boxes), tracked_boxes)
        elif index >= self._first_detection_index:
            for detections in self._scheduler.detect_first_face(frame.gray, index):
                self._start_tracks(frame, detections, tracked_boxes)
                if tracked_boxes:
                    other_detections = self._scheduler.detect_other_faces(frame.gray, index, tracked_boxes)
                    self._start_tracks(frame, other_detections, tracked_boxes)
                    break
        self._frame_history.appendleft(frame)
        self.next_index += 1

    def discard_before(self, frame_index: int) -> None:
        """Discard the observations before `frame_index`, to bound memory on an unbounded stream."""
        self.start_index = max(self.start_index, frame_index)
        self.face_trackers = [
            tracker
            for tracker in self.face_trackers
            if tracker.last_index >= frame_index or tracker in self._active_trackers
        ]
        for tracker in self.face_trackers:
            expired_indices = [index for index in tracker.observations if index < frame_index]
            for index in expired_indices:
                del tracker.observations[index]

    def build_tracklets(self, start_index: int, frame_count: int) -> list[Tracklet]:
        """Return the tracklets over `frame_count` frames from `start_index`.

        There is one for each face in the center frame, or else in the nearest frame that has a face.
        """
        indices = [
            min(max(index, self.start_index), self.next_index - 1)
            for index in range(start_index, start_index + frame_count)
        ]
        for anchor_index in sorted(indices, key=lambda index: abs(index - indices[frame_count // 2])):
            trackers = [tracker for tracker in self.face_trackers if anchor_index in tracker.observations]
            if trackers:
                return [_build_tracklet(tracker, indices, anchor_index) for tracker in trackers]
        return []

    def _start_tracks(self, frame: Frame, detections: list[BoundingBox], tracked_boxes: list[BoundingBox]) -> None:
        """Start tracking each untracked face among `detections`, and append its box to `tracked_boxes`."""
        index = self.next_index
        for box in sorted(detections, key=lambda box: -box.side):
            if len(tracked_boxes) >= _MAX_FACE_COUNT or box.has_overlap(tracked_boxes):
                continue
            fit = fit_iteratively(self.landmarker, frame.gray, box)
            if fit is None or BoundingBox.from_pose(fit.pose).has_overlap(tracked_boxes):
                continue
            tracker = self._resume_or_create_tracker(frame, fit)
            tracker.track_backward(
                (index - age, past_frame, self._get_boxes(index - age))
                for age, past_frame in enumerate(self._frame_history, 1)
            )
            tracked_boxes.append(tracker.box)
            oldest_index = index - len(self._frame_history)
            if (
                oldest_index > self.start_index
                and oldest_index in tracker.observations
                and oldest_index - 1 not in tracker.observations
            ):
                self.min_late_face_size = min(self.min_late_face_size, box.side)

    def _resume_or_create_tracker(self, frame: Frame, fit: LandmarkFit) -> FaceTracker:
        index = self.next_index
        for tracker in self._active_trackers:
            if tracker.last_index < index and tracker.try_resume(frame, index, fit):
                return tracker
        tracker = FaceTracker(self.landmarker, frame, index, fit, self._create_cropper())
        self.face_trackers.append(tracker)
        self._active_trackers.append(tracker)
        return tracker

    def _get_boxes(self, frame_index: int) -> list[BoundingBox]:
        return [
            BoundingBox.from_pose(tracker.observations[frame_index].pose)
            for tracker in self._active_trackers
            if frame_index in tracker.observations
        ]


def get_detection_delay(expected_frame_count: int) -> int:
    """Return the `detection_delay` for a tracker that will process about `expected_frame_count` frames."""
    return min(_MAX_DETECTION_DELAY_FRAMES, expected_frame_count // 2)


def _build_tracklet(tracker: FaceTracker, frame_indices: list[int], anchor_index: int) -> Tracklet:
    visible = {
        position: observation
        for position, observation in enumerate(map(tracker.observations.get, frame_indices))
        if observation and observation.is_mouth_visible
    }
    stabilized = dict(zip(visible, stabilize_observations(list(visible.values())), strict=True))
    return Tracklet(
        observations=[stabilized.get(position) for position in range(len(frame_indices))],
        lip_motion=compute_stabilized_motion(list(stabilized.values())) if stabilized else 0.0,
        eye_midpoint=tracker.eye_midpoint,
        box=BoundingBox.from_pose(tracker.observations[anchor_index].pose),
    )
