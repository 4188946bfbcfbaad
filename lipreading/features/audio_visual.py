"""Extracts the input of a model that reads audio, for which a missing face or missing audio is not an error.

Frames without a face are black, as in training.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lipreading.config import FPS, MAX_SENTENCE_SECONDS, SAMPLES_PER_FRAME, CubeSettings, Modality
from lipreading.corpus.clip import Clip
from lipreading.errors import Rejected, RejectReason
from lipreading.features.base import CubeExtractor
from lipreading.features.cube import Cube
from lipreading.features.sentence import TOO_LONG_DETAIL, get_frame_range
from lipreading.features.sequence import SequenceExtractor
from lipreading.media.frame import Frame, Image
from lipreading.media.frame_source import FrameSource, compute_center_index, get_window_start
from lipreading.vision.speech_activity import MAX_SCAN_SECONDS

_FACE_REASONS = (RejectReason.NO_FACE, RejectReason.SEVERAL_FACES)
_STREAM_BLOCK_FRAMES = 5  # Each read decodes some preceding audio too, and delays a live stream by its length.
_WORD_KERNEL = np.hanning(13)  # A word lasts about 0.4 s.


@dataclass(eq=False)
class FrameWithAudio(Frame):
    frame: Frame
    audio: np.ndarray  # int16 (SAMPLES_PER_FRAME,)

    def __post_init__(self) -> None:
        self.is_corrupt = self.frame.is_corrupt

    def to_bgr(self) -> Image:
        return self.frame.to_bgr()

    def _compute_gray(self) -> Image:
        return self.frame.gray

    def _compute_chroma(self) -> tuple[Image, Image] | None:
        return self.frame.chroma


def get_frame_audio(frame: Frame) -> np.ndarray:
    """Return the samples of `frame`, which are silent if it has none."""
    return frame.audio if isinstance(frame, FrameWithAudio) else np.zeros(SAMPLES_PER_FRAME, np.int16)


def iter_frames_with_audio(source: FrameSource) -> Iterator[Frame]:
    """Yield every frame of `source`, with its audio where that is present and intact."""
    block = None
    for index, frame in enumerate(source.iter_frames()):
        if index % _STREAM_BLOCK_FRAMES == 0:
            block = None
            with suppress(Rejected):
                block = source.read_audio(index, _STREAM_BLOCK_FRAMES)
        yield frame if block is None else FrameWithAudio(frame, block[index % _STREAM_BLOCK_FRAMES])


class AudioVisualExtractor(CubeExtractor):
    """Adds audio to the cubes of `visual_extractor`, and falls back to whichever input the source has."""

    def __init__(
        self,
        visual_extractor: CubeExtractor,
        modality: Modality,
        source: FrameSource,
        settings: CubeSettings,
        model_path: Path,
        *,
        is_word_centered: bool = False,
    ) -> None:
        super().__init__(source, settings, model_path, is_word_centered=is_word_centered)
        if not modality.uses_video:
            source.require_audio()
        self._visual_extractor = visual_extractor
        self._modality = modality

    def extract_cube_at(self, center_index: int | None) -> Cube:
        return self._extract(lambda: self._visual_extractor.extract_cube_at(center_index), center_index, None)

    def extract_clip(self, clip: Clip, has_text: bool) -> Cube:
        center_index = None
        indices = None
        if clip.start is not None and clip.end is not None:
            center_index = compute_center_index(clip.start, clip.end)
            indices = get_frame_range((clip.start - clip.margins[0], clip.end + clip.margins[1]))
        return self._extract(lambda: self._visual_extractor.extract_clip(clip, has_text), center_index, indices)

    def _extract(self, extract_visual: Callable[[], Cube], center_index: int | None, indices: range | None) -> Cube:
        """Return the cube of the word at `center_index`, or of the sentence at `indices`. None locates either."""
        if not self._source.has_audio:
            return extract_visual()
        if self._settings.is_variable_length:
            # The visual extractor would trim or reject the parts without a face, whose audio is still speech.
            cube = self._extract_sentence(indices)
        else:
            cube = self._extract_word(extract_visual, center_index)
        start_index = get_window_start(round(cube.time * FPS), len(cube.pixels))
        try:
            return replace(cube, audio=self._source.read_audio(start_index, len(cube.pixels)))
        except Rejected:
            if not cube.pixels.any():
                raise
            return cube

    def _extract_word(self, extract_visual: Callable[[], Cube], center_index: int | None) -> Cube:
        if self._modality.uses_video:
            try:
                return extract_visual()
            except Rejected as rejection:
                if rejection.reason not in _FACE_REASONS:
                    raise
        if center_index is None:
            center_index = self._find_loudest_word()
        self._source.read_window(center_index, 1)  # Raises `Rejected` if the video ends before the word.
        return self._create_black_cube(center_index, self._settings.frames)

    def _find_loudest_word(self) -> int:
        if self._is_word_centered:
            return round(self._source.declared_seconds * FPS) // 2
        detail = f"a video without timestamps must not exceed {MAX_SCAN_SECONDS} s; specify the time of the word"
        audio = self._source.read_audio(0, self._count_frames(MAX_SCAN_SECONDS, detail))
        radius = len(_WORD_KERNEL) // 2
        return int(np.convolve(audio.std(axis=1), _WORD_KERNEL)[radius:-radius].argmax())

    def _extract_sentence(self, indices: range | None) -> Cube:
        indices = indices or range(self._count_frames(MAX_SENTENCE_SECONDS, TOO_LONG_DETAIL))
        if len(indices) > MAX_SENTENCE_SECONDS * FPS:
            raise Rejected(RejectReason.OUT_OF_RANGE, TOO_LONG_DETAIL)
        self._source.read_window(indices.start, 1)  # Raises `Rejected` if the video ends before the sentence.
        extractor = SequenceExtractor(self._settings, self._landmarker, indices.start, False, len(indices))
        corruption_flags = []
        for frame in itertools.islice(self._source.iter_frames(indices.start), len(indices)):
            corruption_flags.append(frame.is_corrupt)
            if self._modality.uses_video:
                extractor.add(frame)
        frame_count = len(corruption_flags)
        cube = self._create_black_cube(indices.start + frame_count // 2, frame_count)
        if not self._modality.uses_video:
            return cube
        try:
            rois, lip_movements = extractor.extract_latest(frame_count)
        except Rejected:
            return cube
        is_missing = np.isnan(lip_movements) | corruption_flags
        return replace(
            cube,
            pixels=mask_missing_frames(rois.pixels, is_missing),
            lip_movement=rois.lip_movement,
            face_size=rois.face_size,
            filled_frames=int(is_missing.sum()),
            lip_movements=np.nan_to_num(lip_movements).tolist(),
        )

    def _count_frames(self, max_seconds: int, too_long_detail: str) -> int:
        source = self._source
        if source.declared_seconds > max_seconds and source.has_frame(max_seconds * FPS):
            raise Rejected(RejectReason.OUT_OF_RANGE, too_long_detail)
        frame_count = sum(1 for _ in itertools.islice(source.iter_frames(), max_seconds * FPS + 1))
        if frame_count > max_seconds * FPS:
            raise Rejected(RejectReason.OUT_OF_RANGE, too_long_detail)
        if source.truncated_at_seconds:
            raise Rejected(RejectReason.UNREADABLE, f"the file is truncated at {source.truncated_at_seconds:.1f} s")
        return frame_count

    def _create_black_cube(self, center_index: int, frame_count: int) -> Cube:
        return Cube(
            pixels=np.zeros((frame_count, *self._settings.shape[1:]), np.uint8),
            time=center_index / FPS,
            audio_weights=None,
            lip_movement=0.0,
            face_size=None,
            filled_frames=frame_count,
            lip_movements=[0.0] * frame_count if self._settings.is_variable_length else None,
        )


def mask_missing_frames(pixels: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """Return `pixels` with black frames where `is_missing` is set."""
    return np.where(is_missing[:, None, None], 0, pixels)
