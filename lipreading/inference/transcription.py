"""Sentence transcription: turns each utterance into words with times and probabilities."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from lipreading.config import FPS, MIN_LIP_MOTION
from lipreading.errors import InvalidArgumentError
from lipreading.inference.base import Predictor
from lipreading.inference.decoding.sliding_window import compute_frame_scores, mask_non_speech
from lipreading.inference.decoding.words import decode_words, has_skipped_words
from lipreading.inference.inputs import AUDIO, CUBE, Inputs, get_row_audio, get_row_pixels
from lipreading.inference.modalities import compute_speech_activity, find_visible_frames, validate_audio
from lipreading.inference.model import PROBABILITIES
from lipreading.inference.ood import MAX_IN_DISTRIBUTION_SCORE
from lipreading.inference.results import TimedWord, Transcript

if TYPE_CHECKING:
    from lipreading.features.cube import Cube
    from lipreading.table.shard import Row


@dataclass(frozen=True)
class Utterance:
    pixels: np.ndarray  # uint8 (frames, height, width)
    lip_movements: np.ndarray  # The lip movement around each frame.
    time: float  # The time of the center frame, in seconds.
    audio: np.ndarray | None = None  # int16 (frames, SAMPLES_PER_FRAME)

    @classmethod
    def from_row(cls, row: Row, frame_shape: tuple[int, ...]) -> Self:
        """Create an utterance from a dataset `row` whose frames have the (height, width) of `frame_shape`."""
        pixels = get_row_pixels(row, frame_shape)
        audio = None if row.get(AUDIO) is None else get_row_audio(row, len(pixels))
        return cls(pixels, np.array(row["lip_movements"]), row["time"], audio)

    @property
    def start_time(self) -> float:
        return self.time - len(self.pixels) // 2 / FPS


class Transcriber(Predictor):
    """Predicts a sequence of words for each variable-length cube."""

    def validate_word_options(self, at: float | None, duration: float | None) -> None:
        if at is not None or duration is not None:
            raise InvalidArgumentError(
                "--at and --duration locate a single word, but this model transcribes sentences. Omit them."
            )

    def predict(self, cube: Cube, duration: float | None = None) -> Transcript:
        self.validate_word_options(at=None, duration=duration)
        utterance = Utterance(cube.pixels, np.array(cube.lip_movements or ()), cube.time, cube.audio)
        [transcript] = self.transcribe([utterance])
        return transcript

    def predict_row(self, row: Row) -> Row:
        [transcript] = self.transcribe([Utterance.from_row(row, self.metadata.cube.shape[1:])])
        return {
            "time": row["time"],
            "word": transcript.text,
            "probability": min((word.probability for word in transcript.words), default=None),
            "doubt": transcript.doubt,
            "text": transcript.text,
            "words": [word.to_row() for word in transcript.words],
        }

    def transcribe(self, utterances: Iterable[Utterance]) -> Iterator[Transcript]:
        """Yield a transcript for each of `utterances`. The windows of consecutive utterances share a batch."""
        pending: deque[Utterance] = deque()

        def iter_clips() -> Iterator[Inputs]:
            for utterance in utterances:
                self._validate_utterance(utterance)
                pending.append(utterance)
                yield self.build_clip_inputs(utterance.pixels, utterance.audio)

        for scores in self.score_frames(iter_clips()):
            yield self._decode(pending.popleft(), scores)

    def build_clip_inputs(self, pixels: np.ndarray, audio: np.ndarray | None) -> Inputs:
        """Return the model's inputs for one clip. A model that uses audio gets silence if `audio` is None."""
        if not self.metadata.modality.uses_audio:
            return {CUBE: pixels}
        return {CUBE: pixels, AUDIO: get_row_audio({AUDIO: audio}, len(pixels))}

    def score_frames(self, clips: Iterable[Inputs]) -> Iterator[np.ndarray]:
        """Yield the (frames, classes) log-probabilities of each of `clips`, which `build_clip_inputs` returns."""
        return compute_frame_scores(self._predict_windows, self.metadata.input_frame_count, clips)

    def compute_ood_score(self, pixels: np.ndarray) -> float:
        """Return the out-of-distribution score of `pixels`, or 0 if the model does not read a face in all of them."""
        if not find_visible_frames(pixels, self.metadata.modality).all():
            return 0.0
        return self.metadata.compute_sequence_ood_score(pixels)

    def _predict_windows(self, windows: Inputs) -> np.ndarray:
        return self.model.predict(windows)[PROBABILITIES]

    def _decode(self, utterance: Utterance, scores: np.ndarray) -> Transcript:
        is_visible = find_visible_frames(utterance.pixels, self.metadata.modality)
        activity = compute_speech_activity(utterance.lip_movements, is_visible, utterance.audio)
        has_still_lips = activity.max() < MIN_LIP_MOTION
        scores = mask_non_speech(scores, activity)
        words = [] if has_still_lips else decode_words(self.metadata, scores, utterance.start_time, self._graph)
        reason = self._abstention_rule.get_reason(
            min((word.probability for word in words), default=0.0),
            is_ood=lambda: self.compute_ood_score(utterance.pixels) > MAX_IN_DISTRIBUTION_SCORE,
            has_no_input=has_still_lips and not is_visible.any(),
            has_still_lips=has_still_lips,
            is_other_speech=self._is_other_speech(words, scores),
        )
        return Transcript(words, reason)

    def _is_other_speech(self, words: list[TimedWord], scores: np.ndarray) -> bool:
        if not words:
            return True
        return self._graph is not None and has_skipped_words(words, decode_words(self.metadata, scores))

    def _validate_utterance(self, utterance: Utterance) -> None:
        pixels = utterance.pixels
        if self.metadata.modality.uses_audio and utterance.audio is not None:
            validate_audio(utterance.audio, pixels.shape[:1])
        frame_shape = self.metadata.cube.shape[1:]
        movement_shape = utterance.lip_movements.shape
        if pixels.dtype != np.uint8 or pixels.shape[1:] != frame_shape or movement_shape != pixels.shape[:1]:
            raise InvalidArgumentError(
                f"This model requires the cube of a sentence: uint8 frames of shape {frame_shape}, each with a lip "
                f"movement. Got {pixels.dtype} pixels of shape {pixels.shape} and lip_movements of shape "
                f"{movement_shape}. Extract the cube with the settings in `about.cube`."
            )
