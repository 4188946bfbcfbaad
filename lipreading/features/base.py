"""The interface that the cube extractor of each task implements."""

from abc import ABC, abstractmethod
from pathlib import Path

from lipreading.config import CubeSettings
from lipreading.corpus.clip import Clip
from lipreading.features.cube import Cube
from lipreading.media.frame_source import FrameSource
from lipreading.vision.landmarks.registry import get_landmarker
from lipreading.vision.speech_activity import find_word_centers, scan_lip_motion

type TimeSpan = tuple[float, float]  # Start and end, in seconds.


class CubeExtractor(ABC):
    """Extracts cubes from one `FrameSource`. Its methods raise `Rejected` for a clip that has no valid cube."""

    def __init__(
        self, source: FrameSource, settings: CubeSettings, model_path: Path, *, is_word_centered: bool = False
    ) -> None:
        """Create an extractor for `source`, with the landmark model at `model_path`.

        `is_word_centered` declares that a word without timestamps is at the midpoint of `source`.
        """
        self._source = source
        self._settings = settings
        self._landmarker = get_landmarker(settings, model_path)
        self._is_word_centered = is_word_centered

    @abstractmethod
    def extract_cube_at(self, center_index: int | None) -> Cube:
        """Return the cube of the speech at frame `center_index`. With None, the extractor locates the speech."""

    @abstractmethod
    def extract_clip(self, clip: Clip, has_text: bool) -> Cube:
        """Return the cube of `clip`. `has_text` means that its label will be used, so all of it must be visible."""

    def is_word_relocated(self) -> bool:
        """Return whether the cube of an untimed clip is at another time than in release 0.2.0."""
        return False

    def find_repetitions(self) -> list[int]:
        """Return the center frame index of each burst of lip motion, in ascending order."""
        return find_word_centers(scan_lip_motion(self._source, self._landmarker).speeds)
