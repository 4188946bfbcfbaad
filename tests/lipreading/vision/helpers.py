"""Helpers shared by the tests of tracking and speech activity detection."""

from lipreading.config import CubeSettings
from lipreading.features.word import WordExtractor
from lipreading.vision.landmarks.download import find_landmark_model


def render_frames(scene, seconds):
    """Return the frames of `scene`, a function of time, at 25 fps."""
    return [scene(index / 25) for index in range(round(25 * seconds))]


def create_word_extractor(source):
    return WordExtractor(source, CubeSettings(), find_landmark_model())
