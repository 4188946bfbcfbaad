"""Tests of MPEG streams that are joined byte for byte, or that change their aspect ratio."""

import io
from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lipreading.api import read_cube
from lipreading.media.audio_reader import AudioReader
from lipreading.media.video_reader import VideoReader
from tests.lipreading.media.test_video_reader import decode_barcodes, render_barcode
from tests.support.containers import AudioTrack, encode_container
from tests.support.videos import (
    WORD_TIME,
    compute_motion_correlation,
    measure_shift,
    render_speaker,
    save_video,
    transform_frame,
)

SEGMENT_SECONDS = 12
SEGMENT_FRAMES = 25 * SEGMENT_SECONDS
MPEG2_OPTIONS = {"container_format": "mpeg", "codec": "mpeg2video", "audio_codec": "mp2"}
JOINED_FILES = {
    "restarted": [{}, {}, {}],
    "earlier-and-later-start": [{"start": 600}, {"start": 5}, {"start": 9000}],
    "different-b-frames": [{}, {"bf": "0"}, {}],
    "longer-and-shorter-audio": [{"audio_seconds": 15}, {"audio_seconds": 11}, {}],
    "program-stream": [MPEG2_OPTIONS] * 3,
}


def encode_segment(index, container_format="mpegts", audio_seconds=SEGMENT_SECONDS, audio_codec="aac", **options):
    """Return a segment whose frames show their index in the joined file. Its audio has a beep in frames 10 and 260."""
    frames = [render_barcode((index * SEGMENT_FRAMES + offset) / 25) for offset in range(SEGMENT_FRAMES)]
    if container_format == "mpeg":  # It has one timestamp per 2 kB, so an exact seek needs frames of a realistic size.
        noise = np.random.default_rng(index).integers(0, 256, (SEGMENT_FRAMES, *frames[0].shape), np.uint8)
        frames = np.concatenate([frames, noise], axis=1)
    times = np.arange(audio_seconds * 16_000) / 16_000
    is_beep = np.isin(times * 25 // 1, (10, 260)) | (times > SEGMENT_SECONDS + 0.1)
    track = AudioTrack(np.sin(5000 * times) * is_beep / 2, codec=audio_codec)
    return encode_container(container_format, frames, [track], **options)


def find_loud_frames(waveform):
    return np.flatnonzero(np.abs(waveform.astype(int)).mean(axis=1) > 5000)


@pytest.fixture(scope="module", params=JOINED_FILES)
def joined_file(request):
    return b"".join(encode_segment(index, **options) for index, options in enumerate(JOINED_FILES[request.param]))


@settings(max_examples=8)
@example([256, 860, 556, 299, 600, 879, 504])
@given(st.lists(st.integers(5, 3 * SEGMENT_FRAMES - 6), min_size=1, max_size=3))
def test_read_window_returns_frames_and_audio_of_joined_timeline(joined_file, center_indices):
    with VideoReader(io.BytesIO(joined_file)) as reader:
        for center_index in center_indices:
            indices = np.arange(center_index - 5, center_index + 6)
            assert decode_barcodes(reader.read_window(center_index, 11)) == indices.tolist()
            expected_loud_frames = np.flatnonzero(np.isin(indices % SEGMENT_FRAMES, (10, 260)))
            assert np.array_equal(find_loud_frames(reader.read_audio(center_index - 5, 11)), expected_loud_frames)


def test_iter_samples_does_not_drift_at_joins(joined_file):
    with AudioReader(io.BytesIO(joined_file)) as reader:
        samples = np.concatenate(list(reader.iter_samples()))
    loud_frames = find_loud_frames(samples[: len(samples) // 640 * 640].reshape(-1, 640))
    assert loud_frames.tolist() == pytest.approx([10, 260, 310, 560, 610, 860], abs=1)


def test_read_sample_offsets_accounts_for_audio_without_video():
    content = encode_segment(0, audio_seconds=15) + encode_segment(1)
    with AudioReader(io.BytesIO(content)) as reader:
        first, surplus, second = reader.read_sample_offsets([5, 14, 20])
    assert surplus is None
    assert second - first == pytest.approx(-3, abs=0.15)  # The encoder pads each segment.


def test_still_image_with_continuous_audio_is_not_a_join(tmp_path):
    times = [*np.arange(25) / 25, *(15 + np.arange(25) / 25)]
    video = save_video(tmp_path / "a.ts", render_barcode, seconds=16, times=times, audio=np.sin)
    with video.open("rb") as file, VideoReader(file) as reader:
        assert decode_barcodes(reader.read_window(385, 3)) == [384, 385, 386]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize(("first_width", "second_width"), [(320, 240), (320, 426), (240, 320)])
def test_read_cube_follows_change_of_aspect_ratio(first_width, second_width, codec, tmp_path):
    def read_joined_cube(widths):
        content = b""
        for width, indices in zip(widths, (range(15), range(15, 50)), strict=True):
            frames = [
                cv2.resize(transform_frame(render_speaker(index / 25), (320, 240)), (width, 240)) for index in indices
            ]
            # A fine quantizer keeps compression noise out of the comparison.
            content += encode_container("mpegts", frames, codec=codec, pixel_aspect=Fraction(320, width), qmax="10")
        (tmp_path / "a.ts").write_bytes(content)
        return read_cube(tmp_path / "a.ts", WORD_TIME).pixels

    expected = read_joined_cube((320, 320))
    actual = read_joined_cube((first_width, second_width))
    assert compute_motion_correlation(actual, expected) > 0.9
    assert measure_shift(actual[5], expected[5]) < 3
