"""Schedules the detection of faces that are not tracked yet.

A detection pass for small faces costs as much as decoding 100 frames. Passes therefore run in order of cost, stop at
the first face, and repeat at intervals proportional to their cost. The schedule depends only on frame indices and
content, so it is deterministic.
"""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.geometry import SimilarityTransform
from lipreading.vision.landmarks.base import BoundingBox, FaceLandmarker, detect_in_patch

# A detected face is tracked backward through this many frames, so passes at this interval miss no frame.
LOOKBACK_FRAME_COUNT = 12

_MIN_FACE_SIZE_PIXELS = 29
_MIN_FACE_FRACTION = 1 / 16  # Of the image's shorter side.
_PADDED_FACE_FRACTION = 0.3  # The minimum face size of a padded or rotated pass, on the same scale.
_DETECTOR_FACE_PIXELS = 72  # A pass scales its minimum face to this size, which determines its cost.
_MAX_PADDED_SIDE_PIXELS = 960
# Each level has the minimum face size as a fraction of the shorter side, and the roll in radians of a padded pass.
_PYRAMID_LEVELS = [
    (1 / 2, None),
    (1 / 4, None),
    (_PADDED_FACE_FRACTION, 0.0),
    (1 / 8, None),
    (_PADDED_FACE_FRACTION, 0.6),
    (_PADDED_FACE_FRACTION, -0.6),
    (_MIN_FACE_FRACTION, None),
]
_COARSE_LEVEL_COUNT = 2  # The low-resolution pyramid levels, which are fast and detect close-up faces.
_CENTER_CROP_FRACTION = 0.76  # Of the shorter side.
_MIN_REGION_SCALE = 1.14  # The detector needs a region this many times the size of a face.

_BASE_INTERVAL_FRAMES = 350  # For a pass at full resolution, which then costs a tenth as much as decoding.
# After a scene change, the first retry comes this many times sooner. Each failure doubles the delay.
_INITIAL_BACKOFF_DIVISOR = 8
_MAX_BACKOFF_EXPONENT = 8
_MAX_IMMEDIATE_ATTEMPTS = 6  # Of each coarse pass on consecutive frames, in exhaustive mode.
_TRACKING_INTERVAL_FACTOR = 4
_MIN_TRACKING_INTERVAL_FRAMES = 50

# A scene change is detected on a 32x24 thumbnail.
_PIXEL_CHANGE_THRESHOLD = 24  # In gray levels.
_MIN_CHANGED_PIXEL_COUNT = 3


@dataclass
class _DetectionPass:
    """One pyramid level and its scheduling state."""

    min_face_size: float  # In pixels.
    roll: float | None  # In radians, or None for an unpadded pass.
    search_interval: float  # In frames, while no face is tracked.
    tracking_interval: float  # In frames, while a face is tracked.
    last_index: float = -math.inf
    failure_count: int = 0  # Since a face was last tracked.
    failure_thumbnail: Image | None = None  # Of the frame of the last failure.


