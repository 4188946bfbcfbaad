"""Tests of resampling a live stream to 25 fps."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.errors import InvalidArgumentError
from lipreading.media.frame_source import find_nearest_images
from lipreading.media.resampler import FrameResampler

BLACK_IMAGE = np.zeros((2, 2), np.uint8)


@given(st.sampled_from([15, 24, 25, 29.97, 30, 50, 60]), st.integers(1, 200), st.none() | st.floats(0, 10**6))
def test_resampler_selects_same_images_as_constant_rate_source(fps, image_count, start_time):
    resampler = FrameResampler(fps)
    buffer = BLACK_IMAGE.copy()
    frames = []
    for index in range(image_count):
        buffer[:] = index  # Cameras also reuse one buffer.
        frames += resampler.add(buffer, None if start_time is None else start_time + index / fps)
    assert len(frames) == int((image_count - 1) / fps * 25 + 1e-3) + 1
    assert [frame.gray[0, 0] for frame in frames] == find_nearest_images(0, len(frames), fps, image_count)


def test_resampler_raises_when_time_is_decreasing_or_invalid():
    resampler = FrameResampler()
    resampler.add(BLACK_IMAGE, 5)
    for time in (4, float("nan"), 10**9):
        with pytest.raises(InvalidArgumentError, match="cannot follow"):
            resampler.add(BLACK_IMAGE, time)


def test_resampler_accepts_long_gaps():
    resampler = FrameResampler()
    times = (0, 40, 40.04, 80, 120, 160, 200)
    assert sum(len(list(resampler.add(BLACK_IMAGE, time))) for time in times) == 200 * 25 + 1


def test_resampler_raises_when_times_are_in_milliseconds():
    resampler = FrameResampler()
    with pytest.raises(InvalidArgumentError, match="not milliseconds"):
        for time in (0, 40, 80, 120):
            resampler.add(BLACK_IMAGE, time)
