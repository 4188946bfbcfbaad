"""Tests of the landmarker registry."""

from pathlib import Path

from lipreading.config import FACE_MODELS, CubeSettings
from lipreading.vision.landmarks.download import MODEL_FILES
from lipreading.vision.landmarks.registry import LANDMARKER_CLASSES, get_landmarker


def test_every_face_model_has_landmarker_class_and_model_file():
    assert set(FACE_MODELS) == LANDMARKER_CLASSES.keys() == MODEL_FILES.keys()


def test_get_landmarker_returns_none_when_crop_is_none():
    assert get_landmarker(CubeSettings(crop="none"), Path()) is None
