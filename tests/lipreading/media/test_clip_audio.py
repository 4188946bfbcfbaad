"""Tests of reading the audio of a window of frames."""

import io
from functools import cache

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lipreading.errors import Rejected
from lipreading.media.array_source import ArraySource
from lipreading.media.audio_reader import AudioReader
from lipreading.media.video_reader import VideoReader
from lipreading.synthetic.corpus import synthesize_word_audio, write_word_video
from tests.support.containers import AudioTrack, encode_container

SECONDS = 24
BLACK_FRAME = np.zeros((16, 16, 3), np.uint8)
LEVELS = np.random.default_rng(0).uniform(0.02, 0.3, 25 * SECONDS)  # The amplitude during each frame.
ENCODINGS = {
    "mp4": {"codec": "aac"},
    "matroska": {"codec": "libopus", "sample_rate": 48_000},
    "mpegts": {"codec": "mp2", "sample_rate": 32_000},
    "mov": {"codec": "pcm_s16le", "sample_rate": 8000},
    "flv": {"codec": "aac", "sample_rate": 22_050},
}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def synthesize_tone(seconds, sample_rate=16_000):
    """Return a tone whose amplitude follows `LEVELS`, with the noise that makes AAC's decoder use its generator."""
    times = np.arange(seconds * sample_rate) / sample_rate
    noise = np.random.default_rng(0).normal(0, 0.1, len(times))
    return LEVELS[(times * 25).astype(int)] * (np.sin(4000 * times) + noise)


def measure_levels(waveform):
    return np.abs(waveform / 2**15).mean(axis=1) * np.pi / 2


def encode_video(container_format, seconds, *tracks, **options):
    return encode_container(container_format, [BLACK_FRAME] * 25 * seconds, tracks, **options)


@cache
def encode_long_video(container_format):
    options = ENCODINGS[container_format]
    track = AudioTrack(synthesize_tone(SECONDS, options.get("sample_rate", 16_000)), **options)
    return encode_video(container_format, SECONDS, track)


@pytest.mark.parametrize("container_format", ENCODINGS)
@settings(max_examples=8)
@example([500, 20, 300])
@given(st.lists(st.integers(0, 25 * SECONDS - 11), min_size=1, max_size=3))
def test_read_audio_matches_frames_and_does_not_depend_on_earlier_reads(container_format, start_indices):
    content = encode_long_video(container_format)
    with VideoReader(io.BytesIO(content)) as reader:
        for start_index in start_indices:
            window = reader.read_window(start_index + 5, 11)
            waveform = reader.read_audio(start_index, 11)
            assert (waveform.dtype, waveform.shape) == (np.int16, (11, 640))
            assert measure_levels(waveform) == pytest.approx(LEVELS[start_index : start_index + 11], abs=0.04)
            with VideoReader(io.BytesIO(content)) as new_reader:
                assert np.array_equal(new_reader.read_audio(start_index, 11), waveform)
                assert np.array_equal(new_reader.compute_loudness(window), reader.compute_loudness(window))


def test_read_audio_applies_offset_and_pads_with_silence():
    with VideoReader(io.BytesIO(encode_long_video("mov"))) as reader:
        assert np.array_equal(reader.read_audio(300, 11, offset_seconds=-0.4), reader.read_audio(290, 11))
        assert reader.read_audio(-3, 6).any(axis=1).tolist() == [False] * 3 + [True] * 3
        assert (measure_levels(reader.read_audio(25 * SECONDS - 3, 6)) > 0.01).tolist() == [True] * 3 + [False] * 3
        assert not reader.read_audio(5000, 6).any()


def test_read_audio_reads_pipe():
    with VideoReader(Pipe(encode_long_video("mpegts"))) as reader:
        for index, _ in enumerate(reader.iter_frames()):
            if index % 100 == 50:
                assert measure_levels(reader.read_audio(index - 10, 11)) == pytest.approx(
                    LEVELS[index - 10 : index + 1], abs=0.04
                )
    assert index == 25 * SECONDS - 1


@pytest.mark.parametrize("container_format", ["matroska", "mpegts"])
def test_gap_is_silent_and_shifts_sample_times(container_format):
    content = encode_video(container_format, 6, AudioTrack(synthesize_tone(6), gap=(2, 3.28)))
    with AudioReader(io.BytesIO(content)) as reader:
        levels = measure_levels(reader.read_audio(25, 100))
        before, after = reader.read_sample_offsets([1, 3])
    assert not levels[30:55].any()
    assert levels[65:] == pytest.approx(LEVELS[90:125], abs=0.04)
    assert after - before == pytest.approx(1.28, abs=0.01)


@pytest.mark.parametrize(
    ("layout", "gains", "expected_gain"),
    [
        ("stereo", [1, 1], 1),
        ("stereo", [1, 0], 0.5),
        ("stereo", [1, -1], 1),
        ("stereo", [-0.8, 1], 0.9),
        ("5.1", [0, 0, 1, 0, 0, 0], 0.29),
        ("5.1", [1, -1, 0, 0, 0, 0], 0.41),
    ],
)
def test_downmix_keeps_speech(layout, gains, expected_gain):
    track = AudioTrack(np.outer(gains, synthesize_tone(1)), codec="pcm_s16le", layout=layout)
    with AudioReader(io.BytesIO(encode_video("mov", 1, track))) as reader:
        for waveform in (reader.read_audio(0, 25), np.concatenate(list(reader.iter_samples())).reshape(25, 640)):
            assert measure_levels(waveform) == pytest.approx(expected_gain * LEVELS[:25], abs=0.01)


def test_read_audio_selects_track():
    tracks = [AudioTrack(np.zeros(32_000), language="deu"), AudioTrack(synthesize_tone(2), language="eng")]
    with AudioReader(io.BytesIO(encode_video("matroska", 2, *tracks))) as reader:
        assert reader.list_audio_languages() == ["deu", "eng"]
        assert not reader.read_audio(30, 11).any()
        assert measure_levels(reader.read_audio(30, 11, track=1)) == pytest.approx(LEVELS[30:41], abs=0.04)
        with pytest.raises(Rejected, match="the file has no audio track 2"):
            reader.read_audio(30, 11, track=2)


def test_read_audio_rejects_source_without_audio():
    with VideoReader(io.BytesIO(encode_video("mp4", 1))) as reader:
        for source in (reader, ArraySource([BLACK_FRAME], 25)):
            with pytest.raises(Rejected, match="has no audio stream"):
                source.read_audio(0, 1)


def test_synthetic_video_carries_voice_of_its_word():
    file = io.BytesIO()
    write_word_video(file, "yes", 1, with_audio=True)
    with VideoReader(file) as reader:
        samples = reader.read_audio(0, 30).ravel()
    assert np.corrcoef(samples, synthesize_word_audio("yes", 1))[0, 1] > 0.99
    assert np.corrcoef(samples, synthesize_word_audio("move", 1))[0, 1] < 0.8
