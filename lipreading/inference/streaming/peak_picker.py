"""Detects keywords as peaks in sliding-window probabilities, while scoring as few windows as possible."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

# A word scores high within one frame of its center, so every third window detects it. An adjacent window confirms it.
STRIDE = 3
_MIN_REPEAT_INTERVAL_FRAMES = 8  # The minimum interval between two detections of one word.
_EARLY_EXIT_SCORE = 0.97  # With this score from the first adjacent window, the second is not scored.
_RELEASE_RATIO = 0.5  # A word's probability must fall below this fraction of the threshold before it is detected again.


@dataclass(frozen=True)
class KeywordDetection:
    word_index: int
    score: float  # The mean probability of two adjacent windows.
    peak_index: int  # The frame index of the step with the highest score.
    center_index: int  # The estimated frame index of the word's center.


class PeakPicker:
    def __init__(self, score_window: Callable[[int], np.ndarray], threshold: float) -> None:
        """`score_window` returns the probability of each word in the window that is centered on a frame index."""
        self._score_window = score_window
        self._threshold = threshold
        self._pending: KeywordDetection | None = None  # The detection whose score may still rise.
        self._recent_steps: deque[tuple[int, np.ndarray]] = deque(maxlen=3)  # (frame index, probabilities)
        self._suppressed_words: dict[int, int] = {}  # The peak index of each detected word that may not have ended.

    def process_window(self, frame_index: int) -> KeywordDetection | None:
        """Score the window at `frame_index`, which advances by `STRIDE`. Return a detection that is past its peak."""
        probabilities = self._score_window(frame_index)
        self._recent_steps.append((frame_index, probabilities))
        self._release_ended_words(frame_index, probabilities)
        candidate = self._find_candidate(frame_index, probabilities)
        if self._pending and candidate and candidate.word_index == self._pending.word_index:
            if candidate.score > self._pending.score:
                self._pending = candidate
                return None
            candidate = None
        detection = self.flush()
        self._pending = candidate
        return detection

    def flush(self) -> KeywordDetection | None:
        """Finalize and return the pending detection, if any."""
        detection = self._pending
        if detection is None:
            return None
        self._pending = None
        self._suppressed_words[detection.word_index] = detection.peak_index
        # Adjacent steps often have nearly equal scores, so their weighted mean is more stable than the peak.
        weights_by_index = {
            frame_index: probabilities[detection.word_index]
            for frame_index, probabilities in self._recent_steps
            if abs(frame_index - detection.peak_index) <= STRIDE
        }
        center = np.average(list(weights_by_index), weights=list(weights_by_index.values()))
        return replace(detection, center_index=round(float(center)))

    def _release_ended_words(self, frame_index: int, probabilities: np.ndarray) -> None:
        self._suppressed_words = {
            word_index: peak_index
            for word_index, peak_index in self._suppressed_words.items()
            if frame_index - peak_index <= _MIN_REPEAT_INTERVAL_FRAMES
            or probabilities[word_index] >= _RELEASE_RATIO * self._threshold
        }

    def _find_candidate(self, frame_index: int, probabilities: np.ndarray) -> KeywordDetection | None:
        """Return the most probable word at `frame_index`, if an adjacent window confirms it."""
        word_index = int(probabilities.argmax())
        if self._pending and self._pending.word_index == word_index:
            min_probability = self._pending.score
        else:
            min_probability = 2 * self._threshold - 1  # Below this, the mean of two windows cannot reach the threshold.
        if word_index in self._suppressed_words or not probabilities[word_index] > max(min_probability, 0):
            return None
        score = 0.0
        for offset in (-1, 1):
            adjacent_probabilities = self._score_window(frame_index + offset)
            score = max(score, float(probabilities[word_index] + adjacent_probabilities[word_index]) / 2)
            if score >= max(_EARLY_EXIT_SCORE, self._threshold):
                break
        if score < self._threshold:
            return None
        return KeywordDetection(word_index, score, peak_index=frame_index, center_index=frame_index)
