"""Tests of audio-video sync on generated signals, and of the detection of unlabeled speech."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

from benchmarks.av_sync import build_sentences, count_kept, light_from_side, read_tracks, turn_head
from lipreading.alignment.lip_check import match_speakers, read_envelope
from lipreading.alignment.unlabeled_speech import find_unlabeled_speech
from lipreading.audio.envelope import AudioEnvelope
from lipreading.stages.word_timing import TimedWords
from lipreading.text.transcript import AlignedWord
from lipreading.vision.lip_tracks import LipTrack


def generate_changes(seconds, seed):
    return 3 * gaussian_filter1d(np.random.default_rng(seed).standard_normal((seconds * 100, 2)), 3, axis=0)


def build_track(changes, x=100):
    """Return the track of a face at `x` that says `changes`, which lag the lips by 20 ms."""
    velocities = changes[2::8]
    sample_count = len(velocities)
    return LipTrack(
        np.arange(sample_count), np.full(sample_count, 0.2), velocities, np.tile([x, 50.0, 80], (sample_count, 1))
    )


def match_all_words(tracks, changes):
    times = np.arange(1, len(changes) / 100 - 1, 0.4).tolist()
    return match_speakers(tracks, AudioEnvelope(changes, np.ones(len(changes), bool)), times)


@settings(max_examples=10)
@given(st.integers(-50, 50))
def test_match_speakers_measures_offset_within_two_frames(lag_frames):
    changes = generate_changes(15, seed=0)
    check = match_all_words([build_track(changes)], np.roll(changes, lag_frames, axis=0))
    assert check.av_offset == pytest.approx(lag_frames / 100, abs=0.08)
    assert not any(match.reject_reason for match in check.matches)


@pytest.mark.parametrize(("seconds", "expected_reason"), [(30, "out_of_sync"), (6, None)])
def test_match_speakers_rejects_dub_unless_too_short(seconds, expected_reason):
    check = match_all_words([build_track(generate_changes(seconds, seed=1))], generate_changes(seconds, seed=2))
    assert check.av_offset is None
    assert set(check.matches) == {(expected_reason, 0, None)}


def test_match_speakers_follows_offset_that_changes():
    changes = generate_changes(70, seed=0)
    audio_changes = np.concatenate([changes[:3500], np.roll(changes, 30, axis=0)[3500:]])
    matches = match_all_words([build_track(changes)], audio_changes).matches
    assert [matches[0].av_offset, matches[-1].av_offset] == pytest.approx([0, 0.3], abs=0.02)


def test_match_speakers_selects_face_that_is_in_sync():
    changes = generate_changes(15, seed=0)
    tracks = [build_track(generate_changes(15, seed=1)), build_track(changes, x=400)]
    assert {match.face_box for match in match_all_words(tracks, changes).matches} == {(400, 50, 80)}


def test_match_speakers_omits_rather_than_confuses_alternating_speakers():
    changes = generate_changes(40, seed=0)
    muted_changes = generate_changes(40, seed=1)
    is_first_speaker = (np.arange(len(changes)) // 500 % 2 == 0)[:, None]
    tracks = [
        build_track(np.where(is_first_speaker, changes, muted_changes), x=0),
        build_track(np.where(is_first_speaker, muted_changes, changes), x=400),
    ]
    times = [turn * 5 + seconds for turn in range(8) for seconds in (1, 2, 3, 4)]
    matches = match_speakers(tracks, AudioEnvelope(changes, np.ones(len(changes), bool)), times).matches
    face_xs = {time: match.face_box[0] for time, match in zip(times, matches, strict=True) if match.face_box}
    assert len(face_xs) > len(times) / 2
    assert face_xs == {time: time // 5 % 2 * 400 for time in face_xs}


@pytest.mark.parametrize(("velocity_sign", "expected_reason"), [(1, None), (-1, "not_speaking")])
def test_match_speakers_requires_sync_if_only_velocity_shows_motion(velocity_sign, expected_reason):
    changes = generate_changes(6, seed=0)
    track = build_track(velocity_sign * changes)
    matches = match_all_words([track._replace(speeds=track.speeds / 10)], changes).matches
    assert {match.reject_reason for match in matches} == {expected_reason}


@pytest.mark.parametrize("distort", [light_from_side, turn_head])
def test_match_speakers_keeps_speech_under_side_light_and_head_turns(real_data, distort):
    video = real_data / "talks" / "talk-2.mp4"
    with video.open("rb") as file:
        envelope = read_envelope(file)
    times = (np.flatnonzero(envelope.is_speech[::30]) * 0.3).tolist()
    kept_count, word_count = count_kept(read_tracks(video, distort), envelope, times)
    assert kept_count >= 0.9 * word_count


@pytest.mark.parametrize(("is_gap_loud", "expected_labels"), [(False, ["a b c d"]), (True, ["a b", "c d"])])
def test_sentences_end_at_unlabeled_speech(is_gap_loud, expected_labels):
    starts = {"a": 1.0, "b": 1.2, "c": 1.5, "d": 1.7}
    words = [AlignedWord(word, start, start + 0.2, 1, index) for index, (word, start) in enumerate(starts.items())]
    is_loud = np.zeros(300, bool)
    is_loud[100:190] = True
    is_loud[140:150] = is_gap_loud
    sentences = build_sentences(TimedWords(words, {}, 0, *find_unlabeled_speech(words, is_loud, [])))
    assert [sentence.label for sentence in sentences] == expected_labels


def test_sentences_skip_word_that_may_be_aligned_across_pause():
    starts = {"a": 1.0, "b": 1.2, "c": 1.4, "d": 1.6, "e": 3.2, "f": 3.4}
    words = [AlignedWord(word, start, start + 0.2, 1, index) for index, (word, start) in enumerate(starts.items())]
    is_loud = np.zeros(400, bool)
    is_loud[100:180] = True
    is_loud[300:360] = True  # The true "d" may be at 3.0 s, and an omitted word at 1.6 s.
    sentences = build_sentences(TimedWords(words, {}, 0, *find_unlabeled_speech(words, is_loud, [])))
    assert [sentence.label for sentence in sentences] == ["a b c", "f"]
