"""Random access to the audio of a video file, with results that do not depend on the order of reads."""

import math
from typing import IO

import av

from lipreading.media.audio_buffer import AudioPacketBuffer
from lipreading.media.container import open_container, select_audio_stream, select_video_stream
from lipreading.media.demuxer import AudioPacket, Demuxer
from lipreading.media.errors import is_infrastructure_error
from lipreading.media.timeline import Timeline

_SEEK_MARGIN_SECONDS = 1.0  # Covers audio that is interleaved before its video frame.


class AudioPacketFinder:
    """Finds packets of the audio `track` of `file` with its own demuxer, and restores the file's position."""

    def __init__(self, file: IO[bytes], track: int, timeline: Timeline) -> None:
        self._file = file
        self._track = track
        self._timeline = timeline
        # These spare a search of the whole file for each clip that is outside the audio.
        self._first_timestamp = -math.inf
        self._end_timestamp = math.inf

    def find_packets(self, start_timestamp: float, end_timestamp: float, video_start: float) -> list[AudioPacket]:
        """Return the packets that play between the two timestamps. The first video frame is at `video_start`."""
        if end_timestamp <= self._first_timestamp or start_timestamp >= self._end_timestamp:
            return []
        position = self._file.tell()
        try:
            margin = _SEEK_MARGIN_SECONDS
            while True:
                seek_timestamp = start_timestamp - margin if start_timestamp - margin > video_start else None
                buffer = self._fill_buffer(seek_timestamp, start_timestamp, end_timestamp)
                if seek_timestamp is None or buffer.is_complete_from(start_timestamp):
                    return buffer.get_packets(start_timestamp, end_timestamp)
                margin *= 4
        finally:
            self._file.seek(position)

    def _fill_buffer(
        self, seek_timestamp: float | None, start_timestamp: float, end_timestamp: float
    ) -> AudioPacketBuffer:
        """Demux from `seek_timestamp`, or from the start if it is None, up to `end_timestamp`."""
        buffer = AudioPacketBuffer(None)
        with open_container(self._file) as container:
            stream = select_audio_stream(container, self._track)
            demuxer = Demuxer(container, select_video_stream(container), stream, self._timeline)
            if seek_timestamp is not None:
                try:
                    demuxer.seek(seek_timestamp)
                except av.FFmpegError as error:
                    if is_infrastructure_error(error):
                        raise
                    return buffer
            last_timestamp = None
            for packet in demuxer.iter_audio_packets():
                if packet.timestamp is None:
                    continue
                if last_timestamp is None and seek_timestamp is None:
                    self._first_timestamp = packet.timestamp
                last_timestamp = packet.timestamp
                buffer.add_packet(packet)
                if buffer.has_reached(end_timestamp) or (
                    seek_timestamp is not None and not buffer.is_complete_from(start_timestamp)
                ):
                    return buffer
            if last_timestamp is not None:
                self._end_timestamp = last_timestamp + _SEEK_MARGIN_SECONDS
        return buffer
