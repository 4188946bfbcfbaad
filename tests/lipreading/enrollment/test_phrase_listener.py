"""Tests of endpointing, recording and the face status, with a real profile."""

import numpy as np
import pytest

from lipreading.api import PhraseListener, Profile, Rejected
from lipreading.config import FPS
from tests.lipreading.enrollment.conftest import TEXTS
from tests.support.phrases import create_cube, render_phrase, render_phrase_faces


def add_frames(listener, frames):
    """Return each utterance with the time of the frame that ended it."""
    return [(index / FPS, utterance) for index, frame in enumerate(frames) for utterance in listener.add(frame)]


def test_listener_answers_soon_after_a_phrase_and_learns_from_a_correction(profile):
    listener = PhraseListener(lambda: profile.model)
    [(time, utterance)] = add_frames(listener, render_phrase(1, tempo=0.9, rest=(25, 40)))
    assert utterance.text == TEXTS[1]
    assert (utterance.start, utterance.end) == pytest.approx((1.0, 2.6), abs=0.25)
    assert time - utterance.end < 0.3

    [(_, utterance)] = add_frames(listener, render_phrase(7, rest=(10, 40)))
    assert utterance.text is None
    assert len(utterance.to_json()["words"]) == 3
    profile.add_example("new", utterance.cube)
    [(_, utterance)] = add_frames(listener, render_phrase(7, tempo=1.1, rest=(10, 40)))
    assert utterance.text == "new"


def test_listener_waits_during_a_pause_if_a_longer_phrase_starts_alike(profile):
    frames = np.concatenate([render_phrase(0, rest=(10, 12)), render_phrase(5, rest=(0, 40))])
    profile.add_example("longer", create_cube(frames))
    assert [utterance.text for _, utterance in add_frames(PhraseListener(lambda: profile.model), frames)] == ["longer"]


def test_listener_reads_a_noisy_camera_at_ten_frames_per_second(shared_profile):
    frames = render_phrase(2, tempo=0.8, rest=(75, 75))[np.arange(0, 190, 2.5).astype(int)]
    frames = np.clip(frames + np.random.default_rng(0).normal(0, 6, frames.shape), 0, 255).astype(np.uint8)
    listener = PhraseListener(lambda: shared_profile.model, fps=10)
    assert [utterance.prediction.text for _, utterance in add_frames(listener, frames)] == [TEXTS[2]]


def test_listener_rejects_an_utterance_that_is_too_long(shared_profile):
    frames = np.tile(render_phrase(0, rest=(0, 0)), (10, 1, 1))
    listener = PhraseListener(lambda: shared_profile.model)
    assert add_frames(listener, frames) == []
    assert listener.is_speaking
    [utterance] = listener.finish()
    assert "must not exceed 10 s" in utterance.to_json()["error"]


def test_listener_records_a_face_into_an_empty_profile_and_reports_its_status(tmp_path):
    profile = Profile.open_or_create(tmp_path)
    listener = PhraseListener(lambda: profile.model)
    add_frames(listener, render_phrase_faces(0)[:1].repeat(15, axis=0))
    x, y, width, height = listener.face.mouth
    assert listener.face.problem is None
    assert (x + width / 2, y + height / 2) == pytest.approx((0.5, 0.66), abs=0.04)

    listener.start_recording()
    add_frames(listener, render_phrase_faces(0)[:1].repeat(15, axis=0))
    with pytest.raises(Rejected, match="do not move"):
        listener.stop_recording()
    listener.start_recording()
    assert add_frames(listener, render_phrase_faces(0, rest=(8, 40))) == []
    profile.add_example("hello", listener.stop_recording())
    [(_, utterance)] = add_frames(listener, render_phrase_faces(0, tempo=0.9, rest=(8, 40)))
    assert utterance.text == "hello"

    empty_frames = np.full((20, 256, 256), 120, np.uint8)
    [(_, utterance)] = add_frames(listener, [*render_phrase_faces(0, rest=(30, 0))[:55], *empty_frames])
    assert (utterance.rejection.reason, listener.face.problem) == ("no_face", "no_face")
    listener.add(empty_frames[0] // 10)
    assert listener.face.problem == "too_dark"
