"""Tests of keyword detection in sliding-window probabilities."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.streaming.peak_picker import STRIDE, PeakPicker


def detect_keywords(probabilities, threshold=0.85):
    """Return each detection with the frame index of the step that returned it, and the number of scored windows."""
    scored_indices = []

    def score_window(frame_index):
        scored_indices.append(frame_index)
        return probabilities[frame_index]

    picker = PeakPicker(score_window, threshold)
    results = [(picker.process_window(index), index) for index in range(1, len(probabilities) - 1, STRIDE)]
    results.append((picker.flush(), len(probabilities)))
    return [(detection, index) for detection, index in results if detection], len(scored_indices)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(3, 30), st.integers(9, 20)), max_size=8))
def test_peak_picker_detects_word_of_any_length_once_and_within_one_stride(words):
    segments = [np.zeros((5, 3))]
    spans = []
    for word_index, length, pause_length in words:
        start = sum(map(len, segments))
        spans.append((start, start + length))
        segments += [np.tile(np.eye(3)[word_index] * 0.9, (length, 1)), np.zeros((pause_length, 3))]
    probabilities = np.vstack(segments)
    results, scored_count = detect_keywords(probabilities)
    assert [detection.word_index for detection, _ in results] == [word_index for word_index, _, _ in words]
    for (detection, step_index), (start, stop) in zip(results, spans, strict=True):
        assert start <= detection.peak_index < stop
        assert start <= detection.center_index < stop
        assert step_index <= detection.peak_index + STRIDE
    assert scored_count <= len(probabilities) / STRIDE + 4 * len(words) + 1


@pytest.mark.parametrize(("first_probability", "second_probability"), [(0.98, 0.97), (0.97, 0.98)])
def test_peak_picker_centers_detection_between_steps_with_similar_scores(first_probability, second_probability):
    probabilities = np.zeros((30, 2))
    probabilities[10:12, 0] = first_probability
    probabilities[12:14, 0] = second_probability
    [(detection, _)], _ = detect_keywords(probabilities)
    assert 10 < detection.center_index < 13


@pytest.mark.parametrize("frame_index", range(9, 12))
def test_peak_picker_ignores_peak_in_single_window(frame_index):
    probabilities = np.zeros((30, 2))
    probabilities[frame_index, 0] = 1
    assert detect_keywords(probabilities)[0] == []
