"""The crop of Rochford (2019), for `--crop box`: the bounding box of the landmarks, in each frame independently."""

from typing import Protocol
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from lipreading.config import CubeSettings
from lipreading.errors import Rejected, RejectReason
from lipreading.media.frame import Frame, Image
from lipreading.utils import watchdog

_REGION_LANDMARKS = {"mouth": slice(48, 68), "eyes": slice(36, 48), "face": slice(0, 68)}
_RESIZED_SIDE_PIXELS = 224
_MARGIN_PIXELS = 10
# The windows of neighboring words overlap, so results are cached for the lifetime of each frame.
_landmark_cache: WeakKeyDictionary[Frame, tuple[Image, list[np.ndarray]]] = WeakKeyDictionary()


class DenseLandmarker(Protocol):
    """A landmarker that predicts all 68 points of the iBUG scheme."""

    def detect_landmarks(self, image: Image) -> list[np.ndarray]:
        """Return a (68, 2) array of pixel coordinates for each face in `image`."""


def crop_landmark_boxes(frames: list[Frame], landmarker: DenseLandmarker, settings: CubeSettings) -> np.ndarray:
    """Return the stacked ROIs of `frames`. Raises `Rejected` unless every frame has exactly one face."""
    rois = []
    for index, frame in enumerate(frames):
        image, faces = _detect_landmarks(frame, landmarker)
        if len(faces) != 1:
            reason = RejectReason.SEVERAL_FACES if faces else RejectReason.NO_FACE
            raise Rejected(reason, f"{len(faces)} faces in frame {index} of the window")
        rois.append(_crop_bounding_box(image, faces[0][_REGION_LANDMARKS[settings.region]], settings))
    return np.array(rois)


def _detect_landmarks(frame: Frame, landmarker: DenseLandmarker) -> tuple[Image, list[np.ndarray]]:
    """Return the resized grayscale image of `frame`, and the landmarks of each face in it."""
    if frame not in _landmark_cache:
        watchdog.reset_timer()
        gray = cv2.cvtColor(frame.to_bgr(), cv2.COLOR_BGR2GRAY)
        image = cv2.resize(gray, (_RESIZED_SIDE_PIXELS, _RESIZED_SIDE_PIXELS))
        _landmark_cache[frame] = (image, landmarker.detect_landmarks(image))
    return _landmark_cache[frame]


def _crop_bounding_box(image: Image, points: np.ndarray, settings: CubeSettings) -> Image:
    x, y, width, height = cv2.boundingRect(points)
    margin = _MARGIN_PIXELS
    region = image[max(y - margin, 0) : y + height + margin, max(x - margin, 0) : x + width + margin]
    if not region.size:
        raise Rejected(RejectReason.NO_FACE, f"the {settings.region} region is outside the frame")
    return cv2.resize(region, (settings.width, settings.height))
