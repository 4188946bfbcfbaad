"""The registry of face landmarkers, by their `--faces` value."""

import pkgutil
from functools import cache
from pathlib import Path

import cv2

from lipreading.config import CubeSettings
from lipreading.vision.landmarks.base import FaceLandmarker

# Classes are named by string, so that only the selected landmarker's library is imported.
LANDMARKER_CLASSES = {
    "dlib": "lipreading.vision.landmarks.dlib:DlibLandmarker",
    "mediapipe": "lipreading.vision.landmarks.mediapipe:MediaPipeLandmarker",
}


def get_landmarker(settings: CubeSettings, model_path: Path) -> FaceLandmarker | None:
    """Return the landmarker that `settings` select, or None if they keep the full frame."""
    if settings.crop == "none":
        return None
    return load_landmarker(settings.faces, model_path)


@cache
def load_landmarker(name: str, model_path: Path) -> FaceLandmarker:
    """Load the landmarker registered as `name` from `model_path`, once per process."""
    cv2.setNumThreads(1)
    landmarker: FaceLandmarker = pkgutil.resolve_name(LANDMARKER_CLASSES[name])(model_path)
    return landmarker
