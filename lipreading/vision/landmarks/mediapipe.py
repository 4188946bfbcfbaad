"""A landmarker that runs MediaPipe's two BlazeFace detectors and its 468-point face mesh through LiteRT."""

import hashlib
import itertools
import math
import zipfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lipreading.errors import InvalidInputError
from lipreading.media.frame import Image
from lipreading.utils import watchdog
from lipreading.utils.litert import create_interpreter, require_litert
from lipreading.vision.landmarks.base import BoundingBox, LandmarkFit, resize_image, suppress_overlaps


class _WheelMember(NamedTuple):
    path: str  # Relative to mediapipe/modules/ in the wheel.
    sha256: str


_SHORT_RANGE_MODEL = _WheelMember(
    "face_detection/face_detection_short_range.tflite",
    "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8",
)
_FULL_RANGE_MODEL = _WheelMember(
    "face_detection/face_detection_full_range_sparse.tflite",
    "2c3728e6da56f21e21a320433396fb06d40d9088f2247c05e5635a688d45dfe1",
)
_MESH_MODEL = _WheelMember(
    "face_landmark/face_landmark.tflite",
    "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814",
)
# The smallest face that each detector finds reliably, in its input pixels.
_MIN_SHORT_RANGE_FACE_SIZE = 30
_MIN_FULL_RANGE_FACE_SIZE = 16
_MIN_DETECTION_LOGIT = 0.0
_MIN_CONFIDENT_LOGIT = 1.5
_MIN_PRESENCE_LOGIT = 5.0  # Of the mesh model, for a detector's box.
_MIN_VERIFICATION_LOGIT = 10.0  # Of the mesh model, for a tightly aligned box.
_MESH_INPUT_SCALE = 1.5  # The side of the mesh model's input, in box sides.
# The mesh vertices that correspond to dlib's landmarks.
_LEFT_EYE_INDICES = [33, 160, 158, 133, 153, 144]
_RIGHT_EYE_INDICES = [362, 385, 387, 263, 373, 380]
_LIP_INDICES = [61, 40, 37, 0, 267, 270, 291, 321, 314, 17, 84, 91]
_LIP_OFFSET_Y = 0.014  # In box sides. dlib locates the lip center lower by this much.


class _WheelModel:
    """A LiteRT model loaded from the MediaPipe wheel."""

    def __init__(self, wheel_path: Path, member: _WheelMember) -> None:
        require_litert("--faces mediapipe")
        try:
            with zipfile.ZipFile(wheel_path) as wheel:
                content = wheel.read(f"mediapipe/modules/{member.path}")
        except zipfile.BadZipFile, KeyError:
            content = b""
        if hashlib.sha256(content).hexdigest() != member.sha256:
            raise InvalidInputError(
                f"{wheel_path} is not a wheel of MediaPipe 0.10.21, which contains the face models. "
                "Correct --landmarks or LIPREADING_MEDIAPIPE."
            )
        self._interpreter = create_interpreter(content, 1)
        [input_details] = self._interpreter.get_input_details()
        self.input_side = int(input_details["shape"][1])
        self._input_index = input_details["index"]
        self._output_indices = [details["index"] for details in self._interpreter.get_output_details()]

    def predict(self, image: np.ndarray) -> list[np.ndarray]:
        """Run the model on the float32 grayscale `image`, and return all output tensors."""
        watchdog.reset_timer()
        self._interpreter.set_tensor(self._input_index, cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)[None])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._output_indices]


class _Detection(NamedTuple):
    score: float
    box: BoundingBox


