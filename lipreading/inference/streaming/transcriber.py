"""Streaming transcription: decodes the sentences of continuous video from windows that overlap by half."""

import math
from collections import deque
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from lipreading.config import FPS, MAX_SENTENCE_SECONDS, MIN_LIP_MOTION
from lipreading.errors import InvalidArgumentError, Rejected
from lipreading.features.audio_visual import get_frame_audio, mask_missing_frames
from lipreading.features.sequence import SequenceExtractor
from lipreading.inference.abstention import AbstentionRule, resolve_threshold
from lipreading.inference.decoding.sliding_window import OverlapAddBuffer, build_blank_scores, mask_non_speech
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.decoding.words import decode_words, has_skipped_words
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.modalities import compute_speech_activity, find_visible_frames, get_crop_settings
from lipreading.inference.model import Model
from lipreading.inference.ood import MAX_IN_DISTRIBUTION_SCORE
from lipreading.inference.results import TimedWord
from lipreading.inference.streaming.base import StreamingOptions, WordSelection
from lipreading.inference.transcription import Transcriber
from lipreading.media.frame import Frame
from lipreading.vision.landmarks.registry import get_landmarker
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

_FINALIZATION_DELAY_SECONDS = 0.2  # Frames that follow a word by more than this no longer change it.
_ENDPOINT_PAUSE_SECONDS = 0.5  # A pause of this length ends a sentence of a grammar.
# After a scene cut, one or two windows of a training speaker can be out of distribution, but not by a wide margin.
_OOD_MEDIAN_WINDOW_COUNT = 5
_MAX_TRANSIENT_OOD_SCORE = 2.0


