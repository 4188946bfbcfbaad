import asyncio
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.errors import InvalidInputError, NotFoundError
from lipreading.serving.frames import MAX_GAP_SECONDS, StreamClock, decode_frame, encode_frame
from lipreading.serving.mailbox import MAX_PENDING_COMMANDS, Mailbox
from lipreading.serving.recordings import MAX_RECORDING_COUNT, RecordingStore
from tests.support.serving import encode_image

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)


def test_decode_frame_returns_time_and_pixels():
    time, pixels = decode_frame(encode_frame(1.5, encode_image(PIXELS)))
    assert time == 1.5
    np.testing.assert_array_equal(pixels, PIXELS)


@pytest.mark.parametrize(
    ("message", "expected_error"),
    [
        (b"", "little-endian float64"),
        (encode_image(PIXELS, "JPEG"), "little-endian float64"),
        (encode_frame(0, encode_image(PIXELS, "GIF")), "JPEG or PNG"),
        (encode_frame(math.nan, encode_image(PIXELS)), "must be finite"),
        (encode_frame(0, encode_image(np.zeros((1081, 1920), np.uint8))), "at most 2,073,600 pixels"),
    ],
    ids=["empty", "no_time", "gif", "nan", "too_large"],
)
def test_decode_frame_rejects_invalid_message(message, expected_error):
    with pytest.raises(InvalidInputError, match=expected_error):
        decode_frame(message)


@given(st.sampled_from(["PNG", "JPEG"]), st.data())
def test_decode_frame_raises_only_invalid_input_for_corrupt_image(image_format, data):
    image = bytearray(encode_image(PIXELS, image_format))
    image[data.draw(st.integers(0, len(image) - 1))] = data.draw(st.integers(0, 255))
    try:
        _, pixels = decode_frame(encode_frame(0, bytes(image[: data.draw(st.integers(0, 2 * len(image)))])))
    except InvalidInputError:
        return
    assert pixels.dtype == np.uint8 and pixels.shape[2] == 3


@given(st.floats(-1e6, 1e6), st.lists(st.floats(0, 0.1) | st.floats(0, 1e4), max_size=30))
def test_stream_clock_bounds_gaps_and_restores_client_times(start, intervals):
    clock = StreamClock()
    times = list(itertools.accumulate(intervals, initial=start))
    stream_times = [clock.advance(time) for time in times]
    assert all(0 <= later - earlier <= MAX_GAP_SECONDS + 1e-9 for earlier, later in itertools.pairwise(stream_times))
    assert list(map(clock.to_elapsed, stream_times)) == pytest.approx([time - start for time in times], abs=1e-3)


def test_stream_clock_rejects_decreasing_time():
    clock = StreamClock()
    clock.advance(2)
    with pytest.raises(InvalidInputError, match="time=1 cannot follow"):
        clock.advance(1)


@given(st.lists(st.binary(max_size=2) | st.text(max_size=2), max_size=MAX_PENDING_COMMANDS))
def test_mailbox_keeps_every_command_and_only_newest_frame(messages):
    frame_indices = [index for index, message in enumerate(messages) if isinstance(message, bytes)]
    expected = [message for index, message in enumerate(messages) if index not in frame_indices[:-1]]
    mailbox = Mailbox()
    for message in messages:
        mailbox.put(message)

    async def drain_mailbox():
        return [await mailbox.get() for _ in expected]

    assert asyncio.run(drain_mailbox()) == expected
    assert mailbox.dropped_frame_count == len(frame_indices[:-1])


def test_mailbox_rejects_too_many_commands():
    mailbox = Mailbox()
    for _ in range(MAX_PENDING_COMMANDS):
        mailbox.put("stop")
    with pytest.raises(InvalidInputError, match="pending commands"):
        mailbox.put("stop")


def test_recording_store_evicts_oldest():
    store = RecordingStore()
    ids = [store.add(index) for index in range(MAX_RECORDING_COUNT + 1)]
    assert store.get_cube(ids[1]) == 1
    with pytest.raises(NotFoundError):
        store.get_cube(ids[0])
