"""The `FaceLandmarker` protocol, and the detection and fitting logic that all landmarkers share."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from lipreading.media.frame import Image
from lipreading.vision.geometry import SimilarityTransform

_BOX_SIDE = 2.55  # In interocular distances.
_BOX_CENTER = -0.65j  # In face coordinates.
_MAX_ROLL_RADIANS = np.radians(55)
_MAX_FIT_ITERATIONS = 3


@dataclass(frozen=True)
class BoundingBox:
    """A rotated square around a face, in pixels."""

    center: complex
    side: float
    roll: float = 0.0  # In radians.
    is_low_confidence: bool = False

    @classmethod
    def from_pose(cls, pose: SimilarityTransform) -> BoundingBox:
        return cls(pose.transform_point(_BOX_CENTER), abs(pose.axis) * _BOX_SIDE, float(np.angle(pose.axis)))

    @property
    def transform(self) -> SimilarityTransform:
        """The transform that maps the unit square around the origin to this box."""
        return SimilarityTransform(self.center, complex(self.side * np.exp(1j * self.roll)))

    def is_close_to(self, other: BoundingBox) -> bool:
        relative_shift = abs(self.center - other.center) / other.side
        scale_change = abs(self.side / other.side - 1)
        return relative_shift < 0.12 and scale_change < 0.15 and abs(self.roll - other.roll) < math.radians(10)

    def has_overlap(self, others: Iterable[BoundingBox]) -> bool:
        return any(abs(self.center - other.center) < max(self.side, other.side) / 2 for other in others)


class LandmarkFit(NamedTuple):
    """The face geometry that the tracker derives from landmarks."""

    pose: SimilarityTransform
    eye_midpoint: complex  # In face coordinates.

    @classmethod
    def from_landmarks(cls, left_eye: np.ndarray, right_eye: np.ndarray, lips: np.ndarray) -> LandmarkFit:
        """Build a fit from 6 points per eye and 12 outer lip points. Left and right are those of the image."""
        left_center = complex(left_eye.mean())
        right_center = complex(right_eye.mean())
        pose = SimilarityTransform(complex(lips.mean()), right_center - left_center)
        return cls(pose, ((left_center + right_center) / 2 - pose.origin) / pose.axis)


class FaceLandmarker(Protocol):
    """A face detector and a landmark model that operate on grayscale images."""

    def detect_faces(self, image: Image, min_face_size: float) -> list[BoundingBox]:
        """Return the roughly upright faces in `image` of at least `min_face_size` pixels.

        Faces over four times that size may be missed.
        """

    def fit_landmarks(self, image: Image, box: BoundingBox) -> LandmarkFit | None:
        """Return the fit of the face in `box`, or None if the model finds no face there."""

    def verify_face(self, image: Image, box: BoundingBox) -> bool:
        """Return whether `box`, which must be tightly aligned, contains a face."""


def suppress_overlaps[T](candidates: Iterable[T], get_box: Callable[[T], BoundingBox]) -> list[T]:
    """Apply non-maximum suppression to `candidates`, which must be in descending order of priority."""
    kept: list[T] = []
    for candidate in candidates:
        if not get_box(candidate).has_overlap(map(get_box, kept)):
            kept.append(candidate)
    return kept


def fit_iteratively(landmarker: FaceLandmarker, image: Image, box: BoundingBox) -> LandmarkFit | None:
    """Return the fit of the face in `box`, or None if `box` is a false positive.

    Landmark models are trained on upright faces that fill their box, so the fit is repeated until the box converges.
    """
    needs_verification = box.is_low_confidence
    for _ in range(_MAX_FIT_ITERATIONS):
        fit = landmarker.fit_landmarks(image, box)
        if fit is None:
            return None
        previous_box = box
        box = BoundingBox.from_pose(fit.pose)
        if box.is_close_to(previous_box):
            break
    else:
        needs_verification = True
    if needs_verification and (not landmarker.verify_face(image, box) or _is_upside_down(landmarker, image, box)):
        return None
    return None if abs(box.roll) > _MAX_ROLL_RADIANS else fit


def _is_upside_down(landmarker: FaceLandmarker, image: Image, box: BoundingBox) -> bool:
    """Return whether the content of `box` is a high-confidence face after a rotation by 180 degrees.

    An inverted face can be fitted, with its forehead as the mouth.
    """
    rotated = SimilarityTransform(box.center, -box.transform.axis / 85)
    detections = detect_in_patch(landmarker, image, rotated, size=(190, 190), min_face_size=72)
    return any(not detection.is_low_confidence for detection in detections)


def detect_in_patch(
    landmarker: FaceLandmarker,
    image: Image,
    transform: SimilarityTransform,
    size: tuple[int, int],
    min_face_size: float,
) -> list[BoundingBox]:
    """Detect faces in a warped patch of `image`, and return their boxes in image coordinates.

    `transform` maps patch pixels, relative to the patch center, to image pixels. `size` (height, width) and
    `min_face_size` are in patch pixels.
    """
    patch_center = complex(size[1] - 1, size[0] - 1) / 2
    roll = float(np.angle(transform.axis))
    return [
        BoundingBox(
            center=transform.transform_point(box.center - patch_center),
            side=box.side * abs(transform.axis),
            roll=box.roll + roll,
            is_low_confidence=box.is_low_confidence,
        )
        for box in landmarker.detect_faces(transform.warp_patch(image, 0, 1, size), min_face_size)
    ]


def resize_image(image: Image, scale: float) -> Image:
    """Return `image` resized by the factor `scale`, as a contiguous array."""
    if scale == 1:
        return np.ascontiguousarray(image)
    # Area interpolation is several times faster for a factor of exactly 0.5 than for any other.
    while scale < 0.5:
        even_sized = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
        image = cv2.resize(even_sized, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        scale = 2 * scale
    return cv2.resize(image, None, fx=scale, fy=scale)
