"""Tests that an occluded mouth is rejected, and that a mouth with an object next to it is accepted."""

import cv2
import numpy as np
import pytest

from benchmarks.occlusion import BELOW_CHIN_OFFSET, OCCLUDERS, overlay_occluder
from lipreading.api import Rejected, cube_from_frames
from lipreading.vision.geometry import SimilarityTransform
from tests.support.videos import WORD_TIME, get_face, render_speaker, render_still_face

OCCLUDER_NAMES = [name for name in OCCLUDERS if name != "hand"]
FACE_SEED = 1


def render_word():
    return [render_speaker(index / 25, seed=FACE_SEED) for index in range(40)]


def add_occluder(name, frames, offset=0):
    """Return `frames` with the occluder `name` at `offset` from the mouth, in face coordinates."""
    appearance = get_face(FACE_SEED).appearance
    pose = SimilarityTransform(complex(128, appearance.mouth_y), complex(appearance.eye_distance))
    return overlay_occluder(frames, OCCLUDERS[name], pose.translate(offset), np.random.default_rng(FACE_SEED))


@pytest.mark.parametrize("name", OCCLUDER_NAMES)
def test_occluder_causes_rejection_over_mouth_but_not_below_chin(name):
    with pytest.raises(Rejected) as rejection:
        cube_from_frames(add_occluder(name, render_word()), 25, WORD_TIME)
    assert rejection.value.reason == "no_face"
    assert cube_from_frames(add_occluder(name, render_word(), BELOW_CHIN_OFFSET), 25, WORD_TIME).filled_frames == 0


@pytest.mark.parametrize("name", ["black microphone", "caption on black", "fingers"])
def test_occlusion_is_detected_in_grayscale_video(name):
    frames = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in add_occluder(name, render_word())]
    with pytest.raises(Rejected):
        cube_from_frames(frames, 25, WORD_TIME)


@pytest.mark.parametrize(("occluded", "expected_gap_count"), [(slice(18), 0), (slice(22), 2), (slice(29, 40), 2)])
def test_filled_frames_counts_only_occluded_frames(occluded, expected_gap_count):
    frames = render_word()
    frames[occluded] = add_occluder("black microphone", frames[occluded])
    assert cube_from_frames(frames, 25, WORD_TIME).filled_frames == expected_gap_count


def test_static_face_is_not_selected_when_speaker_is_occluded():
    frames = [np.hstack([frame, render_still_face()]) for frame in add_occluder("black microphone", render_word())]
    with pytest.raises(Rejected):
        cube_from_frames(frames, 25, WORD_TIME)


@pytest.mark.parametrize("gain", [0.15, 0.5, 1.15])
def test_occlusion_detection_is_invariant_to_brightness(gain):
    frames = [cv2.convertScaleAbs(frame, alpha=gain) for frame in render_word()]
    assert cube_from_frames(frames, 25, WORD_TIME).filled_frames == 0


@pytest.mark.parametrize("name", OCCLUDER_NAMES)
def test_reference_patch_does_not_override_later_occlusion(name):
    frames = render_word()
    with pytest.raises(Rejected):
        cube_from_frames(frames[:17] + add_occluder(name, frames[17:]), 25, WORD_TIME)
