"""Streaming recognition for any task, and `Listener`, its public interface."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lipreading.config import FPS, TaskType
from lipreading.errors import Rejected, RejectReason
from lipreading.inference.backends.registry import open_model
from lipreading.inference.decoding.grammar import load_grammar_graph
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import Model
from lipreading.inference.results import Event
from lipreading.inference.streaming.audio_queue import AudioQueue
from lipreading.inference.streaming.base import StreamingDecoder, StreamingOptions, WordSelection
from lipreading.inference.streaming.face_status import NO_FACE_STATUS, FaceStatus, get_face_status
from lipreading.inference.streaming.keyword_spotter import KeywordSpotter
from lipreading.inference.streaming.phrase_listener import PhraseSpotter
from lipreading.inference.streaming.transcriber import StreamingTranscriber
from lipreading.inference.tasks import require_vocabulary
from lipreading.media.frame import Frame
from lipreading.media.resampler import FrameResampler
from lipreading.storage.location import PathLike
from lipreading.vision.landmarks.download import resolve_landmark_model

_DECODER_CLASSES: dict[TaskType, type[StreamingDecoder]] = {
    TaskType.CLASSIFICATION: KeywordSpotter,
    TaskType.TRANSCRIPTION: StreamingTranscriber,
    TaskType.PHRASE_MATCHING: PhraseSpotter,
}
_MAX_OOD_WINDOW_FRACTION = 0.8


def resolve_streaming_options(
    metadata: ModelMetadata, words: WordSelection = None, threshold: float | None = None, has_grammar: bool = False
) -> StreamingOptions:
    """Return the effective `words` and `threshold`. Raise if the model does not support streaming with them."""
    require_vocabulary(metadata)
    return _DECODER_CLASSES[metadata.task_type].resolve_options(metadata, words, threshold, has_grammar)


class StreamingRecognizer:
    """Turns the frames of one video at 25 fps into events, with the streaming decoder of the model's task."""

    def __init__(
        self, model: Model, landmark_model_path: Path, options: StreamingOptions, graph: DecodingGraph | None = None
    ) -> None:
        decoder_class = _DECODER_CLASSES[model.metadata.task_type]
        self._decoder = decoder_class(model, landmark_model_path, options, graph)
        self._last_frame: Frame | None = None

    @property
    def face(self) -> FaceStatus:
        """The status of the largest face in the latest frame."""
        return get_face_status(self._decoder.tracker, self._last_frame) if self._last_frame else NO_FACE_STATUS

    @property
    def emits_sentences(self) -> bool:
        return self._decoder.emits_sentences

    @property
    def frame_count(self) -> int:
        return self._decoder.frame_count

    @property
    def has_speech(self) -> bool:
        """Whether any window so far showed a face with moving lips."""
        return self._decoder.speech_window_count > 0

    @property
    def is_speaker_ood(self) -> bool:
        """Whether there has been enough speech to decide, and nearly all of it was out of distribution."""
        decoder = self._decoder
        max_count = max(decoder.ood_warmup_window_count, _MAX_OOD_WINDOW_FRACTION * decoder.speech_window_count)
        return decoder.ood_window_count > max_count

    def find_rejection(self, has_events: bool) -> Rejected | None:
        """Return why the frames so far could not be recognized, or None if a lack of events means a lack of words."""
        decoder = self._decoder
        if not decoder.has_seen_face:
            return Rejected(RejectReason.NO_FACE, f"no face was found in {self.frame_count:,} frames")
        # The decoders suppress words once most windows are out of distribution, even in a short video.
        is_suppressed = not has_events and 2 * decoder.ood_window_count > decoder.speech_window_count
        if is_suppressed or self.is_speaker_ood:
            return Rejected(
                RejectReason.OUT_OF_DISTRIBUTION,
                f"{decoder.ood_window_count:,} of {decoder.speech_window_count:,} windows of speech "
                "are out of distribution for this model",
            )
        return None

    def add(self, frame: Frame) -> list[Event]:
        """Consume the next `frame`, and return the events that it finalizes."""
        self._last_frame = frame
        return [Event.from_timed_word(word) for word in self._decoder.add(frame)]

    def finish(self) -> list[Event]:
        """Return the events that are still pending at the end of the video."""
        return [Event.from_timed_word(word) for word in self._decoder.finish()]

    def recognize(self, frames: Iterable[Frame]) -> Iterator[Event]:
        """Yield the events of all `frames`. If a frame raises `Rejected`, yield the pending events and re-raise it."""
        try:
            for frame in frames:
                yield from self.add(frame)
        except Rejected:
            yield from self.finish()
            raise
        yield from self.finish()


class Listener:
    """Recognizes words in uncropped frames that arrive one at a time, as from a camera."""

    def __init__(
        self,
        model: PathLike | Model,
        words: WordSelection = None,
        threshold: float | None = None,
        fps: float = FPS,
        landmarks: PathLike | None = None,
        threads: int | None = None,
        grammar: PathLike | None = None,
    ) -> None:
        """Load the run, export or profile at `model`. Listeners can also share a model, such as `LipReader.model`.

        `words` restricts the keywords of a word model, and `fps` is the rate of frames that are added without a time.
        The other parameters are those of `LipReader`.
        """
        loaded_model = open_model(model, threads) if isinstance(model, str | os.PathLike) else model
        metadata = loaded_model.metadata
        graph = load_grammar_graph(grammar, metadata)
        landmark_model_path = resolve_landmark_model(metadata.cube, landmarks)
        options = resolve_streaming_options(metadata, words, threshold, has_grammar=graph is not None)
        self.words = list(options.words)
        self.threshold = options.threshold
        self._recognizer = StreamingRecognizer(loaded_model, landmark_model_path, options, graph)
        self._resampler = FrameResampler(fps)
        self._audio_queue = AudioQueue() if metadata.modality.uses_audio else None

    @property
    def face(self) -> FaceStatus:
        """The position of the mouth in the latest frame, and any problem with its visibility."""
        return self._recognizer.face

    @property
    def is_speaker_ood(self) -> bool:
        """Whether the speaker is out of distribution, so that the model reports few words or none."""
        return self._recognizer.is_speaker_ood

    def add(self, frame: np.ndarray, time: float | None = None, audio: np.ndarray | None = None) -> list[Event]:
        """Consume a uint8 gray or RGB `frame` at `time` seconds on any clock. Return the events that it finalizes.

        `audio` is the next part of the mono int16 waveform at 16 kHz, for a model that reads audio.
        """
        return self._add_frames(self._resampler.add(frame, time), audio)

    def finish(self) -> list[Event]:
        """Return the events that are still pending at the end of the video."""
        return self._add_frames([], None) + self._recognizer.finish()

    def _add_frames(self, frames: Iterable[Frame], audio: np.ndarray | None) -> list[Event]:
        if self._audio_queue:
            frames = self._audio_queue.add(frames, audio)
        return [event for frame in frames for event in self._recognizer.add(frame)]
