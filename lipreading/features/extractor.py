"""Extracts the cubes of one video. Dataset extraction, inference and the Python API all use this module."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Self, cast

from lipreading.config import FPS, CubeSettings, Modality, TaskType
from lipreading.corpus.clip import Clip
from lipreading.errors import Rejected, RejectReason
from lipreading.features.audio_visual import AudioVisualExtractor, iter_frames_with_audio
from lipreading.features.base import CubeExtractor, TimeSpan
from lipreading.features.cube import Cube
from lipreading.features.sentence import SentenceExtractor
from lipreading.features.word import WordExtractor
from lipreading.media.errors import ErrorTrackingFile, classify_decode_errors
from lipreading.media.frame import Frame
from lipreading.media.frame_source import FrameSource, compute_center_index, get_window_start
from lipreading.media.open import ImageSequenceSpec, VideoInput, open_frame_source

EXTRACTOR_CLASSES: dict[TaskType, type[CubeExtractor]] = {
    TaskType.CLASSIFICATION: WordExtractor,
    TaskType.TRANSCRIPTION: SentenceExtractor,
}


def create_cube_extractor(
    source: FrameSource,
    settings: CubeSettings,
    model_path: Path,
    *,
    is_word_centered: bool = False,
    modality: Modality = Modality.VIDEO,
) -> CubeExtractor:
    """Return the extractor for `source` that implements the task of `settings`, for a model of `modality`."""
    extractor = EXTRACTOR_CLASSES[settings.task_type](source, settings, model_path, is_word_centered=is_word_centered)
    if not modality.uses_audio:
        return extractor
    return AudioVisualExtractor(extractor, modality, source, settings, model_path, is_word_centered=is_word_centered)


class VideoExtractor(ExitStack):
    """A context manager that opens one video and extracts its clips, in a single pass if they are in order.

    Errors that the video causes are returned as `Rejected`. Infrastructure errors are raised.
    """

    def __init__(
        self,
        video: VideoInput,
        settings: CubeSettings,
        model_path: Path,
        *,
        is_word_centered: bool = False,
        with_audio: bool = False,
        modality: Modality = Modality.VIDEO,
    ) -> None:
        """Create an extractor for `video`, with the landmark model at `model_path`.

        `is_word_centered` declares that a word without timestamps is at the midpoint of `video`. `with_audio` sets
        `Cube.audio`, and rejects a video that has none. For inference, `modality` selects the inputs instead.
        """
        super().__init__()
        self._video = video
        self._settings = settings
        self._model_path = model_path
        self._is_word_centered = is_word_centered
        self._with_audio = with_audio
        self._modality = modality
        self._tracking_file = None if isinstance(video, ImageSequenceSpec) else ErrorTrackingFile(video)
        self._open_rejection: Rejected | None = None

    def __enter__(self) -> Self:
        self._open_rejection = self._capture_rejection(self._open_source)
        return self

    def extract_at(self, span: TimeSpan | None) -> Cube | Rejected:
        """Return the cube of the speech at the midpoint of `span`. With None, the extractor locates the speech."""
        center_index = compute_center_index(*span) if span else None
        return self._extract(lambda: self._extractor.extract_cube_at(center_index))

    def extract_clip(self, clip: Clip, has_text: bool = True) -> Cube | Rejected:
        """Return the cube of `clip`. `has_text` means that its label will be used, so all of it must be visible."""
        return self._extract(lambda: self._extractor.extract_clip(clip, has_text), clip.av_offset, clip.audio_track)

    def extract_repetitions(self) -> dict[int, Cube | Rejected] | Rejected:
        """Return the cube of each repetition of a word, keyed by its center frame index."""
        center_indices = self._capture_rejection(lambda: self._extractor.find_repetitions())
        if isinstance(center_indices, Rejected):
            return center_indices
        return {index: self._extract(partial(self._extractor.extract_cube_at, index)) for index in center_indices}

    def is_word_relocated(self) -> bool:
        """Return `CubeExtractor.is_word_relocated`, or False if the video is rejected."""
        return self._capture_rejection(lambda: self._extractor.is_word_relocated()) is True

    def stream_frames(
        self, consume: Callable[[Iterator[Frame]], None], allow_truncation: bool = False
    ) -> Rejected | None:
        """Call `consume` with an iterator over all frames, and return a rejection if the video was not read fully.

        `allow_truncation` accepts a truncated end, which is normal for a live stream.
        """
        iter_frames = iter_frames_with_audio if self._modality.uses_audio else methodcaller("iter_frames")
        rejection = self._capture_rejection(lambda: consume(iter_frames(self._source)))
        if rejection or allow_truncation:
            return rejection
        end_seconds = self._source.truncated_at_seconds
        if end_seconds:
            return Rejected(RejectReason.UNREADABLE, f"the file is truncated at {end_seconds:.1f} s")
        return None

    def _open_source(self) -> None:
        self._source = self.enter_context(open_frame_source(cast(VideoInput, self._tracking_file or self._video)))
        if self._with_audio:
            self._source.require_audio()
        self._extractor = create_cube_extractor(
            self._source,
            self._settings,
            self._model_path,
            is_word_centered=self._is_word_centered,
            modality=self._modality,
        )

    def _extract(
        self, extract_cube: Callable[[], Cube], av_offset: float = 0.0, audio_track: int = 0
    ) -> Cube | Rejected:
        return self._capture_rejection(lambda: self._attach_audio(extract_cube(), av_offset, audio_track))

    def _attach_audio(self, cube: Cube, av_offset: float, audio_track: int) -> Cube:
        if not self._with_audio:
            return cube
        frame_count = len(cube.pixels)
        start_index = get_window_start(round(cube.time * FPS), frame_count)
        return replace(cube, audio=self._source.read_audio(start_index, frame_count, av_offset, audio_track))

    def _capture_rejection[T](self, operation: Callable[[], T]) -> T | Rejected:
        """Return the result of `operation` or its rejection. It is not called if the video failed to open."""
        if self._open_rejection:
            return self._open_rejection
        try:
            with classify_decode_errors(self._tracking_file):
                return operation()
        except Rejected as rejection:
            return rejection


def extract_cubes(
    video: VideoInput,
    spans: Iterable[TimeSpan | None],
    settings: CubeSettings,
    model_path: Path,
    *,
    is_word_centered: bool = False,
    with_audio: bool = False,
    modality: Modality = Modality.VIDEO,
) -> Iterator[Cube | Rejected]:
    """Yield the result of `VideoExtractor.extract_at` for each of `spans` in `video`."""
    with VideoExtractor(
        video, settings, model_path, is_word_centered=is_word_centered, with_audio=with_audio, modality=modality
    ) as extractor:
        yield from map(extractor.extract_at, spans)