class DetectionScheduler:
    """Decides in which frames, and at which scales, the face detector runs."""

    def __init__(
        self, landmarker: FaceLandmarker, exhaustive: bool = False, expected_face_size: float = math.inf
    ) -> None:
        """Create a scheduler that runs the passes for faces down to `expected_face_size` pixels frequently.

        With `exhaustive`, it also searches for a lost face immediately, and for small faces next to large ones.
        """
        self._landmarker = landmarker
        self._exhaustive = exhaustive
        self._expected_face_size = expected_face_size
        self._image_shape: tuple[int, ...] = ()
        self._passes: list[_DetectionPass] = []
        self._last_tracked_index = -math.inf

    def detect_first_face(self, image: Image, frame_index: int) -> Iterator[list[BoundingBox]]:
        """Yield the detections of each pass that is due, while no face is tracked.

        The passes run lazily, and the caller stops at the first verified face.
        """
        passes = self._get_passes(image)
        thumbnail = _create_thumbnail(image)
        if _is_blank(image, thumbnail):
            return
        for level, detection_pass in enumerate(passes):
            if not self._is_due(detection_pass, level, frame_index, thumbnail):
                continue
            detection_pass.last_index = frame_index
            detection_pass.failure_count += 1
            detection_pass.failure_thumbnail = thumbnail
            if level == 0 and detection_pass.failure_count == 1:
                # A speaker is usually centered, and the center crop costs half as much as the full image.
                yield self._detect_in_region(image, _get_center_region(image), detection_pass.min_face_size)
            yield self._run_pass(image, detection_pass)

    def detect_other_faces(self, image: Image, frame_index: int, tracked_boxes: list[BoundingBox]) -> list[BoundingBox]:
        """Detect further faces, directly after `detect_first_face` has found `tracked_boxes`.

        The minimum size is 0.6 times that of the largest tracked face, or 0.25 times in exhaustive mode.
        """
        self._reset_backoff(frame_index)
        for detection_pass in self._passes:
            detection_pass.last_index = frame_index
        largest = max(tracked_boxes, key=lambda box: box.side)
        if self._exhaustive:
            return self._landmarker.detect_faces(image, max(largest.side / 4, _get_min_face_size(image)))
        height, width = image.shape
        min_face_size = max(0.6 * largest.side, _get_min_face_size(image))
        # The head and hair occlude the background, so only the regions around them are searched.
        left = round(largest.center.real - 0.68 * largest.side)
        right = round(largest.center.real + 0.68 * largest.side)
        top = round(largest.center.imag - 0.9 * largest.side)
        bottom = round(largest.center.imag + 0.62 * largest.side)
        regions = [(0, 0, left, height), (right, 0, width, height), (0, 0, width, top), (0, bottom, width, height)]
        detections = []
        for x0, y0, x1, y1 in regions:
            if min(x1 - x0, y1 - y0) >= _MIN_REGION_SCALE * min_face_size:
                detections += self._detect_in_region(image, (x0, y0, x1, y1), min_face_size)
        return detections

    def detect_new_faces(self, image: Image, frame_index: int, tracked_boxes: list[BoundingBox]) -> list[BoundingBox]:
        """Run at most one pass that is due, for faces down to about a quarter of the size of `tracked_boxes`."""
        self._reset_backoff(frame_index)
        for detection_pass in self._passes:
            if (
                frame_index - detection_pass.last_index >= detection_pass.tracking_interval
                and detection_pass.roll is None
                and detection_pass.min_face_size > max(box.side for box in tracked_boxes) / 6
            ):
                detection_pass.last_index = frame_index
                return self._run_pass(image, detection_pass)
        return []

    def _reset_backoff(self, frame_index: int) -> None:
        self._last_tracked_index = frame_index
        for detection_pass in self._passes:
            detection_pass.failure_count = 0
            detection_pass.failure_thumbnail = None

    def _is_due(self, detection_pass: _DetectionPass, level: int, frame_index: int, thumbnail: Image) -> bool:
        max_immediate_attempts = _MAX_IMMEDIATE_ATTEMPTS if level < _COARSE_LEVEL_COUNT else 1
        if self._exhaustive and detection_pass.failure_count < max_immediate_attempts:
            return True
        elapsed_frames = frame_index - max(detection_pass.last_index, self._last_tracked_index)
        if elapsed_frames >= detection_pass.search_interval:
            return True
        exponent = min(max(detection_pass.failure_count - 1, 0), _MAX_BACKOFF_EXPONENT)
        backoff_frames = detection_pass.search_interval / _INITIAL_BACKOFF_DIVISOR * 2**exponent
        return elapsed_frames >= backoff_frames and _has_scene_changed(thumbnail, detection_pass.failure_thumbnail)

    def _get_passes(self, image: Image) -> list[_DetectionPass]:
        """Return the passes for the size of `image`, and rebuild them if the size has changed."""
        if image.shape != self._image_shape:
            self._image_shape = image.shape
            shorter_side = min(image.shape)
            unique_levels = dict.fromkeys(
                (max(fraction * shorter_side, _get_min_face_size(image)), roll) for fraction, roll in _PYRAMID_LEVELS
            )
            self._passes = [
                self._create_pass(level, min_face_size, roll)
                for level, (min_face_size, roll) in enumerate(unique_levels)
            ]
        return self._passes

    def _create_pass(self, level: int, min_face_size: float, roll: float | None) -> _DetectionPass:
        if roll is None and min_face_size > self._expected_face_size / 2:
            return _DetectionPass(min_face_size, roll, LOOKBACK_FRAME_COUNT, LOOKBACK_FRAME_COUNT)
        padding_cost = 1 if roll is None else 2
        search_interval = _BASE_INTERVAL_FRAMES * (_DETECTOR_FACE_PIXELS / min_face_size) ** 2 * padding_cost
        tracking_interval = max(_TRACKING_INTERVAL_FACTOR * search_interval, _MIN_TRACKING_INTERVAL_FRAMES)
        if level < _COARSE_LEVEL_COUNT:
            search_interval = min(search_interval, LOOKBACK_FRAME_COUNT * (1 + 2 * level))
        if self._exhaustive:
            tracking_interval = search_interval
        return _DetectionPass(min_face_size, roll, search_interval, tracking_interval)

    def _detect_in_region(
        self, image: Image, region: tuple[int, int, int, int], min_face_size: float
    ) -> list[BoundingBox]:
        """Detect faces in the `region` (left, top, right, bottom), and return their boxes in image coordinates."""
        left, top, right, bottom = (max(edge, 0) for edge in region)
        boxes = self._landmarker.detect_faces(image[top:bottom, left:right], min_face_size)
        return [replace(box, center=box.center + complex(left, top)) for box in boxes]

    def _run_pass(self, image: Image, detection_pass: _DetectionPass) -> list[BoundingBox]:
        if detection_pass.roll is None:
            return self._landmarker.detect_faces(image, detection_pass.min_face_size)
        height, width = image.shape
        axis = cmath.rect(detection_pass.min_face_size / _DETECTOR_FACE_PIXELS, detection_pass.roll)
        transform = SimilarityTransform(complex(width - 1, height - 1) / 2, axis)
        # Padding lets the detector's window cross the border, for faces that fill the image or are partly outside it.
        padding = min(height, width) * (0.3 if detection_pass.roll else 0.6)
        patch_height = min(round((height + padding) / abs(axis)), _MAX_PADDED_SIDE_PIXELS)
        patch_width = min(round((width + padding) / abs(axis)), _MAX_PADDED_SIDE_PIXELS)
        boxes = detect_in_patch(self._landmarker, image, transform, (patch_height, patch_width), _DETECTOR_FACE_PIXELS)
        # The unpadded passes did not detect these faces, so they need verification.
        return [replace(box, is_low_confidence=True) for box in boxes]


