"""Tests that each synthetic edge case yields either the cube of a clean video or the expected rejection."""

import io
import struct
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.api import CubeSettings, Rejected, cube_from_frames, read_cube
from lipreading.features.extractor import extract_cubes
from lipreading.media.video_reader import VideoReader
from lipreading.synthetic.corpus import interpolate_lip_shape
from tests.support.videos import (
    WORD_TIME,
    compute_motion_correlation,
    get_face,
    render_speaker,
    render_still_face,
    save_video,
    transform_frame,
)

BLANK_FRAME = np.full((256, 256, 3), 128, np.uint8)


def get_frame_index(time):
    return round(time * 25)


def add_noise(frame, std, time):
    noise = np.random.default_rng(get_frame_index(time)).normal(0, std, frame.shape[:2])[..., None]
    return np.clip(frame + noise, 0, 255).astype(np.uint8)


def stack_horizontally(left, right):
    return np.hstack([left, right])


def render_scene_cut(time):
    if time < 1.1:
        return transform_frame(render_speaker(time), (640, 360), center=(150, 150))
    return transform_frame(render_speaker(time), (640, 360), center=(480, 190), zoom=1.5)


def get_reject_reason(path, at=WORD_TIME):
    with pytest.raises(Rejected) as rejection:
        read_cube(path, at)
    return rejection.value.reason


VALID_VIDEOS = {
    "15fps.mp4": {"fps": 15},
    "ntsc.mp4": {"fps": Fraction(30000, 1001)},
    "60fps.mp4": {"fps": 60},
    "slow-motion.mp4": {"fps": 250, "seconds": 1.3},
    "variable-rate.mp4": {"times": np.cumsum([0] + [0.16] * 4 + [0.02, 0.05, 0.03] * 12)},
    "start-offset.ts": {"start": 600},
    "no-duration.webm": {"codec": "libvpx", "container_options": {"live": "1"}},
    "ten-bit.mov": {"codec": "libx265", "pixel_format": "yuv420p10le"},
    "full-range.avi": {"codec": "mjpeg", "pixel_format": "yuvj420p"},
    "b-frames.avi": {},
    "raw.h264": {},
    "mpeg1.mpg": {"codec": "mpeg1video"},
    "rotated-90.mp4": {"scene": lambda time: np.rot90(render_speaker(time), -1), "rotation": 90},
    "rotated-180.mp4": {"scene": lambda time: np.rot90(render_speaker(time), 2), "rotation": 180},
    "rotated-270.MOV": {"scene": lambda time: np.rot90(render_speaker(time), 1), "rotation": -90},
    "still-image-stream-first.mp4": {"cover_image": BLANK_FRAME},
    "still-image-stream-first.mkv": {"cover_image": BLANK_FRAME},
    "wide-pixels.mp4": {
        "scene": lambda time: cv2.resize(render_speaker(time), (160, 256)),
        "pixel_aspect": Fraction(8, 5),
    },
    "144p.mp4": {"scene": lambda time: transform_frame(render_speaker(time), (256, 144), zoom=0.5)},
    "4k.mp4": {
        "scene": lambda time: transform_frame(render_speaker(time), (3840, 2160), zoom=8),
        "seconds": 1.3,
        "options": {"preset": "ultrafast"},
    },
    "small-face.mp4": {
        "scene": lambda time: transform_frame(render_speaker(time), (1280, 720), (1050, 200), 0.7),
        "seconds": 1.3,
    },
    "fills-the-frame.mp4": {"scene": lambda time: transform_frame(render_speaker(time), center=(128, 110), zoom=2.1)},
    "partly-out-of-frame.mp4": {"scene": lambda time: transform_frame(render_speaker(time), (400, 256), (42, 128))},
    "rolled.mp4": {"scene": lambda time: transform_frame(render_speaker(time), roll=35)},
    "underexposed.mp4": {"scene": lambda time: add_noise(render_speaker(time) * 0.15, 1, time)},
    "pan.mp4": {
        "scene": lambda time: transform_frame(render_speaker(time), (640, 256), (320 + 200 * np.sin(3 * time), 128))
    },
    "zoom.mp4": {
        "scene": lambda time: transform_frame(
            render_speaker(time), (400, 400), zoom=0.6 + 0.5 * time, roll=25 * (time - 1)
        )
    },
    "scene-cut.mp4": {"scene": render_scene_cut},
    "two-blank-frames.mp4": {
        "scene": lambda time: BLANK_FRAME if get_frame_index(time) in (20, 25) else render_speaker(time)
    },
    "larger-static-face.mp4": {
        "scene": lambda time: stack_horizontally(
            transform_frame(render_still_face(), (400, 400), zoom=1.7),
            transform_frame(render_speaker(time), (256, 400)),
        )
    },
    "far-larger-static-face.mp4": {
        "scene": lambda time: stack_horizontally(
            transform_frame(render_still_face(), (560, 560), zoom=2.6),
            transform_frame(render_speaker(time), (256, 560), zoom=0.8),
        )
    },
    "n°1 #2 (唇) [a]? 100%.mp4": {},
}
INVALID_VIDEOS = {
    "no-face.mp4": ("no_face", {"scene": lambda time: add_noise(BLANK_FRAME, 30, time)}),
    "mouth-only.mp4": ("no_face", {"scene": lambda time: render_speaker(time)[140:200, 78:178]}),
    "mouth-out-of-view.mp4": ("no_face", {"scene": lambda time: render_speaker(time)[:160]}),
    "upside-down.mp4": ("no_face", {"scene": lambda time: render_speaker(time)[::-1]}),
    "five-blank-frames.mp4": (
        "no_face",
        {"scene": lambda time: BLANK_FRAME if 26 <= get_frame_index(time) <= 30 else render_speaker(time)},
    ),
    "two-speakers.mp4": (
        "several_faces",
        {"scene": lambda time: stack_horizontally(render_speaker(time), render_speaker(time, "up", 2))},
    ),
    "too-short.mp4": ("out_of_range", {"seconds": 0.4}),
    "too-wide.mp4": ("unreadable", {"scene": lambda time: np.zeros((16, 8200, 3), np.uint8), "seconds": 0.1}),
}


