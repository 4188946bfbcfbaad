"""Maps the timestamps of MPEG transport and program streams, which can be joined byte for byte, to one timeline."""

import bisect
import math
from dataclasses import dataclass

JOINABLE_FORMATS = frozenset({"mpegts", "mpeg"})
# FFmpeg's command-line tool has the same limits, so times agree with those of a file that it has converted.
_MAX_BACKWARD_JUMP_SECONDS = 0.1
_MAX_FORWARD_JUMP_SECONDS = 10.0


@dataclass
class _Segment:
    """A byte range whose timestamps are continuous. `start` and `end` are the stored timestamps of its video."""

    first_position: int
    last_position: int
    start: float
    end: float
    offset: float  # Converts a stored timestamp to one on the timeline.


class Timeline:
    """The segments and key frames in the part of a file that has been demuxed. Positions are in bytes.

    Each segment's video starts where the previous one's ends, and its audio keeps its offset from that video.
    """

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._key_frames: list[tuple[float, int]] = []  # The timestamp and position of each.
        self._last_dts = -math.inf
        self._audio_run = (math.inf, math.inf)  # The first and last timestamps of the latest continuous audio.

    @property
    def is_joined(self) -> bool:
        return len(self._segments) > 1

    @property
    def end_timestamp(self) -> float:
        return self._segments[-1].end + self._segments[-1].offset if self._segments else -math.inf

    def add_video_packet(self, position: int, dts: float, pts: float, duration: float, is_key_frame: bool) -> float:
        """Record a packet unless it was recorded before a seek, and return the offset of its timestamps."""
        if not self._segments:
            self._segments.append(_Segment(position, position, pts, pts, 0.0))
        segment = self._segments[-1]
        if position < segment.last_position:
            return self._segments[self._find_segment_index(position)].offset
        if position > segment.last_position and self._is_discontinuity(dts):
            # Segments can differ in their reordering delay, which the PTS of a key frame excludes.
            jump = pts - segment.end if is_key_frame else dts - self._last_dts - duration
            segment = _Segment(position, position, pts, pts, segment.offset - jump)
            self._segments.append(segment)
            self._last_dts = dts
        segment.last_position = position
        segment.end = max(segment.end, pts + duration)
        self._last_dts = max(self._last_dts, dts)
        if is_key_frame and (not self._key_frames or position > self._key_frames[-1][1]):
            self._key_frames.append((pts + segment.offset, position))
        return segment.offset

    def has_recorded(self, position: int) -> bool:
        return bool(self._segments) and position < self._segments[-1].last_position

    def add_audio_timestamp(self, timestamp: float) -> None:
        start, end = self._audio_run
        self._audio_run = (start if abs(timestamp - end) < 1 else timestamp, timestamp)

    def get_audio_offset(self, position: int, timestamp: float, duration: float) -> float | None:
        """Return the offset of an audio packet, or None if it would play during another segment's video."""
        if not self._segments:
            return 0.0
        index = self._find_segment_index(position)
        # Between the video packets of two segments, audio is either the end of one or the start of the other.
        if index + 1 < len(self._segments) and position > self._segments[index].last_position:
            index += abs(timestamp - self._segments[index + 1].start) < abs(timestamp - self._segments[index].end)
        segment = self._segments[index]
        is_early = index > 0 and timestamp + duration <= segment.start
        is_late = index + 1 < len(self._segments) and timestamp >= segment.end
        return None if is_early or is_late else segment.offset

    def find_key_frame_position(self, max_timestamp: float) -> int:
        """Return the position of the last recorded key frame up to `max_timestamp`, or 0 if there is none."""
        index = bisect.bisect_right(self._key_frames, max_timestamp, key=lambda key_frame: key_frame[0])
        return self._key_frames[index - 1][1] if index > 1 else 0

    def _find_segment_index(self, position: int) -> int:
        return max(bisect.bisect_right(self._segments, position, key=lambda segment: segment.first_position) - 1, 0)

    def _is_discontinuity(self, dts: float) -> bool:
        jump = dts - self._last_dts
        # If the audio continues through a forward jump, the video holds a still image.
        has_audio = self._audio_run[0] < dts - jump / 2 < self._audio_run[1]
        return jump < -_MAX_BACKWARD_JUMP_SECONDS or (jump > _MAX_FORWARD_JUMP_SECONDS and not has_audio)
