"""Extracts the variable-length cube of one sentence."""

import itertools
import math

import numpy as np

from lipreading.config import FPS, MAX_SENTENCE_SECONDS, SENTENCE_MARGIN_SECONDS
from lipreading.corpus.clip import Clip, FaceBox
from lipreading.errors import Rejected, RejectReason
from lipreading.features.base import CubeExtractor, TimeSpan
from lipreading.features.cube import Cube
from lipreading.features.sequence import SequenceExtractor
from lipreading.media.frame_source import validate_frame_index
from lipreading.vision.active_speaker import ACTIVE_SPEECH_MOTION
from lipreading.vision.tracking.multi_face_tracker import MAX_GAP_FRAMES

_MAX_OVERRUN_FRAMES = 3  # A sentence may end this far past the last frame, since audio often outlasts video.
_MAX_GAP_FRACTION = 0.1  # Of the frames with speech.
TOO_LONG_DETAIL = (
    f"a sentence must not exceed {MAX_SENTENCE_SECONDS} s; list the timestamps of shorter ones, or use `listen`"
)


class SentenceExtractor(CubeExtractor):
    """The extractor for transcription."""

    def extract_cube_at(self, center_index: int | None) -> Cube:
        """Return the cube of the whole source, for any `center_index`."""
        return self._extract_with_fallback(clip_span=None, speech_span=None, has_text=False)

    def extract_clip(self, clip: Clip, has_text: bool) -> Cube:
        clip_span = None
        speech_span = None
        if clip.start is not None and clip.end is not None:
            clip_span = (clip.start - clip.margins[0], clip.end + clip.margins[1])
            speech_span = (clip.start, clip.end)
        elif clip.word_times:
            speech_span = (clip.word_times[0][0], clip.word_times[-1][1])
        return self._extract_with_fallback(clip_span, speech_span, has_text, clip.face_box)

    def _extract_with_fallback(
        self, clip_span: TimeSpan | None, speech_span: TimeSpan | None, has_text: bool, face_box: FaceBox | None = None
    ) -> Cube:
        """Call `_extract_span`, and repeat it with exhaustive detection unless it finds a speaking face."""
        try:
            cube = self._extract_span(clip_span, speech_span, has_text, face_box, exhaustive=False)
            if cube.lip_movement >= ACTIVE_SPEECH_MOTION or not self._landmarker:
                return cube
        except Rejected as rejection:
            if rejection.reason not in (RejectReason.NO_FACE, RejectReason.SEVERAL_FACES):
                raise
        return self._extract_span(clip_span, speech_span, has_text, face_box, exhaustive=True)

    def _extract_span(
        self,
        clip_span: TimeSpan | None,
        speech_span: TimeSpan | None,
        has_text: bool,
        face_box: FaceBox | None,
        exhaustive: bool,
    ) -> Cube:
        """Return the cube of `clip_span`, or of the whole source if that is None.

        The mouth must be visible during `speech_span`. If that is None, speech is assumed to fill all but the margins
        with `has_text`, and otherwise to last from the first to the last frame with a visible mouth.
        """
        source = self._source
        indices = get_frame_range(clip_span or (0, MAX_SENTENCE_SECONDS))
        if len(indices) > MAX_SENTENCE_SECONDS * FPS or (
            not clip_span and source.declared_seconds > MAX_SENTENCE_SECONDS and source.has_frame(indices.stop)
        ):
            raise Rejected(RejectReason.OUT_OF_RANGE, TOO_LONG_DETAIL)
        validate_frame_index(indices.start)

        expected_frame_count = len(indices) if clip_span else int(source.declared_seconds * FPS)
        extractor = SequenceExtractor(self._settings, self._landmarker, indices.start, exhaustive, expected_frame_count)
        corruption_flags = []
        for frame in itertools.islice(source.iter_frames(indices.start), len(indices)):
            extractor.add(frame)
            corruption_flags.append(frame.is_corrupt)
        frame_count = len(corruption_flags)

        speech_slice = _get_speech_slice(speech_span, indices.start, frame_count)
        if speech_span and frame_count <= max(speech_slice.stop - _MAX_OVERRUN_FRAMES, speech_slice.start):
            source.read_window(indices.start + frame_count, 1)  # Raises `Rejected` with the cause of the early end.
        if not clip_span and source.has_frame(indices.stop):
            raise Rejected(RejectReason.OUT_OF_RANGE, TOO_LONG_DETAIL)
        if any(corruption_flags[speech_slice]) or (source.truncated_at_seconds and not speech_span):
            raise Rejected(RejectReason.UNREADABLE, "the video is corrupt or truncated within the sentence")

        rois, lip_movements = extractor.extract_latest(frame_count, face_box)
        visible_indices = np.flatnonzero(~np.isnan(lip_movements))
        visible_slice = slice(int(visible_indices[0]), int(visible_indices[-1]) + 1)
        if not (speech_span or has_text):
            speech_slice = visible_slice
        _validate_visibility(lip_movements[speech_slice])
        # A margin may extend into another shot, so it is trimmed to the frames that show the speaker.
        start = min(visible_slice.start, speech_slice.start)
        stop = max(visible_slice.stop, min(speech_slice.stop, frame_count))
        pixels = rois.pixels[start:stop]
        lip_movements = lip_movements[start:stop]
        return Cube(
            pixels=pixels,
            time=(indices.start + start + len(pixels) // 2) / FPS,
            audio_weights=None,
            lip_movement=rois.lip_movement,
            face_size=rois.face_size,
            filled_frames=int(np.isnan(lip_movements).sum()),
            lip_movements=np.nan_to_num(lip_movements).tolist(),
        )


def get_frame_range(span: TimeSpan) -> range:
    """Return the indices of the frames that overlap `span`. There is at least one."""
    start = max(math.floor(round(span[0] * FPS, 6)), 0)
    return range(start, max(math.ceil(round(span[1] * FPS, 6)), start + 1))


def _get_speech_slice(speech_span: TimeSpan | None, start_index: int, frame_count: int) -> slice:
    """Return the part of `frame_count` frames from `start_index` in `speech_span`, or else all but the margins."""
    if speech_span:
        speech_indices = get_frame_range(speech_span)
        return slice(max(speech_indices.start - start_index, 0), speech_indices.stop - start_index)
    margin = min(round(SENTENCE_MARGIN_SECONDS * FPS), frame_count // 4)
    return slice(margin, frame_count - margin)


def _validate_visibility(lip_movements: np.ndarray) -> None:
    """Raise `Rejected` if `lip_movements`, which is NaN where the mouth is not visible, has long or many gaps."""
    gap_lengths = [len(list(run)) for is_gap, run in itertools.groupby(np.isnan(lip_movements)) if is_gap]
    gap_count = sum(gap_lengths)
    max_gap_count = max(MAX_GAP_FRAMES, _MAX_GAP_FRACTION * len(lip_movements))
    if max(gap_lengths, default=0) > MAX_GAP_FRAMES or gap_count > max_gap_count:
        raise Rejected(
            RejectReason.NO_FACE, f"the speaker's mouth is not visible in {gap_count} of {len(lip_movements)} frames"
        )
