"""Keyword spotting: slides a word classifier over continuous video."""

from collections import deque
from pathlib import Path
from typing import ClassVar

import numpy as np

from lipreading.config import FPS
from lipreading.corpus.selection import select_words
from lipreading.errors import IncompatibleError
from lipreading.features.audio_visual import get_frame_audio
from lipreading.features.streaming import StreamingExtractor
from lipreading.inference.abstention import AbstentionReason, resolve_threshold
from lipreading.inference.classification import Classifier
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.modalities import get_crop_settings
from lipreading.inference.model import Model
from lipreading.inference.results import TimedWord
from lipreading.inference.streaming.base import StreamingOptions, WordSelection
from lipreading.inference.streaming.peak_picker import STRIDE, KeywordDetection, PeakPicker
from lipreading.media.frame import Frame
from lipreading.vision.roi import RoiSequence
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

# Most windows of continuous speech fall between words, where a model trained on centered words is unreliable.
_MIN_DEFAULT_THRESHOLD = 0.85
_OOD_HISTORY_WINDOW_COUNT = 9
_MIN_SPEECH_RMS = 30  # About -60 dB of full scale.


class KeywordSpotter:
    """The `StreamingDecoder` for word classification. It buffers only the frames of one window."""

    emits_sentences: ClassVar[bool] = False
    ood_warmup_window_count: ClassVar[int] = 25  # About three seconds of speech.

    def __init__(
        self, model: Model, landmark_model_path: Path, options: StreamingOptions, graph: DecodingGraph | None
    ) -> None:
        self.has_seen_face = False
        self.speech_window_count = 0
        self.ood_window_count = 0
        self._classifier = Classifier(model)
        self._words = options.words
        self._class_indices = [model.metadata.words.index(word) for word in options.words]
        self._extractor = StreamingExtractor(
            get_crop_settings(model.metadata), landmark_model_path, extra_frame_count=2
        )
        self._metadata = model.metadata
        self._peak_picker = PeakPicker(self._score_window, options.threshold)
        self._ood_history: deque[tuple[int, bool]] = deque(maxlen=_OOD_HISTORY_WINDOW_COUNT)  # (frame index, is OOD)
        # A step requires the second half of its window, and one more frame for the adjacent window.
        self._lookahead_frame_count = (model.metadata.cube.frames - 1) // 2 + 1
        self._next_step_index = 1

    @staticmethod
    def resolve_options(
        metadata: ModelMetadata, words: WordSelection, threshold: float | None, has_grammar: bool
    ) -> StreamingOptions:
        if metadata.auxiliary_inputs:
            raise IncompatibleError(
                f"This model uses {' and '.join(metadata.input_labels)}, which keyword spotting cannot provide. "
                "Use `predict` on single words."
            )
        selected = metadata.words if words is None else select_words(words, metadata.words, "The model has no word")
        if threshold is None:
            return StreamingOptions(tuple(selected), max(metadata.threshold, _MIN_DEFAULT_THRESHOLD))
        return StreamingOptions(tuple(selected), resolve_threshold(metadata, threshold))

    @property
    def frame_count(self) -> int:
        return self._extractor.next_index

    @property
    def tracker(self) -> MultiFaceTracker | None:
        return self._extractor.tracker

    def add(self, frame: Frame) -> list[TimedWord]:
        self._extractor.add(frame)
        self.has_seen_face |= self._extractor.has_face
        if self._metadata.modality.uses_audio:
            self.has_seen_face |= bool(get_frame_audio(frame).any())
        return self._run_steps(self.frame_count - self._lookahead_frame_count)

    def finish(self) -> list[TimedWord]:
        return self._run_steps(self.frame_count) + self._accept_detections([self._peak_picker.flush()])

    def _run_steps(self, stop_index: int) -> list[TimedWord]:
        frame_indices = range(self._next_step_index, stop_index, STRIDE)
        self._next_step_index += STRIDE * len(frame_indices)
        return self._accept_detections([self._peak_picker.process_window(frame_index) for frame_index in frame_indices])

    def _accept_detections(self, detections: list[KeywordDetection | None]) -> list[TimedWord]:
        """Return the words of `detections`, except those of an out-of-distribution speaker."""
        ood_indices = {frame_index for frame_index, is_ood in self._ood_history if is_ood}
        # A training speaker also has some OOD windows, mostly between words, so a majority is required.
        is_speaker_ood = 2 * len(ood_indices) > len(self._ood_history)
        words = []
        for detection in detections:
            if detection is None or (is_speaker_ood and detection.peak_index in ood_indices):
                continue
            time = detection.center_index / FPS
            word = self._words[detection.word_index]
            words.append(TimedWord(word, start=time, end=time, probability=detection.score))
        return words

    def _score_window(self, center_index: int) -> np.ndarray:
        modality = self._metadata.modality
        window = self._extractor.extract_speech_window(center_index) if modality.uses_video else None
        inputs = {}
        if modality.uses_audio:
            audio = self._extractor.extract_audio(center_index)
            inputs[AUDIO] = audio[None]
            is_face_lost = window is None and not (modality.uses_video and self._extractor.has_mouth(center_index))
            if is_face_lost and audio[len(audio) // 2].std() >= _MIN_SPEECH_RMS:
                window = RoiSequence(np.zeros(self._metadata.cube.shape, np.uint8), lip_movement=0.0)
        if window is None:
            return np.zeros(len(self._words))
        batch = self._classifier.classify({CUBE: window.pixels[None], **inputs}, np.array([window.lip_movement]))
        is_ood = batch.abstention_reasons[0] is AbstentionReason.OUT_OF_DISTRIBUTION
        self._ood_history.append((center_index, is_ood))
        self.speech_window_count += 1
        if is_ood:
            self.ood_window_count += 1
        return batch.probabilities[0, self._class_indices]
