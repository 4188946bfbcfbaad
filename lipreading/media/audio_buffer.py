"""Buffers the audio packets of a video, and converts a window of them to samples or loudness per video frame."""

import bisect
import itertools
import math
from collections import deque
from collections.abc import Iterator

import av
import cv2
import numpy as np

from lipreading.config import FPS, MAX_SENTENCE_SECONDS, SAMPLES_PER_FRAME
from lipreading.errors import Rejected, RejectReason
from lipreading.media.audio_decoding import AudioBlock, iter_mono_samples
from lipreading.media.demuxer import AudioPacket

_MAX_BUFFER_SECONDS = 2 * MAX_SENTENCE_SECONDS
_MAX_BUFFER_BYTES = 2**25
_MAX_ROUNDING_SECONDS = 0.002  # Matroska and FLV store timestamps in milliseconds.


class AudioPacketBuffer:
    """Keeps the latest consecutive packets of an audio stream.

    `start_timestamp` is the timestamp from which no packet is missing, or None if that is the first packet's.
    """

    def __init__(self, start_timestamp: float | None) -> None:
        self._start_timestamp = start_timestamp
        self._packets: deque[tuple[float, av.Packet]] = deque()  # With their timestamps.
        self._byte_count = 0

    def add_packet(self, audio_packet: AudioPacket) -> None:
        packet, timestamp = audio_packet
        if timestamp is None:
            return
        if self._start_timestamp is None:
            self._start_timestamp = timestamp
        self._packets.append((timestamp, packet))
        self._byte_count += packet.size
        # The second packet decides, so that the packet before a long gap is kept.
        while len(self._packets) > 2 and (
            self._byte_count > _MAX_BUFFER_BYTES or self._packets[-2][0] - self._packets[1][0] > _MAX_BUFFER_SECONDS
        ):
            self._byte_count -= self._packets.popleft()[1].size
            self._start_timestamp = self._packets[0][0]

    def is_complete_from(self, timestamp: float) -> bool:
        return self._start_timestamp is not None and self._start_timestamp <= timestamp

    def has_reached(self, timestamp: float) -> bool:
        return bool(self._packets) and self._packets[-1][0] >= timestamp

    def get_packets(self, start_timestamp: float, end_timestamp: float) -> list[AudioPacket]:
        """Return the packets that are playing between `start_timestamp` and `end_timestamp`."""
        start_index = bisect.bisect_right(self._packets, start_timestamp, key=lambda pair: pair[0])
        stop_index = bisect.bisect_left(self._packets, end_timestamp, key=lambda pair: pair[0])
        pairs = itertools.islice(self._packets, max(start_index - 1, 0), stop_index)
        return [AudioPacket(packet, timestamp) for timestamp, packet in pairs]


def compute_waveform(blocks: list[AudioBlock], start_timestamp: float, frame_count: int) -> np.ndarray:
    """Return the int16 samples of `frame_count` video frames from `start_timestamp`, with one row for each frame."""
    if any(block.frame is None for block in blocks):
        raise Rejected(RejectReason.UNREADABLE, "the audio of the clip is corrupt")
    waveform = np.zeros(frame_count * SAMPLES_PER_FRAME, np.int16)
    remainder = waveform
    for samples in iter_mono_samples(_merge_blocks(blocks), start_timestamp):
        remainder[: len(samples)] = samples[: len(remainder)]
        remainder = remainder[len(samples) :]
    return waveform.reshape(frame_count, SAMPLES_PER_FRAME)


def compute_loudness(blocks: list[AudioBlock], start_timestamp: float, frame_count: int) -> np.ndarray | None:
    """Return the mean absolute amplitude in each of `frame_count` video frames from `start_timestamp`.

    The result is None if the audio is corrupt, which does not invalidate the video frames.
    """
    loudness = np.zeros(frame_count)
    for frame, timestamp in blocks:
        if frame is None or timestamp is None:
            return None
        try:
            _accumulate_amplitudes(loudness, frame, timestamp - start_timestamp)
        except ValueError:  # PyAV converts only some sample formats to arrays.
            return None
    return loudness if np.isfinite(loudness).all() else None


def _merge_blocks(blocks: list[AudioBlock]) -> Iterator[AudioBlock]:
    """Yield `blocks` with contiguous ones of one format concatenated, because each resampler call has a fixed cost."""
    fifo = av.AudioFifo()
    fifo_format = None
    start_timestamp = 0.0
    for frame, timestamp in blocks:
        if frame is None or timestamp is None:
            continue
        frame_format = (frame.format.name, frame.layout, frame.rate)
        if (
            fifo_format != frame_format
            or abs(start_timestamp + fifo.samples / frame.rate - timestamp) > _MAX_ROUNDING_SECONDS
        ):
            if fifo_format:
                yield AudioBlock(fifo.read(), start_timestamp)
            fifo = av.AudioFifo()
            fifo_format = frame_format
            start_timestamp = timestamp
        frame.pts = None  # Otherwise, the FIFO requires it to count samples from 0.
        fifo.write(frame)
    if fifo_format:
        yield AudioBlock(fifo.read(), start_timestamp)


def _accumulate_amplitudes(loudness: np.ndarray, audio_frame: av.AudioFrame, offset_seconds: float) -> None:
    """Add `audio_frame`, which starts `offset_seconds` into the window, to the per-frame sums in `loudness`."""
    sample_rate = audio_frame.sample_rate
    start_index = max(math.floor(offset_seconds * FPS), 0)
    stop_index = min(math.ceil((offset_seconds + audio_frame.samples / sample_rate) * FPS), len(loudness))
    if start_index >= stop_index:
        return
    samples = audio_frame.to_ndarray()
    if not audio_frame.format.is_planar:
        samples = samples.reshape(audio_frame.samples, -1).T
    if samples.dtype != np.float32:
        samples = samples.astype(np.float32) - (128 if samples.dtype == np.uint8 else 0)
    for index in range(start_index, stop_index):
        start_sample = max(round((index / FPS - offset_seconds) * sample_rate), 0)
        stop_sample = round(((index + 1) / FPS - offset_seconds) * sample_rate)
        loudness[index] += cv2.norm(samples[:, start_sample:stop_sample], cv2.NORM_L1) * FPS / sample_rate