class StreamingTranscriber:
    """The `StreamingDecoder` for transcription. It buffers one window of frames, and the scores of pending words."""

    emits_sentences: ClassVar[bool] = True
    ood_warmup_window_count: ClassVar[int] = 0  # One window already holds seconds of speech.

    def __init__(
        self, model: Model, landmark_model_path: Path, options: StreamingOptions, graph: DecodingGraph | None
    ) -> None:
        metadata = model.metadata
        self.has_seen_face = False
        self.speech_window_count = 0
        self.ood_window_count = 0
        self._metadata = metadata
        self._graph = graph
        self._transcriber = Transcriber(model)
        self._abstention_rule = AbstentionRule.from_metadata(metadata, options.threshold)
        settings = get_crop_settings(metadata)
        self._extractor = SequenceExtractor(settings, get_landmarker(settings, landmark_model_path))
        self._window_frame_count = metadata.input_frame_count
        self._next_window_stop = self._window_frame_count
        self._corruption_mask: deque[bool] = deque(maxlen=self._window_frame_count)
        self._audio: deque[np.ndarray] = deque(maxlen=self._window_frame_count)
        self._buffer = OverlapAddBuffer(len(metadata.vocabulary))
        self._buffer_start = 0  # The frame index of the first frame in `_buffer`.
        # Holds (center frame index, OOD score) for each speech window, for as long as a word can be pending.
        history_length = _OOD_MEDIAN_WINDOW_COUNT + 3 * MAX_SENTENCE_SECONDS * FPS // self._window_frame_count
        self._ood_history: deque[tuple[float, float]] = deque(maxlen=history_length)

    @staticmethod
    def resolve_options(
        metadata: ModelMetadata, words: WordSelection, threshold: float | None, has_grammar: bool
    ) -> StreamingOptions:
        if words is not None:
            raise InvalidArgumentError(
                f"--words {words} is not supported, because this model transcribes sentences. Use --grammar instead."
            )
        # Subtitles need every word, but a grammar must not turn unrelated speech into a command.
        if threshold is None and not has_grammar:
            return StreamingOptions(metadata.words, 0.0)
        return StreamingOptions(metadata.words, resolve_threshold(metadata, threshold))

    @property
    def frame_count(self) -> int:
        return self._extractor.next_index

    @property
    def tracker(self) -> MultiFaceTracker | None:
        return self._extractor.tracker

    def add(self, frame: Frame) -> list[TimedWord]:
        self._extractor.add(frame)
        self.has_seen_face |= self._extractor.has_face
        self._corruption_mask.append(frame.is_corrupt)
        if self._metadata.modality.uses_audio:
            self._audio.append(get_frame_audio(frame))
            self.has_seen_face |= bool(self._audio[-1].any())
        if self.frame_count < self._next_window_stop:
            return []
        self._next_window_stop += self._window_frame_count // 2
        self._buffer_latest_window()
        return self._finalize_words(self._next_window_stop - self._window_frame_count, is_end_of_stream=False)

    def finish(self) -> list[TimedWord]:
        if self.frame_count > self._buffer_start + len(self._buffer):
            self._buffer_latest_window()
        return self._finalize_words(self.frame_count, is_end_of_stream=True)

    def _buffer_latest_window(self) -> None:
        scores = self._score_latest_frames(min(self._window_frame_count, self.frame_count))
        self._buffer.add(self.frame_count - len(scores) - self._buffer_start, scores)
        self._extractor.trim_history(self._window_frame_count)

    def _score_latest_frames(self, frame_count: int) -> np.ndarray:
        blank_scores = build_blank_scores(len(self._metadata.vocabulary))
        modality = self._metadata.modality
        try:
            window, lip_movements = self._extractor.extract_latest(frame_count)
            pixels = window.pixels
        except Rejected:
            lip_movements = np.full(frame_count, np.nan)
            pixels = np.zeros((frame_count, *self._metadata.cube.shape[1:]), np.uint8)
        is_unreadable = np.array(self._corruption_mask)
        audio = None
        if modality.uses_audio:
            audio = np.array(self._audio)
            pixels = mask_missing_frames(pixels, np.isnan(lip_movements) | is_unreadable)
            is_unreadable &= ~audio.any(axis=1)
        activity = compute_speech_activity(np.nan_to_num(lip_movements), find_visible_frames(pixels, modality), audio)
        if activity.max() < MIN_LIP_MOTION:
            return np.tile(blank_scores, (frame_count, 1))

        ood_score = self._transcriber.compute_ood_score(pixels)
        self._ood_history.append((self.frame_count - frame_count / 2, ood_score))
        self.speech_window_count += 1
        if ood_score > MAX_IN_DISTRIBUTION_SCORE:
            self.ood_window_count += 1
        [scores] = self._transcriber.score_frames([self._transcriber.build_clip_inputs(pixels, audio)])
        scores[is_unreadable] = blank_scores
        return mask_non_speech(scores, activity)

    def _finalize_words(self, stop_index: int, is_end_of_stream: bool) -> list[TimedWord]:
        """Return the accepted words that are final, and drop their scores. No later window precedes `stop_index`."""
        scores = self._buffer.compute_means(stop_index - self._buffer_start)
        words = decode_words(self._metadata, scores, self._buffer_start / FPS) if len(scores) else []
        is_forced = is_end_of_stream or len(scores) > MAX_SENTENCE_SECONDS * FPS
        watermark = math.inf if is_forced else stop_index / FPS  # The scores before this time are final.
        accepted: list[TimedWord] = []
        if not words:
            next_start = max(self._buffer_start, stop_index - round(_ENDPOINT_PAUSE_SECONDS * FPS))
        elif self._graph is None:
            accepted, next_start = self._collect_words(words, watermark)
        else:
            accepted, next_start = self._collect_sentences(words, watermark, scores, stop_index)
        self._buffer.drop_frames(next_start - self._buffer_start)
        self._buffer_start = next_start
        return accepted

    def _collect_words(self, words: list[TimedWord], watermark: float) -> tuple[list[TimedWord], int]:
        """Return the accepted `words` that are final at `watermark`, and the first frame index that is not."""
        final_words = [word for word in words if word.end + _FINALIZATION_DELAY_SECONDS <= watermark]
        next_start = round(final_words[-1].end * FPS) if final_words else self._buffer_start
        return [word for word in final_words if self._is_accepted(word)], next_start

    def _collect_sentences(
        self, words: list[TimedWord], watermark: float, scores: np.ndarray, stop_index: int
    ) -> tuple[list[TimedWord], int]:
        """Split the unconstrained `words` at pauses, and decode each complete utterance with the grammar.

        Return the words of the accepted sentences, and the frame index after the last complete utterance.
        """
        accepted = []
        start = self._buffer_start
        next_word_times = [*(word.start for word in words[1:]), watermark]
        for word, next_word_time in zip(words, next_word_times, strict=True):
            if word.end + _ENDPOINT_PAUSE_SECONDS > next_word_time:
                continue
            stop = min(round((word.end + _ENDPOINT_PAUSE_SECONDS / 2) * FPS), stop_index)
            utterance_scores = scores[start - self._buffer_start : stop - self._buffer_start]
            sentence = decode_words(self._metadata, utterance_scores, start / FPS, self._graph)
            unconstrained_words = [other for other in words if start <= other.time * FPS < stop]
            # A grammar maps any speech to one of its sentences, so a sentence is accepted only as a whole.
            if not has_skipped_words(sentence, unconstrained_words) and all(map(self._is_accepted, sentence)):
                accepted += sentence
            start = stop
        return accepted, start

    def _is_accepted(self, word: TimedWord) -> bool:
        return self._abstention_rule.get_reason(word.probability, is_ood=partial(self._is_word_ood, word)) is None

    def _is_word_ood(self, word: TimedWord) -> bool:
        """Test the window nearest to `word`, since the speaker may have changed while the word was pending."""
        if not self._ood_history:
            return False
        center_indices, ood_scores = np.array(self._ood_history).T
        nearest = int(abs(center_indices - word.time * FPS).argmin())
        median_at_word = np.median(ood_scores[: nearest + 1][-_OOD_MEDIAN_WINDOW_COUNT:])
        latest_median = np.median(ood_scores[-_OOD_MEDIAN_WINDOW_COUNT:])
        is_persistent = max(median_at_word, latest_median) > MAX_IN_DISTRIBUTION_SCORE
        return bool(ood_scores[nearest] > (MAX_IN_DISTRIBUTION_SCORE if is_persistent else _MAX_TRANSIENT_OOD_SCORE))
