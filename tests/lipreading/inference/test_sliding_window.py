"""Tests of sliding-window inference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.decoding.sliding_window import OverlapAddBuffer, compute_frame_scores, mask_non_speech
from lipreading.inference.decoding.words import decode_words
from lipreading.inference.inputs import AUDIO, CUBE
from tests.lipreading.inference.helpers import COMMAND_METADATA, build_scores


@given(st.lists(st.integers(1, 200), min_size=1, max_size=8), st.integers(2, 64))
def test_compute_frame_scores_aligns_scores_with_frames_for_any_window_size(frame_counts, window_frame_count):
    cubes = [
        np.arange(offset, offset + frame_count, dtype=np.uint8).reshape(-1, 1, 1)
        for offset, frame_count in enumerate(frame_counts, 1)
    ]

    def forward(windows):
        assert windows[CUBE].shape[1] == window_frame_count
        assert np.array_equal(windows[AUDIO], windows[CUBE][..., 0])
        return windows[CUBE][..., 0] / 255

    clips = [{CUBE: cube, AUDIO: cube[..., 0]} for cube in cubes]
    for cube, scores in zip(cubes, compute_frame_scores(forward, window_frame_count, clips), strict=True):
        assert np.exp(scores) == pytest.approx(cube[..., 0] / 255, rel=1e-4)


def test_mask_non_speech_masks_only_long_intervals_without_motion():
    scores = build_scores(COMMAND_METADATA, ["go"] * 30 + ["left"] * 5 + ["stop"] * 50)
    lip_movements = np.array([0.1] * 30 + [0.01] * 5 + [0.1] * 5 + [0.01] * 45)
    words = decode_words(COMMAND_METADATA, mask_non_speech(scores, lip_movements))
    assert [(word.word, word.end) for word in words] == [("go", 1.2), ("left", 1.4), ("stop", 2.08)]


def test_overlap_add_buffer_weights_center_frames_above_edge_frames():
    buffer = OverlapAddBuffer(class_count=1)
    buffer.add(-2, np.zeros((10, 1)))
    buffer.drop_frames(1)
    buffer.add(2, np.ones((10, 1)))
    means = buffer.compute_means(99)[:, 0]
    assert means[:2].tolist() == [0, 0]
    assert means[2] < 0.01
    assert means[4] == pytest.approx(0.5)
    assert means[6] > 0.99
    assert means[7:].tolist() == [1] * 5
