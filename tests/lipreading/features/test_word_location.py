"""Tests of locating the word in clips without timestamps."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.api import read_cube
from lipreading.features.word_location import is_continuous_speech, measure_truncated_speech
from lipreading.quality.speech_length import format_long_speech_warning
from tests.support.continuous_speech import EXCERPT_SECONDS, generate_syllables, render_continuous_speech
from tests.support.videos import render_speaker, save_video


def create_signal(frame_count, start, stop, level=0.3):
    """Return a signal that fluctuates around `level` from `start` to `stop`, and is near zero elsewhere."""
    signal = np.full(frame_count, 0.01)
    signal[start:stop] = level * (1 + 0.5 * np.sin(np.arange(start, stop)))
    return signal


@pytest.mark.parametrize(
    ("motion_span", "audio_span", "expected"),
    [
        ((0, 30), (0, 30), True),
        ((0, 24), (0, 19), True),  # The last word of a sentence.
        ((6, 30), (11, 30), True),
        ((0, 30), (14, 24), False),  # The lips prepare for the word long before its sound.
        ((17, 28), (0, 30), False),  # Another person is talking.
        ((0, 12), (0, 10), False),  # The recording starts late.
        ((0, 30), None, True),
        ((5, 25), None, False),
    ],
)
def test_is_continuous_speech_requires_speech_from_an_end_through_center(motion_span, audio_span, expected):
    loudness = create_signal(30, *audio_span) if audio_span else None
    assert is_continuous_speech(create_signal(30, *motion_span), lambda: loudness) is expected


@pytest.mark.parametrize("level", [0, 50])
def test_is_continuous_speech_ignores_audio_without_speech(level):
    assert is_continuous_speech(create_signal(30, 0, 30), lambda: np.full(30, level))


def test_long_video_is_never_continuous_speech():
    assert not is_continuous_speech(create_signal(75, 0, 75), lambda: create_signal(75, 0, 75))


@settings(derandomize=True, deadline=None)
@given(st.integers(4, 25), st.integers(1, 20), st.integers(4, 25), st.booleans())
def test_word_between_rests_is_never_continuous_speech(leading_count, word_count, trailing_count, has_audio):
    signal = create_signal(leading_count + word_count + trailing_count, leading_count, leading_count + word_count)
    assert not is_continuous_speech(signal, lambda: signal if has_audio else None)


@pytest.mark.parametrize("audio", [generate_syllables, None])
def test_read_cube_centers_continuous_speech_under_any_name(audio, tmp_path):
    video = save_video(tmp_path / "00001.mp4", render_continuous_speech, seconds=EXCERPT_SECONDS, audio=audio)
    cube = read_cube(video)
    assert (cube.time, cube.truncated_speech_seconds) == (0.6, None)


@pytest.mark.parametrize("word_time", [0.35, 0.85])
def test_read_cube_finds_off_center_word_in_short_clip(word_time, tmp_path):
    video = save_video(tmp_path / "00001.mp4", partial(render_speaker, at=word_time), seconds=EXCERPT_SECONDS)
    assert read_cube(video).time == pytest.approx(word_time, abs=0.12)


def test_read_cube_centers_renamed_lrw_clips(real_data, tmp_path):
    for index, video in enumerate(sorted(real_data.glob("lrw-layout/*/train/*_00001.mp4"))):
        link = tmp_path / f"{index}.mp4"
        link.symlink_to(video)
        assert read_cube(link).time == 14 / 25


@pytest.mark.parametrize(
    ("speech_span", "frame_count", "expected_seconds"),
    [((20, 75), 11, 2.3), ((20, 75), 50, None), ((20, 38), 11, None)],
)
def test_measure_truncated_speech_compares_speech_with_window(speech_span, frame_count, expected_seconds):
    seconds = measure_truncated_speech(create_signal(100, *speech_span), 30, frame_count, is_continuous=False)
    assert seconds == (expected_seconds and pytest.approx(expected_seconds, abs=0.15))


def test_long_speech_warning_suggests_frames_only_within_limit():
    assert "--frames 60 or --sentences" in format_long_speech_warning(3, 2.4)
    assert "--frames" not in format_long_speech_warning(3, 12)
