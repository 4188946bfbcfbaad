"""Tests of frame selection, cube settings and cube serialization."""

import math
import zlib
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.api import Cube, CubeSettings, LipreadingError, cube_from_frames, read_cube
from lipreading.config import MIN_LIP_MOTION, VARIABLE_LENGTH
from lipreading.features.extractor import EXTRACTOR_CLASSES, extract_cubes
from lipreading.media.frame_source import compute_center_index
from lipreading.media.video_reader import VideoReader
from tests.support.videos import (
    WORD_TIME,
    compute_motion_correlation,
    render_speaker,
    render_still_face,
    save_video,
    transform_frame,
)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    def generate_tone(times):
        return 0.5 * np.sin(2 * np.pi * 400 * times) * ((times >= 0.96) & (times < 1.08))

    return save_video(tmp_path_factory.mktemp("cubes") / "video.mp4", audio=generate_tone)


def test_to_row_returns_stored_column_names():
    cube = Cube(np.array([[[1, 2]]], np.uint8), 0.4, [1.0], 0.1, 50.0, 3, [0.2])
    assert cube.to_row() == {
        "cube": b"\1\2",
        "crc32": zlib.crc32(b"\1\2"),
        "time": 0.4,
        "audio_weights": [1.0],
        "lip_movement": 0.1,
        "face_size": 50.0,
        "filled_frames": 3,
        "lip_movements": [0.2],
        "truncated_speech_seconds": None,
        "audio": None,
    }


def test_every_dataset_task_type_has_extractor_class():
    assert EXTRACTOR_CLASSES.keys() == {CubeSettings(frames=frames).task_type for frames in (VARIABLE_LENGTH, 11)}


def test_untimed_word_is_at_midpoint_only_when_declared_centered(tmp_path):
    settings = CubeSettings(crop="none")
    video = tmp_path / "DOWN" / "train" / "DOWN_00001.mp4"
    video.parent.mkdir(parents=True)
    save_video(video, partial(render_speaker, at=0.5))
    with video.open("rb") as file:
        [detected_cube] = extract_cubes(file, [None], settings, Path())
        [centered_cube] = extract_cubes(file, [None], settings, Path(), is_word_centered=True)
    assert detected_cube.time == pytest.approx(0.5, abs=0.15)
    assert centered_cube.time == 1
    assert read_cube(video, settings=settings).time == 1  # The LRW layout declares it for this path.


@given(st.integers(0, 10**7), st.integers(0, 2000))
def test_compute_center_index_matches_exact_arithmetic(start_ms, duration_ms):
    end_ms = start_ms + duration_ms
    assert compute_center_index(start_ms / 1000, end_ms / 1000) == math.floor(Fraction(start_ms + end_ms, 2000) * 25)


def test_compute_center_index_avoids_float_rounding_error():
    assert math.floor(25 * (1.13 + 1.19) / 2) == 28
    assert compute_center_index(1.13, 1.19) == 29


def test_audio_weights_are_proportional_to_loudness(video):
    assert read_cube(video, WORD_TIME).audio_weights == pytest.approx([0] * 4 + [11 / 3] * 3 + [0] * 4, abs=0.15)


def test_audio_weights_are_none_without_audio(tmp_path):
    assert read_cube(save_video(tmp_path / "silent.mp4"), WORD_TIME).audio_weights is None


@pytest.mark.parametrize("crop", ["stable", "box", "none"])
def test_lip_movement_separates_rest_from_speech(crop):
    rng = np.random.default_rng(0)

    def measure_lip_movement(scene):
        frames = np.stack([scene(index / 25)[..., 1] for index in range(40)])
        if crop == "none":
            frames = frames[:, 140:200, 78:178]
        noisy_frames = np.clip(frames + rng.normal(0, 5, frames.shape), 0, 255).astype(np.uint8)
        return cube_from_frames(noisy_frames, 25, WORD_TIME, CubeSettings(crop=crop)).lip_movement

    rest_movement = measure_lip_movement(lambda time: render_still_face())
    assert rest_movement < MIN_LIP_MOTION < measure_lip_movement(render_speaker)


def test_cube_from_frames_equals_read_cube_for_grayscale_frames(video):
    with video.open("rb") as file, VideoReader(file) as reader:
        images = [frame.gray for frame in reader.iter_frames()]
    assert (cube_from_frames(images, 25, WORD_TIME).pixels == read_cube(video, WORD_TIME).pixels).all()


def test_cube_from_frames_approximates_read_cube_for_rgb_frames(tmp_path):
    # The conversion through RGB rounds differently, which can move a landmark by one pixel.
    correlations = []
    for seed in range(1, 8):
        path = save_video(tmp_path / f"{seed}.mp4", partial(render_speaker, seed=seed))
        with av.open(str(path)) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        pixels = cube_from_frames(frames, 25, WORD_TIME).pixels
        correlations.append(compute_motion_correlation(pixels, read_cube(path, WORD_TIME).pixels))
    assert np.mean(correlations) > 0.97
    assert min(correlations) > 0.9


def test_cube_from_frames_raises_when_dtype_is_not_uint8():
    with pytest.raises(LipreadingError, match="uint8"):
        cube_from_frames(np.zeros((20, 64, 64)), 25)


@pytest.mark.parametrize("crop", ["stable", "box"])
def test_mouth_region_has_most_temporal_variation(crop, video):
    def measure_variation(region):
        pixels = read_cube(video, WORD_TIME, CubeSettings(crop, frames=5, height=48, width=48, region=region)).pixels
        assert pixels.shape == (5, 48, 48)
        return pixels.std(axis=0).mean()

    assert measure_variation("mouth") > measure_variation("face")
    assert measure_variation("mouth") > measure_variation("eyes")


def test_gamma_applies_power_law_to_pixels(video):
    linear_pixels = read_cube(video, WORD_TIME, CubeSettings(gamma=1)).pixels
    corrected_pixels = read_cube(video, WORD_TIME, CubeSettings(gamma=2)).pixels
    assert (corrected_pixels == np.round(255 * np.sqrt(linear_pixels / 255))).all()


def test_face_size_is_interocular_distance():
    def measure_face_size(zoom):
        return cube_from_frames([transform_frame(render_still_face(), (512, 512), zoom=zoom)], 25, 0).face_size

    face_size = measure_face_size(1)
    assert 48 < face_size < 60
    assert measure_face_size(2) == pytest.approx(2 * face_size, rel=0.06)
