"""A direct implementation of Rochford's crop with OpenCV decoding: the reference for `--crop box` and for speed."""

from pathlib import Path

import cv2
import dlib
import numpy as np

_START_INDEX = 9
_STOP_INDEX = 20


class PublishedRecipe:
    def __init__(self, landmarks: Path) -> None:
        self._detector = dlib.get_frontal_face_detector()
        self._predictor = dlib.shape_predictor(str(landmarks))

    def __call__(self, clip: Path) -> np.ndarray | None:
        """Return the cube of the LRW video `clip`, or None unless each of its frames has exactly one face."""
        capture = cv2.VideoCapture(str(clip), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        rois = []
        for index in range(_STOP_INDEX):
            _, frame = capture.read()
            if index < _START_INDEX:
                continue
            gray = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (224, 224))
            faces = self._detector(gray, 1)
            if len(faces) != 1:
                return None
            shape = self._predictor(gray, faces[0])
            mouth_points = np.array([(point.x, point.y) for point in map(shape.part, range(48, 68))])
            x, y, width, height = cv2.boundingRect(mouth_points)
            rois.append(cv2.resize(gray[y - 10 : y + height + 10, x - 10 : x + width + 10], (100, 60)))
        return np.stack(rois)
