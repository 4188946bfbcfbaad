"""Tests of tracking and detection scheduling, with faces that move, leave and return."""

import io
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.api import Rejected, cube_from_frames, read_cube
from lipreading.media.array_source import ArraySource
from lipreading.media.video_reader import VideoReader
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import load_landmarker
from tests.lipreading.vision.helpers import create_word_extractor, render_frames
from tests.support.videos import (
    compute_motion_correlation,
    measure_shift,
    render_speaker,
    render_still_face,
    save_video,
    transform_frame,
)

BACKGROUND = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8).repeat(40, 0).repeat(40, 1)


def render_moving_speaker(time):
    """Render a moving face that speaks one word per second, and is absent from 2.3 s to 2.7 s."""
    if 2.3 < time < 2.7:
        return BACKGROUND[:256, :320]
    return transform_frame(
        render_speaker(time % 1, at=0.5),
        size=(320, 256),
        center=(160 + 30 * np.sin(2 * time), 128),
        zoom=1 + 0.1 * np.sin(time),
        roll=8 * np.sin(3 * time),
    )


def render_entering_speaker(time):
    """Render a speaker who enters from the left during the first second, next to a static face."""
    x = min(-150 + 520 * max(time - 0.5, 0), 200)
    speaker = transform_frame(render_speaker(time, at=1.5), (400, 400), (x, 200), 1.6)
    return np.hstack([speaker, transform_frame(render_still_face(), (256, 400), zoom=0.7)])


def extract_comparable_result(extractor, center_index):
    """Return the fields of the cube at `center_index`, or the reason of its rejection."""
    try:
        cube = extractor.extract_cube_at(center_index)
    except Rejected as rejection:
        return rejection.reason
    return cube.pixels.tobytes(), cube.lip_movement, cube.face_size, cube.filled_frames


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("tracking") / "moving.mp4", render_moving_speaker, seconds=4)


@pytest.fixture
def detection_sizes(monkeypatch):
    """The `min_face_size` of each detector call."""
    landmarker = load_landmarker("dlib", find_landmark_model())
    detect_faces = landmarker.detect_faces
    sizes = []

    def record_detection(image, min_face_size):
        sizes.append(min_face_size)
        return detect_faces(image, min_face_size)

    monkeypatch.setattr(landmarker, "detect_faces", record_detection)
    return sizes


@settings(max_examples=12)
@given(st.lists(st.integers(0, 104) | st.none(), min_size=2, max_size=5), st.booleans())
def test_cube_is_independent_of_other_requested_words(video, center_indices, is_sorted):
    if is_sorted:
        center_indices = sorted(center_indices, key=lambda index: index or 0)
    with VideoReader(io.BytesIO(video.read_bytes())) as reader:
        shared_extractor = create_word_extractor(reader)
        shared_results = [extract_comparable_result(shared_extractor, index) for index in center_indices]
    for index, shared_result in zip(center_indices, shared_results, strict=True):
        with VideoReader(io.BytesIO(video.read_bytes())) as reader:
            assert extract_comparable_result(create_word_extractor(reader), index) == shared_result


def test_cube_of_detected_word_matches_cube_at_its_timestamp(video):
    detected = read_cube(video)
    timestamped = read_cube(video, detected.time)
    assert compute_motion_correlation(detected.pixels, timestamped.pixels) > 0.9
    assert measure_shift(detected.pixels[5], timestamped.pixels[5]) <= 2


def test_detector_runs_once_for_adjacent_words(detection_sizes):
    frames = render_frames(lambda time: render_speaker(time % 0.5, at=0.25), 2)
    extractor = create_word_extractor(ArraySource(frames, 25))
    for center_index in range(14, 39, 4):
        extractor.extract_cube_at(center_index)
    assert len(detection_sizes) == 1


def test_scheduler_backs_off_when_video_has_no_face(detection_sizes):
    with pytest.raises(Rejected, match="no face"):
        cube_from_frames([BACKGROUND] * 250, 25)
    assert detection_sizes.count(min(detection_sizes)) == 1
    assert len(detection_sizes) < 50


@pytest.mark.parametrize("zoom", [1.2, 0.4])
def test_scheduler_detects_face_after_title_sequence(zoom):
    def render_scene(time):
        return BACKGROUND if time < 2 else transform_frame(render_speaker(time, at=7), (640, 360), zoom=zoom)

    assert cube_from_frames(render_frames(render_scene, 8), 25).time == pytest.approx(7, abs=0.15)


def test_scheduler_detects_small_speaker_next_to_large_static_face():
    static_face = transform_frame(render_still_face(), (560, 560), zoom=2.6)

    def render_scene(time):
        return np.hstack([static_face, transform_frame(render_speaker(time), (256, 560), zoom=0.8)])

    cube = cube_from_frames(render_frames(render_scene, 2), 25)
    assert cube.time == pytest.approx(1, abs=0.15)
    assert cube.face_size < 60


def test_tracker_does_not_retain_frames_of_long_video():
    def measure_peak_bytes(frames):
        tracemalloc.start()
        cube_from_frames(frames, 25)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    word_frames = render_frames(lambda time: transform_frame(render_speaker(time), (640, 480), zoom=1.7), 2)
    extra_bytes = measure_peak_bytes(word_frames * 12) - measure_peak_bytes(word_frames * 6)
    assert extra_bytes / (6 * len(word_frames)) < 4000


@pytest.mark.parametrize("at", [1.5, None])
def test_tracker_selects_entering_speaker_over_static_face(at):
    cube = cube_from_frames(render_frames(render_entering_speaker, 3), 25, at)
    assert cube.face_size > 70
    assert cube.time == pytest.approx(1.5, abs=0.15)


def test_tracker_covers_frames_before_late_detection():
    def render_scene(time):
        frame = render_speaker(time) if time > 0.1 else np.zeros_like(render_still_face())
        return transform_frame(frame, (640, 480), zoom=0.6)

    assert cube_from_frames(render_frames(render_scene, 4), 25).time == pytest.approx(1, abs=0.15)
