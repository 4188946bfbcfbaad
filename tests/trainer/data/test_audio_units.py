"""Tests of the audio features and their quantization."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from tests.support.tone_datasets import create_tone_row, write_audio_rows, write_tone_segments, write_tone_words
from trainer.data.audio_units import GROUP_COUNT, UNITS_PER_GROUP, AudioCodebook, AudioUnits, compute_audio_features
from trainer.data.clip_dataset import ClipDataset
from trainer.data.dataset_view import DatasetView
from trainer.data.vocabulary import Vocabulary


def open_train_clips(directory, frame_count=None):
    view = DatasetView(Dataset.open(directory), frame_count=frame_count)
    return ClipDataset(view, "train", Vocabulary(("unused",)), keep_unknown=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(frame_count=st.integers(1, 12), gain=st.integers(2, 8), seed=st.integers(0, 99))
def test_features_do_not_depend_on_the_gain(frame_count, gain, seed):
    rng = np.random.default_rng(seed)
    audio = (rng.integers(-400, 400, (frame_count, 640)) * rng.integers(1, 10, (frame_count, 1))).astype(np.int16)
    np.testing.assert_allclose(compute_audio_features(gain * audio), compute_audio_features(audio), atol=0.01)


def test_features_are_centered_on_their_frame():
    audio = np.zeros((9, 640), np.int16)
    audio[4] = np.random.default_rng(0).integers(-8000, 8000, 640)
    log_energies = compute_audio_features(audio)[:, 0].astype(float)
    assert log_energies.argmax() == 4
    assert log_energies[3] == pytest.approx(log_energies[5], abs=0.1 * np.ptp(log_energies))


def test_windows_hold_the_units_of_their_frames_and_repeat_the_edges(tmp_path):
    clips = open_train_clips(write_tone_segments(tmp_path, [12, 30, 7]))
    clips.filter_rows(np.array([False, True, True]))
    codebook = AudioCodebook.fit(clips, seed=0)
    assert AudioCodebook.from_json(codebook.to_json()) == codebook == AudioCodebook.fit(clips, seed=0)
    windows = AudioUnits(clips, codebook).get_windows(np.array([2, 1]), np.array([-1, 20]), 9)
    long_units, short_units = (
        codebook.encode_features(compute_audio_features(audio)) for audio in clips.iter_arrays(clips.rows, "audio")
    )
    np.testing.assert_equal(windows[0], short_units[[0, 0, 1, 2, 3, 4, 5, 6, 6]])
    np.testing.assert_equal(windows[1], long_units[20:29])
    assert (windows // UNITS_PER_GROUP == np.arange(GROUP_COUNT)).all()


def test_center_frames_keep_their_units(tmp_path):
    clips = open_train_clips(write_tone_words(tmp_path))
    codebook = AudioCodebook.fit(clips, seed=0)
    start_frames = np.zeros_like(clips.rows)
    center_units = AudioUnits(open_train_clips(tmp_path, 3), codebook).get_windows(clips.rows, start_frames, 3)
    np.testing.assert_equal(center_units, AudioUnits(clips, codebook).get_windows(clips.rows, start_frames + 1, 3))


def test_fit_raises_for_silent_audio(tmp_path):
    row = create_tone_row([0] * 5, "train", np.random.default_rng(0), "a")
    clips = open_train_clips(write_audio_rows(tmp_path, [row | {"audio": bytes(len(row["audio"]))}]))
    with pytest.raises(InvalidInputError, match="is silent"):
        AudioCodebook.fit(clips, seed=0)
