"""Reads the complete audio and the subtitle streams of a video, synchronized to its first frame."""

import bisect
from collections.abc import Iterator, Sequence

import av
import numpy as np
from av.subtitles.stream import SubtitleStream

from lipreading.config import SAMPLE_RATE
from lipreading.media.audio_decoding import MAX_JITTER_SAMPLES, AudioBlock, decode_packets, iter_mono_samples
from lipreading.media.container import list_audio_streams, select_audio_stream
from lipreading.media.demuxer import Demuxer
from lipreading.media.video_reader import VideoReader

__all__ = ["SAMPLE_RATE", "AudioReader"]


class AudioReader(VideoReader):
    """A `VideoReader` with access to whole tracks. After reading one, it cannot read frames."""

    @property
    def start_timestamp(self) -> float:
        """The container timestamp of the first video frame, in seconds."""
        return self._start_timestamp

    @property
    def video_delay_seconds(self) -> float:
        """The time of the first video frame on a player's clock, which starts with the earliest stream."""
        if self._container.start_time is None or not self._has_reliable_pts:
            return 0.0
        return max(self._start_timestamp - self._container.start_time / av.time_base, 0.0)

    def read_sample_offsets(self, sample_times: Sequence[float], track: int = 0) -> list[float | None]:
        """Return the seconds to add to each of `sample_times` to get a time from the first video frame.

        `sample_times` count the decoded samples of `track`, as speech recognizers do, so they omit any gap in it.
        An offset is None where joined files have audio without video, and 0 if the file has no audio.
        """
        change_times: list[float] = []
        offsets: list[float | None] = []
        sample_time = 0.0
        for frame, timestamp in self._decode_track(track) if self.has_audio else ():
            if frame is None:
                continue
            offset = None if timestamp is None else timestamp - self._start_timestamp - sample_time
            last_offset = offsets[-1] if offsets else None
            if offset is None or last_offset is None or abs(offset - last_offset) > MAX_JITTER_SAMPLES / SAMPLE_RATE:
                change_times.append(sample_time)
                offsets.append(offset)
            sample_time += frame.samples / frame.sample_rate
        if not offsets:
            return [0.0] * len(sample_times)
        return [offsets[max(bisect.bisect_right(change_times, time) - 1, 0)] for time in sample_times]

    def list_audio_languages(self) -> list[str]:
        """Return the language tag of each audio track, which is empty if it has none. Track 0 is the default."""
        return [stream.language or "" for stream in list_audio_streams(self._container)]

    def list_subtitle_streams(self) -> list[SubtitleStream]:
        """Return the text subtitle streams, except forced ones, which cover only part of the speech."""
        self._reopen_container()
        return [
            stream
            for stream in self._container.streams.subtitles
            if stream.codec_context
            and stream.codec_context.codec.text_sub
            and not stream.disposition & av.stream.Disposition.forced
        ]

    def iter_samples(self, track: int = 0) -> Iterator[np.ndarray]:
        """Yield blocks of mono int16 samples from the first video frame. Missing or corrupt audio becomes silence."""
        return iter_mono_samples(self._decode_track(track), self._start_timestamp)

    def _decode_track(self, track: int) -> Iterator[AudioBlock]:
        self._reopen_container()
        stream = select_audio_stream(self._container, track)
        demuxer = Demuxer(self._container, self._stream, stream, self._timeline)
        yield from decode_packets(stream, demuxer.iter_audio_packets())
