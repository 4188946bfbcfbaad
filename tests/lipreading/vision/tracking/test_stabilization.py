"""Tests that a drift correction on a face at rest is not measured as lip motion."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.api import CubeSettings, Rejected
from lipreading.config import MIN_LIP_MOTION
from lipreading.features.sequence import SequenceExtractor
from lipreading.features.streaming import StreamingExtractor
from lipreading.media.array_source import ArraySource
from lipreading.synthetic.corpus import interpolate_lip_shape
from lipreading.synthetic.faces import FaceAppearance, FaceRenderer
from lipreading.vision.face_patch import compute_correlation, extract_face_patch, resample_face_patch
from lipreading.vision.geometry import SimilarityTransform
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import load_landmarker
from lipreading.vision.lip_tracks import track_lips
from lipreading.vision.speech_activity import find_word_centers, scan_lip_motion
from tests.lipreading.vision.helpers import create_word_extractor
from tests.support.videos import measure_shift, render_still_face

SETTINGS = CubeSettings()
CUT_INDEX = 16
FRAME_COUNT = 64


def create_source(word_index=-100):
    """Return a video with a scene cut to a similar face with a lower mouth, which the tracker does not notice."""
    first_face = FaceRenderer(FaceAppearance.from_seed(3))
    second_face = FaceRenderer(replace(FaceAppearance.from_seed(4), mouth_y=first_face.appearance.mouth_y + 6))
    frames = []
    for index in range(FRAME_COUNT):
        face = first_face if index < CUT_INDEX else second_face
        frames.append(face.render(interpolate_lip_shape("up", (index - word_index) / 12 + 0.5)))
    return ArraySource(frames, 25)


def find_speech_windows(source):
    """Return the center indices of the windows after the cut that a `StreamingExtractor` accepts."""
    extractor = StreamingExtractor(SETTINGS, find_landmark_model(), extra_frame_count=FRAME_COUNT)
    for frame in source.iter_frames():
        extractor.add(frame)
    return [index for index in range(CUT_INDEX + 6, FRAME_COUNT) if extractor.extract_speech_window(index)]


@pytest.fixture(scope="module")
def landmarker():
    return load_landmarker("dlib", find_landmark_model())


@pytest.fixture(scope="module")
def correction_indices(landmarker):
    """The frame indices at which the tracked pose moves although the face is static."""
    [face_tracker] = scan_lip_motion(create_source(), landmarker).tracker.face_trackers
    distances = np.abs(np.diff([face_tracker.observations[index].pose.origin for index in range(FRAME_COUNT)]))
    indices = [index for index in range(CUT_INDEX + 2, FRAME_COUNT) if distances[index - 1] > 0.3]
    assert len(indices) == 10
    return indices


def test_streaming_extractor_accepts_no_window_when_lips_are_at_rest(correction_indices):
    assert find_speech_windows(create_source()) == []


def test_streaming_extractor_accepts_same_windows_during_and_after_correction(correction_indices):
    def find_window_offsets(word_index):
        return [index - word_index for index in find_speech_windows(create_source(word_index))]

    expected_offsets = find_window_offsets(correction_indices[-1] + 12)
    assert 0 in expected_offsets
    assert find_window_offsets(correction_indices[0] - 3) == expected_offsets
    assert find_window_offsets(correction_indices[5]) == expected_offsets


def test_word_cube_is_static_during_correction():
    # This is the last window before the tracker restarts, so it includes a refit.
    cube = create_word_extractor(create_source()).extract_cube_at(38)
    assert cube.lip_movement < MIN_LIP_MOTION
    assert measure_shift(cube.pixels[0], cube.pixels[-1]) < 1


@pytest.mark.parametrize("frame_count", [35, 36, 46])
def test_sequence_has_no_lip_motion_during_correction(landmarker, correction_indices, frame_count):
    extractor = SequenceExtractor(SETTINGS, landmarker)
    for frame in create_source().iter_frames():
        extractor.add(frame)
    rois, _ = extractor.extract_latest(frame_count)
    assert FRAME_COUNT - frame_count < correction_indices[0]
    assert rois.lip_movement < MIN_LIP_MOTION


def test_long_tracklet_has_no_lip_motion_during_correction(landmarker, correction_indices):
    tracker = scan_lip_motion(create_source(), landmarker).tracker
    [tracklet] = tracker.build_tracklets(CUT_INDEX + 2, FRAME_COUNT - CUT_INDEX - 2)
    assert tracklet.lip_motion < MIN_LIP_MOTION


def test_find_all_words_ignores_correction(landmarker, correction_indices):
    with pytest.raises(Rejected, match="no lip motion"):
        find_word_centers(scan_lip_motion(create_source(), landmarker).speeds[CUT_INDEX + 2 :])


def test_track_lips_stays_at_rest_level_during_correction(landmarker):
    # Each frame is duplicated, because `track_lips` samples every second frame.
    source = ArraySource([frame.gray for frame in create_source().iter_frames() for _ in range(2)], 25)
    tracks = track_lips(source, landmarker, range(FRAME_COUNT))
    windows = np.concatenate([np.lib.stride_tricks.sliding_window_view(track.speeds, 9) for track in tracks])
    assert np.median(windows, axis=1).max() < 0.03


@given(st.complex_numbers(max_magnitude=0.15), st.complex_numbers(max_magnitude=0.08))
def test_resample_face_patch_matches_extraction_at_composed_pose(translation, axis_change):
    image = render_still_face()[..., 1].copy()
    pose = SimilarityTransform(128 + 168j, 54 + 3j)
    delta = SimilarityTransform(translation, 1 + axis_change)
    actual = resample_face_patch(extract_face_patch(image, pose), delta)
    expected = extract_face_patch(image, pose.compose(delta))
    assert compute_correlation(actual[6:-6, 6:-6], expected[6:-6, 6:-6]) > 0.95
