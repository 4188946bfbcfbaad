"""Decodes audio packets to mono samples at `SAMPLE_RATE`, positioned by their timestamps."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np

from lipreading.config import MAX_VIDEO_SECONDS, SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.errors import Rejected, RejectReason
from lipreading.media.demuxer import AudioPacket
from lipreading.media.errors import is_infrastructure_error
from lipreading.utils import watchdog

MAX_JITTER_SAMPLES = SAMPLES_PER_FRAME  # Smaller timestamp errors are ignored.
_MAX_OVERLAP_SAMPLES = 2 * SAMPLE_RATE  # A larger backward jump is a timestamp reset.
_POLARITY_MEMORY_SAMPLES = SAMPLE_RATE
_MIN_INVERTED_ENERGY_RATIO = 3  # Of the channels' difference to their sum. It is 1 for unrelated channels.


class AudioBlock(NamedTuple):
    frame: av.AudioFrame | None  # None for a corrupt packet.
    timestamp: float | None  # As in `AudioPacket`.


def decode_packets(stream: av.AudioStream, packets: Iterable[AudioPacket]) -> Iterator[AudioBlock]:
    """Yield the frames of `packets`, which are from `stream`. The result does not depend on earlier calls."""
    # Flushing does not reset all of a decoder's state, such as AAC's noise generator, so each call creates a decoder.
    with av.open(io.BytesIO(), "w", format="null") as container:
        decoder = container.add_stream_from_template(stream, opaque=True).codec_context
        time_base = float(stream.time_base or 0)
        if stream.time_base:
            decoder.pkt_timebase = stream.time_base  # So that the decoder advances the PTS when it skips samples.
        for packet, timestamp in packets:
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                if is_infrastructure_error(error):
                    raise
                yield AudioBlock(None, timestamp)
                continue
            if frames and timestamp is not None and frames[0].pts is not None and packet.pts is not None:
                timestamp += (frames[0].pts - packet.pts) * time_base
            for frame in frames:
                yield AudioBlock(frame, timestamp)
                if timestamp is not None:
                    timestamp += frame.samples / frame.sample_rate


def iter_mono_samples(blocks: Iterable[AudioBlock], start_timestamp: float) -> Iterator[np.ndarray]:
    """Yield consecutive int16 samples of `blocks` from `start_timestamp`. Missing or corrupt audio becomes silence."""
    sample_count = 0
    for timestamp, samples in _resample_blocks(blocks):
        gap_samples = 0  # Negative for an overlap.
        if timestamp is not None:
            gap_samples = round((timestamp - start_timestamp) * SAMPLE_RATE) - sample_count
        if sample_count + gap_samples > MAX_VIDEO_SECONDS * SAMPLE_RATE:
            raise Rejected(
                RejectReason.OUT_OF_RANGE, f"the audio exceeds the limit of {MAX_VIDEO_SECONDS // 3600} hours"
            )
        is_discontinuity = abs(gap_samples) > MAX_JITTER_SAMPLES and gap_samples > -_MAX_OVERLAP_SAMPLES
        if sample_count and not is_discontinuity:
            gap_samples = 0
        for offset in range(0, gap_samples, SAMPLE_RATE):
            watchdog.reset_timer()
            yield np.zeros(min(SAMPLE_RATE, gap_samples - offset), np.int16)
        new_samples = samples[max(-gap_samples, 0) :]
        yield new_samples
        sample_count += max(gap_samples, 0) + len(new_samples)


def _resample_blocks(blocks: Iterable[AudioBlock]) -> Iterator[tuple[float | None, np.ndarray]]:
    """Yield mono samples with their timestamp, which is None if they continue the previous samples."""
    timed_frames = ((frame, timestamp) for frame, timestamp in blocks if frame is not None and timestamp is not None)
    # A broadcast can switch between stereo and surround, and a resampler accepts only one input format.
    groups = itertools.groupby(timed_frames, lambda pair: (pair[0].format.name, pair[0].layout, pair[0].rate))
    for (_, layout, _), group in groups:
        resampler = av.AudioResampler("s16", "mono" if layout.nb_channels == 1 else "stereo", SAMPLE_RATE)
        mixer = _MonoMixer()
        timestamp: float | None
        for frame, timestamp in itertools.chain(group, [(None, None)]):  # None flushes the resampler.
            for resampled in resampler.resample(frame):
                yield timestamp, mixer.mix(resampled)
                timestamp = None


class _MonoMixer:
    """Averages two channels. If one has inverted polarity, which would cancel the speech, it subtracts them."""

    def __init__(self) -> None:
        self._sum_energy = 0.0
        self._difference_energy = 0.0

    def mix(self, frame: av.AudioFrame) -> np.ndarray:
        samples: np.ndarray = frame.to_ndarray()[0]
        if frame.layout.nb_channels == 1:
            return samples
        left = samples[::2] * np.float32(0.5)
        right = samples[1::2] * np.float32(0.5)
        total = left + right
        difference = left - right
        decay = max(1 - len(left) / _POLARITY_MEMORY_SAMPLES, 0)
        self._sum_energy = decay * self._sum_energy + float(np.square(total).sum())
        self._difference_energy = decay * self._difference_energy + float(np.square(difference).sum())
        is_inverted = self._difference_energy > _MIN_INVERTED_ENERGY_RATIO * self._sum_energy
        mono: np.ndarray = (difference if is_inverted else total).astype(np.int16)
        return mono
