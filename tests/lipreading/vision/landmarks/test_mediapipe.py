"""Tests of `--faces mediapipe`, with the real models."""

import subprocess
import sys

import numpy as np
import pytest

from lipreading.api import CubeSettings, LipreadingError, cube_from_frames, extract, iter_dataset, read_cube
from tests.support.videos import (
    WORD_TIME,
    compute_motion_correlation,
    measure_shift,
    render_speaker,
    render_still_face,
    save_video,
    transform_frame,
)

MEDIAPIPE_SETTINGS = CubeSettings(faces="mediapipe")
SCENES = {
    "frontal": render_speaker,
    "rotated": lambda time: transform_frame(render_speaker(time), roll=35),
    "small": lambda time: transform_frame(render_speaker(time), (1280, 720), (1050, 200), 0.5),
    "next to a static face": lambda time: np.hstack(
        [transform_frame(render_still_face(), (400, 400), zoom=1.7), transform_frame(render_speaker(time), (256, 400))]
    ),
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    label_directory = tmp_path_factory.mktemp("corpus") / "down"
    label_directory.mkdir()
    return save_video(label_directory / "take.mp4")


@pytest.mark.parametrize("name", SCENES)
def test_mediapipe_cube_matches_dlib_cube(name, video):
    frames = [SCENES[name](index / 25) for index in range(32)]
    actual = cube_from_frames(frames, 25, WORD_TIME, MEDIAPIPE_SETTINGS).pixels
    expected = read_cube(video, WORD_TIME).pixels
    assert compute_motion_correlation(actual, expected) > 0.6
    assert measure_shift(actual[5], expected[5]) <= 5


def test_mediapipe_does_not_import_dlib(video):
    program = (
        "import sys; sys.modules['dlib'] = None; from lipreading.api import *;"
        "read_cube(sys.argv[1], settings=CubeSettings(faces='mediapipe'))"
    )
    subprocess.run([sys.executable, "-c", program, video], check=True)


def test_extract_persists_face_model_in_dataset(video, spark, tmp_path, monkeypatch):
    monkeypatch.setenv("LIPREADING_LANDMARKS", str(tmp_path / "missing"))
    corpus = video.parents[1]
    dataset = tmp_path / "dataset"
    assert extract(corpus, dataset, spark, faces="mediapipe").extracted == 1
    [row] = iter_dataset(dataset)
    assert (row["cube"] == read_cube(video, settings=MEDIAPIPE_SETTINGS).pixels).all()
    assert extract(corpus, dataset, spark).skipped == 1
    monkeypatch.delenv("LIPREADING_LANDMARKS")
    with pytest.raises(LipreadingError, match="with --faces mediapipe"):
        extract(corpus, dataset, spark, faces="dlib")


def test_read_cube_raises_when_landmarks_is_not_the_mediapipe_wheel(video):
    with pytest.raises(LipreadingError, match="not a wheel of MediaPipe"):
        read_cube(video, WORD_TIME, MEDIAPIPE_SETTINGS, landmarks=video)


def test_cube_settings_raises_when_mediapipe_is_combined_with_box_crop():
    with pytest.raises(LipreadingError, match="only --crop stable"):
        CubeSettings(crop="box", faces="mediapipe")
