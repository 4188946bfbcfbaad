"""Tests of decoding, seeking, orientation and truncation."""

import gc
import io
import os
import weakref

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lipreading.api import CubeSettings, Rejected, read_cube
from lipreading.media.video_reader import VideoReader
from tests.support.commands import render_video_bytes
from tests.support.videos import save_video

FRAME_COUNT = 25 * 40
NOBODY_UID = 65534
ENCODINGS = {
    "h264.mp4": {"options": {"g": "60", "preset": "veryfast"}},
    "open-gop.mkv": {"options": {"g": "60", "x264-params": "open-gop=1"}},
    "ntsc.mov": {"fps": 30, "options": {"g": "90"}},
    "start-offset.ts": {"start": 600, "options": {"g": "60"}},
    "h264.flv": {"options": {"g": "60"}},
    "b-frames.avi": {},
    "raw.h264": {},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg2.mpg": {"codec": "mpeg2video"},
    "live.webm": {
        "codec": "libvpx",
        "options": {"deadline": "realtime", "cpu-used": "8"},
        "container_options": {"live": "1"},
    },
    "hevc.mp4": {"codec": "libx265"},
}


class FailingSeekContainer:
    """A container proxy whose seeks overshoot and then raise, as FFmpeg's can."""

    def __init__(self, container):
        self._container = container

    def __getattr__(self, name):
        return getattr(self._container, name)

    def seek(self, offset, stream=None, **options):
        self._container.seek(offset + (int(5 / stream.time_base) if stream else 50_000), stream=stream, **options)
        raise av.error.PermissionError(1, "Operation not permitted")


class ByteCountingFile(io.BytesIO):
    bytes_read = 0

    def read(self, size=-1):
        block = super().read(size)
        self.bytes_read += len(block)
        return block


def render_random_blocks(time):
    return np.random.default_rng(round(time * 1000)).integers(0, 256, (4, 4, 3), np.uint8).repeat(16, 0).repeat(16, 1)


def render_barcode(time):
    """Render a frame that encodes its own index in 18 vertical bars."""
    bits = (round(time * 25) >> np.arange(18)) & 1
    return np.broadcast_to(np.repeat(bits * 255, 8).astype(np.uint8)[None, :, None], (16, 144, 3))


def decode_barcodes(window):
    return [int((frame.gray[8, 4::8] > 128) @ (1 << np.arange(18))) for frame in window.frames]


@pytest.fixture(scope="module", params=ENCODINGS)
def decoded_video(request, tmp_path_factory):
    """The bytes of a video, and its frames from sequential decoding."""
    path = tmp_path_factory.mktemp("video") / request.param
    content = save_video(path, render_random_blocks, seconds=FRAME_COUNT / 25, **ENCODINGS[request.param]).read_bytes()
    with VideoReader(io.BytesIO(content)) as reader:
        return content, [reader.read_frames(index, 1)[0].gray for index in range(FRAME_COUNT)]


@pytest.fixture(scope="module", params=["mp4", "ts", "mkv", "avi", "mpg"])
def barcode_video(request, tmp_path_factory):
    codec = "mpeg2video" if request.param == "mpg" else "libx264"
    path = tmp_path_factory.mktemp("barcode") / f"barcode.{request.param}"
    return save_video(path, render_barcode, seconds=60, codec=codec, options={"g": "100", "bf": "2"})