@pytest.fixture(scope="module")
def clean_video(tmp_path_factory):
    return save_video(tmp_path_factory.mktemp("clean") / "clean.mp4", container_options={"movflags": "faststart"})


@pytest.fixture(scope="module")
def reference_pixels(clean_video):
    return read_cube(clean_video, WORD_TIME).pixels


@pytest.mark.parametrize("name", VALID_VIDEOS)
def test_read_cube_matches_motion_of_clean_video(name, reference_pixels, tmp_path):
    cube = read_cube(save_video(tmp_path / name, **VALID_VIDEOS[name]), WORD_TIME)
    assert compute_motion_correlation(cube.pixels, reference_pixels) > (0.75 if "blank" in name else 0.85)
    assert cube.filled_frames == (2 if "blank" in name else 0)


def test_motion_correlation_detects_offset_of_one_frame(clean_video, reference_pixels):
    assert compute_motion_correlation(read_cube(clean_video, WORD_TIME + 0.04).pixels, reference_pixels) < 0.75


@pytest.mark.parametrize("name", ["ten-bit.mov", "full-range.avi"])
def test_brightness_is_independent_of_pixel_format(name, reference_pixels, tmp_path):
    pixels = read_cube(save_video(tmp_path / name, **VALID_VIDEOS[name]), WORD_TIME).pixels
    assert np.abs(np.percentile(pixels, [5, 80]) - np.percentile(reference_pixels, [5, 80])).max() < 5


@pytest.mark.parametrize("name", INVALID_VIDEOS)
def test_read_cube_rejects_invalid_video_with_expected_reason(name, tmp_path):
    expected_reason, options = INVALID_VIDEOS[name]
    assert get_reject_reason(save_video(tmp_path / name, **options)) == expected_reason


def test_gap_is_forward_filled_and_leading_gap_is_back_filled(tmp_path):
    pixels = read_cube(save_video(tmp_path / "gaps.mp4", **VALID_VIDEOS["two-blank-frames.mp4"]), WORD_TIME).pixels
    assert (pixels[0] == pixels[1]).all()
    assert (pixels[5] == pixels[4]).all()
    assert (pixels[3] != pixels[4]).any()