class _BlazeFaceDetector:
    def __init__(self, model: _WheelModel, anchor_grids: list[tuple[int, int]]) -> None:
        """Build the anchors from `anchor_grids`, which has (cells per side, anchors per cell) for each output layer."""
        self._model = model
        self.input_side = model.input_side
        layer_anchors = []
        for cell_count, anchor_count in anchor_grids:
            centers = (np.arange(cell_count) + 0.5) * self.input_side / cell_count
            layer_anchors.append(np.repeat(centers + 1j * centers[:, None], anchor_count))
        self._anchors = np.concatenate(layer_anchors)

    def detect_in_tile(self, tile: Image, corner: complex, scale: float) -> list[_Detection]:
        """Return the detections in `tile`, which starts at `corner` of an image that was resized by `scale`."""
        padded = np.full((self.input_side, self.input_side), -1, np.float32)
        padded[: tile.shape[0], : tile.shape[1]] = cv2.normalize(tile, np.empty(0), -1, 1, cv2.NORM_MINMAX, cv2.CV_32F)
        [offsets], [scores] = self._model.predict(padded)
        detections = []
        for anchor_index in np.flatnonzero(scores[:, 0] > _MIN_DETECTION_LOGIT):
            center_offset, size, left_eye, right_eye = offsets[anchor_index, :8].view(np.complex64).tolist()
            score = float(scores[anchor_index, 0])
            box = BoundingBox(
                center=complex(corner + self._anchors[anchor_index] + center_offset) / scale,
                side=size.real / scale,
                roll=float(np.angle(right_eye - left_eye)),
                is_low_confidence=score < _MIN_CONFIDENT_LOGIT,
            )
            detections.append(_Detection(score, box))
        return detections


class MediaPipeLandmarker:
    """The `FaceLandmarker` for `--faces mediapipe`."""

    def __init__(self, wheel_path: Path) -> None:
        self._short_range = _BlazeFaceDetector(_WheelModel(wheel_path, _SHORT_RANGE_MODEL), [(16, 2), (8, 6)])
        self._full_range = _BlazeFaceDetector(_WheelModel(wheel_path, _FULL_RANGE_MODEL), [(48, 1)])
        self._mesh = _WheelModel(wheel_path, _MESH_MODEL)

    def detect_faces(self, image: Image, min_face_size: float) -> list[BoundingBox]:
        is_short_range = min_face_size * self._short_range.input_side / max(image.shape) >= _MIN_SHORT_RANGE_FACE_SIZE
        detector = self._short_range if is_short_range else self._full_range
        tile_side = detector.input_side
        scale = max(tile_side / max(image.shape), _MIN_FULL_RANGE_FACE_SIZE / min_face_size)
        if min(image.shape) * scale < _MIN_FULL_RANGE_FACE_SIZE:
            return []
        resized = resize_image(image, scale)
        detections = []
        for y, x in itertools.product(*(_compute_tile_offsets(length, tile_side) for length in resized.shape)):
            detections += detector.detect_in_tile(resized[y : y + tile_side, x : x + tile_side], complex(x, y), scale)
        detections.sort(key=lambda detection: -detection.score)
        return suppress_overlaps((detection.box for detection in detections), lambda box: box)

    def fit_landmarks(self, image: Image, box: BoundingBox) -> LandmarkFit | None:
        points, presence_logit = self._predict_mesh(image, box)
        if presence_logit < _MIN_PRESENCE_LOGIT:
            return None
        lips = points[_LIP_INDICES] + _LIP_OFFSET_Y * 1j * box.transform.axis
        return LandmarkFit.from_landmarks(points[_LEFT_EYE_INDICES], points[_RIGHT_EYE_INDICES], lips)

    def verify_face(self, image: Image, box: BoundingBox) -> bool:
        _, presence_logit = self._predict_mesh(image, box)
        return presence_logit >= _MIN_VERIFICATION_LOGIT

    def _predict_mesh(self, image: Image, box: BoundingBox) -> tuple[np.ndarray, float]:
        """Return the mesh vertices of the face in `box`, in image pixels, and the face presence logit."""
        side = self._mesh.input_side
        patch = box.transform.warp_patch(image, 0, side / _MESH_INPUT_SCALE, (side, side))
        mesh, presence_logit = self._mesh.predict(cv2.normalize(patch, patch, 0, 1, cv2.NORM_MINMAX, cv2.CV_32F))
        x, y, _ = mesh.reshape(-1, 3).T
        points = box.center + box.transform.axis * _MESH_INPUT_SCALE * ((x + 1j * y) / side - (0.5 + 0.5j))
        return points, presence_logit.item()


def _compute_tile_offsets(length: int, tile_side: int) -> list[int]:
    """Return the offsets of tiles that cover `length` pixels and overlap by three times the minimum face size."""
    step_count = math.ceil(max(length - tile_side - 1, 0) / (tile_side - 3 * _MIN_FULL_RANGE_FACE_SIZE))
    return [round(offset) for offset in np.linspace(0, max(length - tile_side, 0), step_count + 1)]
