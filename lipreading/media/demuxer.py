"""Reads the packets of a video stream and an audio stream, with timestamps on one continuous timeline."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import av

from lipreading.media.errors import is_infrastructure_error
from lipreading.media.timeline import JOINABLE_FORMATS, Timeline
from lipreading.utils import watchdog

_MAX_PENDING_PACKETS = 4000  # Bounds memory when the audio stream continues past the video stream.
_RESYNC_PACKET_COUNT = 2


class AudioPacket(NamedTuple):
    packet: av.Packet
    timestamp: float | None  # In seconds. It is None for audio that has no place on the timeline.


class Demuxer:
    """Demuxes `container`. `timeline` is shared by all demuxers of a file, and is used only for joinable formats."""

    _video_position: int
    _audio_position: int

    def __init__(
        self,
        container: av.container.InputContainer,
        video_stream: av.VideoStream,
        audio_stream: av.AudioStream | None,
        timeline: Timeline,
    ) -> None:
        self._container = container
        self._video_stream = video_stream
        self._streams = [video_stream, audio_stream] if audio_stream else [video_stream]
        self._timeline = timeline if container.format.name in JOINABLE_FORMATS else None
        self._video_time_base = float(video_stream.time_base or 0)
        self._audio_time_base = float(audio_stream.time_base or 0) if audio_stream else 0.0
        self._frame_duration = 1 / float(video_stream.guessed_rate or math.inf)
        self.has_partial_packet = False
        self._unsynchronized_count = 0
        self._restart()

    def read_packet(self) -> av.Packet | AudioPacket | None:
        """Return the next video packet or `AudioPacket`, or None at the end of the file."""
        while not self._is_audio_ready():
            packet = self._read_stored_packet()
            if packet is None:
                if not self._pending_audio:
                    return None
                break
            if packet.stream is self._video_stream:
                self._video_position = packet.pos or self._video_position
                if self._timeline:
                    self._unsynchronized_count -= packet.pos is not None
                    if self._unsynchronized_count >= 0 and self._timeline.has_recorded(self._video_position):
                        continue
                    self._shift_video_packet(packet, self._timeline)
                return packet
            self._audio_position = packet.pos or self._audio_position
            if packet.pts is not None:
                self._audio_timestamp = packet.pts * self._audio_time_base
            self._pending_audio.append((packet, self._audio_position, self._audio_timestamp))
            if self._timeline:
                self._timeline.add_audio_timestamp(self._audio_timestamp)
            self._audio_timestamp += (packet.duration or 0) * self._audio_time_base
        packet, position, timestamp = self._pending_audio.popleft()
        offset: float | None = 0.0
        if self._timeline:
            duration = (packet.duration or 0) * self._audio_time_base
            offset = self._timeline.get_audio_offset(position, timestamp, duration)
        return AudioPacket(packet, None if offset is None else timestamp + offset)

    def iter_audio_packets(self) -> Iterator[AudioPacket]:
        while (packet := self.read_packet()) is not None:
            if isinstance(packet, AudioPacket):
                yield packet

    def seek(self, timestamp: float) -> None:
        """Move to a key frame at or before `timestamp`. Without an index, the result can be inaccurate."""
        if not self._timeline:
            self._container.seek(int(timestamp / self._video_time_base), stream=self._video_stream)
        else:
            # FFmpeg bisects by stored timestamps, which can repeat. Demuxing costs about 1% of decoding.
            if self._timeline.end_timestamp < timestamp:
                self._seek_to_key_frame(self._timeline, timestamp)
                while self._timeline.end_timestamp < timestamp and self.read_packet() is not None:
                    pass
            self._seek_to_key_frame(self._timeline, timestamp)
        self._restart()

    def _seek_to_key_frame(self, timeline: Timeline, max_timestamp: float) -> None:
        position = timeline.find_key_frame_position(max_timestamp)
        self._container.seek(position, unsupported_byte_offset=True)
        # A program stream's packets start inside frames, so after a seek the first timestamps go to the wrong frames.
        self._unsynchronized_count = _RESYNC_PACKET_COUNT if position and self._container.format.name == "mpeg" else 0
        self._restart()

    def _restart(self) -> None:
        self._packets = self._container.demux(*self._streams)
        self._pending_audio: deque[tuple[av.Packet, int, float]] = deque()  # With its position and stored timestamp.
        # A packet has no position if it starts inside the container's packet, and then may have no timestamp.
        self._video_position = 0
        self._audio_position = 0
        self._audio_timestamp = 0.0
        self.has_partial_packet = False

    def _is_audio_ready(self) -> bool:
        """Return whether the oldest pending packet's segment is known, which takes a later video packet."""
        if not self._pending_audio:
            return False
        return (
            not self._timeline
            or self._pending_audio[0][1] < self._video_position
            or len(self._pending_audio) > _MAX_PENDING_PACKETS
        )

    def _read_stored_packet(self) -> av.Packet | None:
        while True:
            watchdog.reset_timer()
            try:
                packet = next(self._packets, None)
            except IndexError:  # PyAV raises this at the end of a file in which a new stream has appeared.
                return None
            except av.FFmpegError as error:
                if is_infrastructure_error(error):
                    raise
                self.has_partial_packet = True
                return None
            if packet is None:
                return None
            if packet.size:
                self.has_partial_packet = packet.is_corrupt
                return packet

    def _shift_video_packet(self, packet: av.Packet, timeline: Timeline) -> None:
        dts = packet.pts if packet.dts is None else packet.dts
        if dts is None:
            return
        time_base = self._video_time_base
        pts = dts if packet.pts is None else packet.pts
        duration = (packet.duration or 0) * time_base or self._frame_duration
        offset = timeline.add_video_packet(
            self._video_position, dts * time_base, pts * time_base, duration, packet.is_keyframe
        )
        if offset:
            packet.dts = dts + round(offset / time_base)
            if packet.pts is not None:
                packet.pts += round(offset / time_base)