@pytest.mark.parametrize("blink_indices", [range(20, 23), range(24, 27), range(27, 30)])
@pytest.mark.parametrize("seed", [2, 65, 173, 195])
def test_filled_frames_is_zero_during_blink(seed, blink_indices):
    frames = [
        get_face(seed).render(interpolate_lip_shape("close", (index - 19) / 12), is_blinking=index in blink_indices)
        for index in range(32)
    ]
    assert cube_from_frames(frames, 25, WORD_TIME).filled_frames == 0


def test_filled_frames_counts_frames_with_caption_over_mouth(tmp_path):
    def render_scene(time):
        frame = render_speaker(time)
        if get_frame_index(time) >= 28:
            frame[150:] = 235
        return frame

    assert read_cube(save_video(tmp_path / "caption.mp4", render_scene), WORD_TIME).filled_frames == 3


@pytest.mark.parametrize("duration_factor", [0.2, 400])
def test_read_cube_ignores_incorrect_duration_in_header(duration_factor, reference_pixels, tmp_path):
    video = save_video(tmp_path / "video.mkv")
    content = bytearray(video.read_bytes())
    offset = content.index(b"\x44\x89\x88") + 3  # The value of the Matroska Duration element.
    content[offset : offset + 8] = struct.pack(">d", 2000 * duration_factor)
    video.write_bytes(content)
    assert compute_motion_correlation(read_cube(video, WORD_TIME).pixels, reference_pixels) > 0.95
    assert abs(read_cube(video).time - WORD_TIME) < 0.12


def test_read_cube_rejects_empty_truncated_or_non_video_file_as_unreadable(clean_video, tmp_path):
    valid_content = clean_video.read_bytes()
    video = tmp_path / "invalid.mp4"
    for content in (b"", b"<html>404</html>", valid_content[:200], valid_content[: len(valid_content) * 2 // 3]):
        video.write_bytes(content)
        assert get_reject_reason(video, 1.5) == "unreadable"
        assert get_reject_reason(video, None) == "unreadable"


def test_word_detection_ignores_leading_blank_frames_when_crop_is_none(tmp_path):
    def render_scene(time):
        mouth = render_speaker(time)[140:200, 78:178]
        return mouth if time > 0.1 else np.zeros_like(mouth)

    video = save_video(tmp_path / "mouth.mp4", render_scene)
    assert abs(read_cube(video, settings=CubeSettings(crop="none")).time - WORD_TIME) < 0.12


@given(
    st.lists(st.tuples(st.floats(0, 1, exclude_max=True), st.binary(min_size=1, max_size=4)), min_size=1, max_size=20)
)
def test_extract_cubes_returns_cube_or_rejection_for_any_corruption(clean_video, corruptions):
    content = bytearray(clean_video.read_bytes())
    for fraction, random_bytes in corruptions:
        offset = int(fraction**3 * len(content))  # The exponent biases the offsets toward the header.
        content[offset : offset + len(random_bytes)] = random_bytes
    [result] = extract_cubes(io.BytesIO(content), [(1, 1)], CubeSettings(crop="none"), Path())
    assert isinstance(result, Rejected) or result.pixels.shape == (11, 60, 100)


def test_read_cube_rejects_playlist_regardless_of_extension(clean_video, monkeypatch):
    monkeypatch.chdir(clean_video.parent)
    playlists = [
        f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{clean_video}\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile clean.mp4\n",
    ]
    for filename in ("playlist.mp4", "playlist.m3u8"):
        for playlist in playlists:
            (clean_video.parent / filename).write_text(playlist)
            assert get_reject_reason(clean_video.parent / filename) == "unreadable"


@pytest.mark.parametrize("failure_start_fraction", [0, 0.3])
def test_video_reader_propagates_storage_error(failure_start_fraction, tmp_path):
    content = save_video(tmp_path / "large.avi", codec="mjpeg", pixel_format="yuvj420p", seconds=6).read_bytes()

    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            if failure_start_fraction <= self.tell() / len(content) < 0.8:
                raise ConnectionResetError
            return super().read(size)

    with pytest.raises(ConnectionResetError), VideoReader(FailingFile(content)) as reader:
        reader.read_window(120, 11)
