"""Tests of visual speech activity detection."""

import numpy as np
import pytest

from lipreading.api import Rejected, cube_from_frames
from lipreading.media.array_source import ArraySource
from lipreading.synthetic.corpus import WORDS, render_word_frames
from tests.lipreading.vision.helpers import create_word_extractor, render_frames
from tests.support.videos import render_speaker, render_still_face


def test_find_repetitions_returns_each_repetition_once():
    expected_times = [0.6, 1.7, 2.5, 4.4, 5.5]

    def render_scene(time):
        return render_speaker(time, at=min(expected_times, key=lambda word_time: abs(word_time - time)))

    center_indices = create_word_extractor(ArraySource(render_frames(render_scene, 6.5), 25)).find_repetitions()
    assert np.array(center_indices) / 25 == pytest.approx(expected_times, abs=0.15)


def test_find_repetitions_rejects_static_face():
    with pytest.raises(Rejected, match="no lip motion"):
        create_word_extractor(ArraySource([render_still_face()] * 50, 25)).find_repetitions()


@pytest.mark.parametrize("word", WORDS)
def test_word_is_located_despite_blinks_head_motion_and_noise(word):
    rng = np.random.default_rng(len(word))
    expected_time = rng.uniform(0.3, 4.7)
    frames = np.stack(list(render_word_frames(word, int(rng.integers(100)), expected_time, frame_count=125)))[..., 1]
    noisy_frames = np.clip(frames + rng.normal(0, 6, frames.shape), 0, 255).astype(np.uint8)
    assert abs(cube_from_frames(noisy_frames, 25).time - expected_time) < 0.15
