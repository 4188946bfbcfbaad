"""Streaming phrase recognition with a profile, and recording of its examples from the same stream."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np

from lipreading.config import FPS
from lipreading.corpus.selection import select_words
from lipreading.errors import Rejected, RejectReason
from lipreading.features.cube import Cube
from lipreading.inference.abstention import resolve_threshold
from lipreading.inference.backends.profile import ProfileModel
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import Model
from lipreading.inference.phrase_recognition import PhraseRecognizer
from lipreading.inference.phrases.activity import create_length_rejection, find_speech, select_example_frames
from lipreading.inference.phrases.manifest import MAX_PHRASE_FRAMES
from lipreading.inference.phrases.matcher import Completeness
from lipreading.inference.results import Prediction, TimedWord
from lipreading.inference.streaming.base import StreamingOptions, WordSelection
from lipreading.inference.streaming.endpointing import BUFFER_FRAME_COUNT, CropBuffer, Endpointer
from lipreading.inference.streaming.face_status import NO_FACE_STATUS, FaceStatus, get_face_status
from lipreading.media.frame import Frame
from lipreading.media.resampler import FrameResampler
from lipreading.storage.location import PathLike
from lipreading.vision.landmarks.download import resolve_landmark_model
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

# The pause that ends an utterance, in frames.
_SHORT_PAUSE = 4  # If it is an accepted phrase, and not the start of another.
_DEFAULT_PAUSE = 15
_LONG_PAUSE = 32  # If it is the start of a phrase, or is being recorded.
_LEAD_FRAME_COUNT = 8
_MAX_UTTERANCE_FRAMES = round(1.25 * MAX_PHRASE_FRAMES)  # A phrase may be spoken more slowly than its examples.
_MAX_SETTLING_FRAMES = 30  # An unrecognized movement that ends this soon after a phrase is the mouth closing.


@dataclass(frozen=True)
class PhraseUtterance:
    """One utterance of a stream. Its times are in seconds from the first frame."""

    start: float
    end: float
    cube: Cube | None = None  # None if it was rejected.
    prediction: Prediction | None = None  # None if it was rejected, or if the profile is empty.
    rejection: Rejected | None = None

    @property
    def text(self) -> str | None:
        """The phrase if it is accepted, and otherwise None."""
        return self.prediction.word if self.prediction else None

    def to_json(self, top: int | None = 3) -> dict[str, Any]:
        times = {"start": self.start, "end": self.end}
        if self.cube is None:
            return {**times, "error": str(self.rejection)}
        if self.prediction is None:
            return {**times, "words": [], "sure": False, "doubt": None, "time": self.cube.time}
        return {**times, **self.prediction.to_json(top)}


class _PhraseStream:
    """Splits frames at 25 fps into utterances, and recognizes each with the latest result of `get_model`."""

    def __init__(
        self, get_model: Callable[[], ProfileModel], landmark_model_path: Path, threshold: float | None
    ) -> None:
        metadata = get_model().metadata
        self.threshold = resolve_threshold(metadata, threshold)
        self.buffer = CropBuffer(metadata.cube, landmark_model_path)
        self.endpointer = Endpointer()
        self.has_seen_face = False
        self.recording_start: int | None = None
        self._get_model = get_model
        self._candidate: tuple[range, PhraseUtterance | None, int] | None = None  # With its span and required pause.
        self._accepted_stop: int | None = None

    def add(self, frame: Frame) -> list[PhraseUtterance]:
        crop = self.buffer.add(frame)
        self.has_seen_face |= crop is not None
        self.endpointer.add(self.buffer.next_index - 1, crop)
        return self._process_pause(self.endpointer.pause_frame_count)

    def finish(self) -> list[PhraseUtterance]:
        return self._process_pause(_LONG_PAUSE)

    def _process_pause(self, pause_frame_count: int) -> list[PhraseUtterance]:
        span = self.endpointer.span
        if span is None or pause_frame_count < _SHORT_PAUSE:
            return []
        if self._candidate is None or self._candidate[0] != span:
            self._candidate = (span, *self._recognize(span))
        _, utterance, required_pause = self._candidate
        if pause_frame_count < required_pause:
            return []
        self.endpointer.reset()
        if utterance is None:
            return []
        if utterance.text is not None:
            self._accepted_stop = span.stop
        elif self._accepted_stop is not None and span.stop - self._accepted_stop <= _MAX_SETTLING_FRAMES:
            return []
        return [utterance]

    def _recognize(self, span: range) -> tuple[PhraseUtterance | None, int]:
        """Return the utterance at `span` if it is to be reported, and the pause that confirms its end."""
        if not self.endpointer.has_speech:
            return None, 2 * _SHORT_PAUSE
        if self.recording_start is not None:
            return None, _LONG_PAUSE
        utterance = PhraseUtterance(span.start / FPS, span.stop / FPS)
        try:
            cube = self._extract_cube(span)
        except Rejected as rejection:
            return replace(utterance, rejection=rejection), _DEFAULT_PAUSE
        if not find_speech(np.array(cube.lip_movements)):
            return None, _DEFAULT_PAUSE
        model = self._get_model()
        if not model.phrases:
            return replace(utterance, cube=cube), _DEFAULT_PAUSE
        prediction, completeness = PhraseRecognizer(model, self.threshold).predict_partial(cube)
        pause = _LONG_PAUSE if completeness is Completeness.INCOMPLETE else _DEFAULT_PAUSE
        if completeness is Completeness.COMPLETE and prediction.doubt is None:
            pause = _SHORT_PAUSE
        return replace(utterance, cube=cube, prediction=prediction), pause

    def _extract_cube(self, span: range) -> Cube:
        if len(span) > _MAX_UTTERANCE_FRAMES:
            raise create_length_rejection(f"the lips moved for {len(span) / FPS:.1f} s")
        if self.endpointer.is_face_lost:
            raise Rejected(RejectReason.NO_FACE, "the face was lost before the lips stopped")
        return self.buffer.extract_cube(range(span.start - _LEAD_FRAME_COUNT, self.buffer.next_index), span)


class PhraseListener:
    """Recognizes and records phrases in uncropped frames that arrive one at a time, as from a camera."""

    def __init__(
        self,
        get_model: Callable[[], ProfileModel],
        threshold: float | None = None,
        landmarks: PathLike | None = None,
        fps: float = FPS,
    ) -> None:
        """Create a listener that calls `get_model` for each utterance, so that it follows the edits of a profile.

        The other parameters are those of `Listener`.
        """
        landmark_model_path = resolve_landmark_model(get_model().metadata.cube, landmarks)
        self._stream = _PhraseStream(get_model, landmark_model_path, threshold)
        self._resampler = FrameResampler(fps)
        self._last_frame: Frame | None = None

    @property
    def face(self) -> FaceStatus:
        """The position of the mouth in the latest frame, and any problem with its visibility."""
        return get_face_status(self._stream.buffer.tracker, self._last_frame) if self._last_frame else NO_FACE_STATUS

    @property
    def is_speaking(self) -> bool:
        """Whether an utterance has begun and not yet ended. It is also updated during a recording."""
        return self._stream.endpointer.has_speech

    def add(self, frame: np.ndarray, time: float | None = None) -> list[PhraseUtterance]:
        """Consume a uint8 gray or RGB `frame` at `time` seconds on any clock. Return the utterances that it ends."""
        utterances = []
        for resampled in self._resampler.add(frame, time):
            self._last_frame = resampled
            utterances += self._stream.add(resampled)
        return utterances

    def finish(self) -> list[PhraseUtterance]:
        """Return the utterance that is still in progress at the end of the video, if any."""
        return self._stream.finish()

    def start_recording(self) -> None:
        """Begin a recording at the next frame. No utterances are returned until it is stopped or canceled."""
        self._stream.endpointer.reset()
        self._stream.recording_start = self._stream.buffer.next_index

    def cancel_recording(self) -> None:
        self._stream.endpointer.reset()
        self._stream.recording_start = None

    def stop_recording(self) -> Cube:
        """End the recording, and return its cube. Raise `Rejected` if it cannot serve as an example."""
        buffer = self._stream.buffer
        start = self._stream.recording_start
        indices = range(buffer.next_index if start is None else start, buffer.next_index)
        self.cancel_recording()
        if not indices:
            raise Rejected(RejectReason.NO_SPEECH, "the recording has no frames")
        if len(indices) > BUFFER_FRAME_COUNT:
            raise create_length_rejection(f"the recording lasted {len(indices) / FPS:.0f} s")
        cube = buffer.extract_cube(indices, indices)
        select_example_frames(cube.pixels)
        return cube


class PhraseSpotter:
    """The `StreamingDecoder` for a profile. It emits the accepted utterances."""

    emits_sentences: ClassVar[bool] = False
    ood_warmup_window_count: ClassVar[int] = 0

    def __init__(
        self, model: Model, landmark_model_path: Path, options: StreamingOptions, graph: DecodingGraph | None
    ) -> None:
        self.has_seen_face = False
        self.speech_window_count = 0
        self.ood_window_count = 0
        self._texts = frozenset(options.words)
        self._stream = _PhraseStream(lambda: cast(ProfileModel, model), landmark_model_path, options.threshold)

    @staticmethod
    def resolve_options(
        metadata: ModelMetadata, words: WordSelection, threshold: float | None, has_grammar: bool
    ) -> StreamingOptions:
        selected = metadata.words if words is None else select_words(words, metadata.words, "The profile has no phrase")
        return StreamingOptions(tuple(selected), resolve_threshold(metadata, threshold))

    @property
    def frame_count(self) -> int:
        return self._stream.buffer.next_index

    @property
    def tracker(self) -> MultiFaceTracker | None:
        return self._stream.buffer.tracker

    def add(self, frame: Frame) -> list[TimedWord]:
        utterances = self._stream.add(frame)
        self.has_seen_face = self._stream.has_seen_face
        return self._select_accepted(utterances)

    def finish(self) -> list[TimedWord]:
        return self._select_accepted(self._stream.finish())

    def _select_accepted(self, utterances: list[PhraseUtterance]) -> list[TimedWord]:
        self.speech_window_count += len(utterances)
        return [
            TimedWord(utterance.prediction.text, utterance.start, utterance.end, utterance.prediction.words[0][1])
            for utterance in utterances
            if utterance.prediction and utterance.text in self._texts
        ]
