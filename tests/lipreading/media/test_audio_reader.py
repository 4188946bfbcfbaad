"""Tests of reading the complete audio of a video."""

import numpy as np
import pytest

from lipreading.media.audio_reader import SAMPLE_RATE, AudioReader
from tests.support.videos import save_video


@pytest.mark.parametrize(("filename", "start"), [("a.mp4", 0), ("a.mkv", 5), ("a.ts", 100)])
def test_iter_samples_starts_at_first_video_frame(tmp_path, filename, start):
    def generate_tone(times):
        return np.sin(3000 * times) * (times > 1.5) / 2

    video = save_video(tmp_path / filename, times=np.arange(13, 50) / 25, start=start, audio=generate_tone)
    with video.open("rb") as file, AudioReader(file) as reader:
        samples = np.concatenate(list(reader.iter_samples()))
    assert SAMPLE_RATE == 16_000
    assert np.flatnonzero(abs(samples) > 8000)[0] / SAMPLE_RATE == pytest.approx(1.5 - 13 / 25, abs=0.02)