def _get_min_face_size(image: Image) -> float:
    """Return the size in pixels of the smallest face that any pass detects in `image`."""
    return float(
        max(_MIN_FACE_SIZE_PIXELS, _MIN_FACE_FRACTION * min(image.shape), _MIN_FACE_FRACTION / 4 * max(image.shape))
    )


def _get_center_region(image: Image) -> tuple[int, int, int, int]:
    height, width = image.shape
    radius = round(_CENTER_CROP_FRACTION * min(image.shape) / 2)
    return width // 2 - radius, height // 2 - radius, width // 2 + radius, height // 2 + radius


def _create_thumbnail(image: Image) -> Image:
    return cv2.resize(cv2.resize(image, (64, 48), interpolation=cv2.INTER_NEAREST), None, fx=0.5, fy=0.5)


def _is_blank(image: Image, thumbnail: Image) -> bool:
    """Return whether `image` has a single gray level. Its `thumbnail` is checked first, for speed."""
    if thumbnail.std():
        return False
    min_value, max_value, _, _ = cv2.minMaxLoc(image)
    return min_value == max_value


def _has_scene_changed(thumbnail: Image, previous_thumbnail: Image | None) -> bool:
    if previous_thumbnail is None:
        return True
    changed_pixel_count = int(np.count_nonzero(cv2.absdiff(thumbnail, previous_thumbnail) > _PIXEL_CHANGE_THRESHOLD))
    return changed_pixel_count >= _MIN_CHANGED_PIXEL_COUNT