@settings(max_examples=15)
@example([201], False)  # In the MPEG program stream, the timestamps around this frame are too late.
@given(st.lists(st.integers(0, FRAME_COUNT - 3), min_size=1, max_size=4), st.booleans())
def test_read_frames_after_seek_matches_sequential_decoding(decoded_video, start_indices, should_seeks_fail):
    content, expected_images = decoded_video
    open_container = av.open
    with pytest.MonkeyPatch.context() as patch:
        if should_seeks_fail:
            patch.setattr(av, "open", lambda *args, **kwargs: FailingSeekContainer(open_container(*args, **kwargs)))
        with VideoReader(io.BytesIO(content)) as reader:
            for index in start_indices:
                images = [frame.gray for frame in reader.read_frames(index, 3)]
                assert np.array_equal(images, expected_images[index : index + 3])


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_read_frames_applies_display_matrix(quarter_turns, mirrored, tmp_path):
    upright = render_random_blocks(0)[:48, :, :1].repeat(3, axis=2)
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -quarter_turns)
    video = save_video(
        tmp_path / "a.mp4", lambda time: stored, seconds=0.2, rotation=90 * quarter_turns, mirrored=mirrored
    )
    with VideoReader(io.BytesIO(video.read_bytes())) as reader:
        assert np.abs(reader.read_frames(0, 1)[0].gray - upright[..., 0].astype(int)).mean() < 3


@given(st.lists(st.integers(0, 1499), min_size=1, max_size=3))
def test_read_window_returns_expected_frames_in_any_order(barcode_video, center_indices):
    with barcode_video.open("rb") as file, VideoReader(file) as reader:
        for center_index in center_indices:
            expected_indices = np.clip(np.arange(center_index - 5, center_index + 6), 0, 1499).tolist()
            assert decode_barcodes(reader.read_window(center_index, 11)) == expected_indices


def test_hour_long_video_is_read_by_seeking_and_enforces_time_limits(tmp_path):
    # 5 fps keeps the test fast. Frame index n then decodes to the nearest multiple of 5.
    video = save_video(tmp_path / "hour.mp4", render_barcode, seconds=3600, fps=5, options={"g": "10"})
    file = ByteCountingFile(video.read_bytes())
    with VideoReader(file) as reader:
        header_bytes = file.bytes_read
        assert decode_barcodes(reader.read_window(89_000, 11))[5] == 89_000
    assert file.bytes_read - header_bytes < len(file.getvalue()) / 5
    with pytest.raises(Rejected, match="specify the time of the word"):
        read_cube(video)
    with pytest.raises(Rejected, match="ends at"):
        read_cube(video, 4000)
    with pytest.raises(Rejected, match="24 hours"):
        read_cube(video, 10**9)


def test_close_releases_frames_without_garbage_collection():
    file = io.BytesIO(render_video_bytes("open", 0))
    gc.disable()
    try:
        with VideoReader(file) as reader:
            frame_reference = weakref.ref(reader.read_frames(0, 3)[0])
        del reader
        assert frame_reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
@pytest.mark.parametrize(
    "options", [{}, {"start": 3}, {"audio": np.sin, "audio_delay": 2}], ids=["default", "start-offset", "delayed-audio"]
)
def test_truncated_at_seconds_is_set_only_for_truncated_file(suffix, options, tmp_path):
    def read_truncation_time(content):
        with VideoReader(io.BytesIO(content)) as reader:
            assert list(reader.iter_frames())
            return reader.truncated_at_seconds

    noise = np.random.default_rng(0).integers(0, 256, (51, 32, 32, 3), np.uint8)
    container_options = {"movflags": "faststart"} if suffix == "mp4" else {}
    content = save_video(
        tmp_path / f"a.{suffix}", lambda time: noise[int(25 * time)], container_options=container_options, **options
    ).read_bytes()
    assert read_truncation_time(content) is None
    assert 0.4 < read_truncation_time(content[: len(content) // 2]) < 1.6


def test_read_cube_rejects_file_without_read_permission(tmp_path):
    video = tmp_path / "a.mp4"
    video.write_bytes(render_video_bytes("open", 0))
    cube_settings = CubeSettings(crop="none")
    read_cube(video, settings=cube_settings)
    video.chmod(0)
    original_uid = os.geteuid()
    os.seteuid(original_uid or NOBODY_UID)  # File permissions do not apply to root.
    try:
        with pytest.raises(Rejected, match="no permission"):
            read_cube(video, settings=cube_settings)
    finally:
        os.seteuid(original_uid)
