"""A landmarker that uses dlib's HOG face detector and its 68-point shape predictor."""

import tempfile
from contextlib import suppress
from pathlib import Path

import cv2
import dlib
import numpy as np

from lipreading.errors import InvalidInputError
from lipreading.media.frame import Image
from lipreading.utils import watchdog
from lipreading.vision.landmarks.base import BoundingBox, LandmarkFit, resize_image
from lipreading.vision.landmarks.download import get_cache_directory

_LANDMARK_COUNT = 68
_EYE_AND_LIP_INDICES = range(36, 60)
_DETECTOR_WINDOW_SIZE = 72  # The smallest face, in pixels, that the detector finds reliably.
_MIN_DETECTION_SCORE = 0.1
_MIN_CONFIDENT_SCORE = 0.75
_MIN_VERIFICATION_SCORE = 0.3  # For a face that has been aligned and centered.
_BOX_SHRINK_FACTOR = 0.88  # Boxes detected in a downscaled image are too large.
# The input of the shape predictor, in pixels.
_PREDICTOR_BOX_SIDE = 128
_PREDICTOR_PATCH_SIDE = 192


class DlibLandmarker:
    """The `FaceLandmarker` for `--faces dlib`."""

    def __init__(self, model_path: Path) -> None:
        self._detector = _load_frontal_detector()
        try:
            self._predictor = dlib.shape_predictor(str(model_path))
        except RuntimeError as error:
            raise InvalidInputError(
                f"{model_path} is not a dlib landmark model. Decompress it, or download it again."
            ) from error
        landmark_count = self._predictor(np.zeros((8, 8), np.uint8), dlib.rectangle(0, 0, 7, 7)).num_parts
        if landmark_count != _LANDMARK_COUNT:
            raise InvalidInputError(
                f"{model_path} predicts {landmark_count} landmarks, expected {_LANDMARK_COUNT}. "
                f"Pass a {_LANDMARK_COUNT}-point dlib model with --landmarks."
            )

    def detect_faces(self, image: Image, min_face_size: float) -> list[BoundingBox]:
        watchdog.reset_timer()
        scale = _DETECTOR_WINDOW_SIZE / min_face_size
        if min(image.shape) * scale < _DETECTOR_WINDOW_SIZE / 2:
            return []
        rectangles, scores, _ = self._detector.run(resize_image(image, scale), 0, _MIN_DETECTION_SCORE)
        return [
            BoundingBox(
                center=complex(rectangle.dcenter().x, rectangle.dcenter().y) / scale,
                side=_BOX_SHRINK_FACTOR * rectangle.width() / scale,
                is_low_confidence=score < _MIN_CONFIDENT_SCORE,
            )
            for rectangle, score in zip(rectangles, scores, strict=True)
        ]

    def fit_landmarks(self, image: Image, box: BoundingBox) -> LandmarkFit | None:
        patch = box.transform.warp_patch(image, 0, _PREDICTOR_BOX_SIDE, (_PREDICTOR_PATCH_SIDE, _PREDICTOR_PATCH_SIDE))
        start = (_PREDICTOR_PATCH_SIDE - _PREDICTOR_BOX_SIDE) // 2
        stop = (_PREDICTOR_PATCH_SIDE + _PREDICTOR_BOX_SIDE) // 2
        # The predictor compares pixel differences with fixed thresholds, so the contrast must be normalized.
        mean, std = (float(value[0, 0]) for value in cv2.meanStdDev(patch[start:stop, start:stop]))
        gain = 45 / max(std, 1.0)
        patch = cv2.addWeighted(patch, gain, patch, 0, 128 - gain * mean)
        shape = self._predictor(patch, dlib.rectangle(start, start, stop - 1, stop - 1))
        patch_points = np.array([complex(part.x, part.y) for part in map(shape.part, _EYE_AND_LIP_INDICES)])
        patch_center = complex(_PREDICTOR_PATCH_SIDE - 1, _PREDICTOR_PATCH_SIDE - 1) / 2
        points = box.center + box.transform.axis * (patch_points - patch_center) / _PREDICTOR_BOX_SIDE
        return LandmarkFit.from_landmarks(points[:6], points[6:12], points[12:])

    def verify_face(self, image: Image, box: BoundingBox) -> bool:
        patch = box.transform.warp_patch(image, 0, 80, (120, 120))
        rectangles, _, _ = self._detector.run(patch, 0, _MIN_VERIFICATION_SCORE)
        return bool(rectangles)

    def detect_landmarks(self, image: Image) -> list[np.ndarray]:
        """Return a (68, 2) array of pixel coordinates for each face in `image`, without any alignment."""
        shapes = [self._predictor(image, rectangle) for rectangle in self._detector(image, 1)]
        return [np.array([(part.x, part.y) for part in shape.parts()], np.int32) for shape in shapes]


def _load_frontal_detector() -> dlib.fhog_object_detector:
    """Load dlib's frontal face detector through a disk cache.

    Deserializing the built-in detector takes 250 ms, and loading a saved copy takes 1 ms.
    """
    filename = f"frontal-face-detector-{dlib.__version__}.svm"
    with suppress(RuntimeError):  # The file is missing or corrupt, or the executor has no home directory.
        return dlib.fhog_object_detector(str(get_cache_directory() / filename))
    detector = dlib.get_frontal_face_detector()
    with suppress(OSError, RuntimeError):
        cache_path = get_cache_directory() / filename
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_path.parent) as temp_directory:
            temp_path = Path(temp_directory, filename)
            detector.save(str(temp_path))
            temp_path.replace(cache_path)
    return detector
