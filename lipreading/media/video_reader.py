"""Reads frames of a video file by timestamp, and decodes only as far as requested."""

import math
from collections import deque
from collections.abc import Generator
from typing import IO, Self

import av
import numpy as np
from av.video.frame import PictureType

from lipreading.config import FPS
from lipreading.errors import Rejected, RejectReason
from lipreading.media.audio_buffer import AudioPacketBuffer, compute_loudness, compute_waveform
from lipreading.media.audio_decoding import AudioBlock, decode_packets
from lipreading.media.audio_finder import AudioPacketFinder
from lipreading.media.container import (
    is_matroska_segment_incomplete,
    list_audio_streams,
    open_container,
    select_audio_stream,
    select_video_stream,
)
from lipreading.media.demuxer import AudioPacket, Demuxer
from lipreading.media.errors import is_infrastructure_error
from lipreading.media.frame import DecodedFrame, DisplayTransform, Frame
from lipreading.media.frame_source import MAX_FRAME_SIDE, FrameSource, FrameWindow
from lipreading.media.timeline import JOINABLE_FORMATS, Timeline
from lipreading.utils import watchdog

_MIN_SEEK_DISTANCE_SECONDS = 8.0  # Over a shorter distance, decoding is faster than seeking.
_SEEK_MARGIN_SECONDS = 1.0  # Covers audio that is interleaved before its video frame.
_MAX_LOOKAHEAD_PACKETS = 250  # Bounds the search for audio that is interleaved after its video frame.
_AUDIO_PREROLL_SECONDS = 0.15  # A decoder needs this much preceding input to produce correct output.
_DURATION_TOLERANCE_SECONDS = 0.25  # The header of a complete file may overstate its duration by this much.
_FRAME_SECONDS = 1 / FPS
_EPSILON_SECONDS = 1e-4  # Above rounding error, and below any real difference between timestamps.


class VideoReader(FrameSource):
    """A `FrameSource` for a video file. Reads may come in any order; in ascending order, each frame is decoded once.

    A "timestamp" is on the container's clock, and a "time" is relative to the first frame. Both are in seconds.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._min_seek_time = 0.0
        self._requested_start_time = 0.0
        self._timeline = Timeline()
        self._audio_finders: dict[int, AudioPacketFinder] = {}
        self._decoded_audio: dict[tuple[float, int, int], list[AudioBlock]] = {}  # The last window.
        self._open_container()
        try:
            self._read_first_frame()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._decoder.close()  # The generator references this reader, and that cycle would keep the frames alive.
        self._container.close()

    @property
    def declared_seconds(self) -> float:
        if self._timeline.is_joined:  # The header's duration is then a difference of unrelated timestamps.
            return 0
        if self._stream.duration:
            return self._stream.duration * self._time_base
        return (self._container.duration or 0) / av.time_base

    @property
    def truncated_at_seconds(self) -> float | None:
        if self._is_exhausted and (self._demuxer.has_partial_packet or self._is_truncated_matroska()):
            return self._end_time
        return None

    @property
    def _end_time(self) -> float:
        return self._frame_buffer[-1].time + self._frame_duration

    def read_frames(self, start_index: int, frame_count: int) -> list[Frame]:
        start_time = max(start_index, 0) / FPS
        self._requested_start_time = start_time
        is_far_ahead = not self._is_exhausted and start_time > self._frame_buffer[-1].time + _MIN_SEEK_DISTANCE_SECONDS
        if is_far_ahead or start_time < self._frame_buffer[0].time - _EPSILON_SECONDS:
            self._seek_before_timestamp(start_time)
        return [self._read_frame_at(max(index, 0) / FPS) for index in range(start_index, start_index + frame_count)]

    def is_past_end(self, frame_index: int) -> bool:
        return self._is_exhausted and frame_index / FPS >= self._end_time - _EPSILON_SECONDS

    def validate_window(self, window: FrameWindow, center_index: int) -> None:
        word_time = center_index / FPS
        if self.is_past_end(window.start_index + len(window.frames) - 1):
            is_center_past_end = self.is_past_end(center_index)
            declares_word = self.declared_seconds > max(self._end_time + _DURATION_TOLERANCE_SECONDS, word_time)
            times = f"{self._end_time:.2f} s, and the word is at {word_time:.2f} s"
            if self._is_frame_corrupt or (is_center_past_end and declares_word):
                raise Rejected(RejectReason.UNREADABLE, f"the file is truncated at {times}")
            if is_center_past_end:
                raise Rejected(RejectReason.OUT_OF_RANGE, f"the video ends at {times}")
        if any(frame.is_corrupt for frame in self._frame_buffer if frame in window.frames):
            raise Rejected(RejectReason.UNREADABLE, f"the video is corrupt around the word at {word_time:.2f} s")

    @property
    def has_audio(self) -> bool:
        return self._audio_stream is not None

    def read_audio(self, start_index: int, frame_count: int, offset_seconds: float = 0.0, track: int = 0) -> np.ndarray:
        self.require_audio()
        timestamp = self._start_timestamp + start_index / FPS + offset_seconds
        return compute_waveform(self._decode_audio(timestamp, frame_count, track), timestamp, frame_count)

    def compute_loudness(self, window: FrameWindow, offset_seconds: float = 0.0, track: int = 0) -> np.ndarray | None:
        if not self.has_audio:
            return None
        timestamp = self._start_timestamp + window.start_index / FPS + offset_seconds
        frame_count = len(window.frames)
        return compute_loudness(self._decode_audio(timestamp, frame_count, track), timestamp, frame_count)

    def _decode_audio(self, timestamp: float, frame_count: int, track: int) -> list[AudioBlock]:
        key = (timestamp, frame_count, track)
        if key not in self._decoded_audio:
            stream = select_audio_stream(self._container, track)
            packets = self._find_audio_packets(timestamp - _AUDIO_PREROLL_SECONDS, timestamp + frame_count / FPS, track)
            self._decoded_audio = {key: list(decode_packets(stream, packets))}
        return self._decoded_audio[key]

    def _find_audio_packets(self, start_timestamp: float, end_timestamp: float, track: int) -> list[AudioPacket]:
        """Return the packets between the timestamps. Those that were demuxed with the frames are not read again."""
        buffer = self._audio_buffer
        if track == 0:
            is_complete = buffer.has_reached(end_timestamp)
            while not is_complete and len(self._video_packets) < _MAX_LOOKAHEAD_PACKETS:
                is_complete = not self._demux_packet() or buffer.has_reached(end_timestamp)
            if (is_complete and buffer.is_complete_from(start_timestamp)) or not self._file.seekable():
                return buffer.get_packets(start_timestamp, end_timestamp)
        finder = self._audio_finders.setdefault(track, AudioPacketFinder(self._file, track, self._timeline))
        return finder.find_packets(start_timestamp, end_timestamp, self._start_timestamp)

    def _is_truncated_matroska(self) -> bool:
        """Return whether both the duration and the size of a Matroska file are below their declared values.

        Its demuxer drops a partial packet silently. Either check alone has false positives: the declared duration can
        be incorrect, and a short file may lack only its index.
        """
        return (
            "matroska" in self._container.format.name
            and self.declared_seconds > self._end_time + _DURATION_TOLERANCE_SECONDS
            and self._file.seekable()
            and is_matroska_segment_incomplete(self._file)
        )

    def _open_container(self) -> None:
        self._container = open_container(self._file)
        self._stream = select_video_stream(self._container)
        self._stream.codec_context.thread_count = 1
        self._time_base = float(self._stream.time_base or _FRAME_SECONDS)
        self._frame_duration = 1 / float(self._stream.guessed_rate or FPS)
        self._pixel_aspect_ratio = float(self._stream.sample_aspect_ratio or 1)
        _validate_size(self._stream.codec_context.width, self._stream.codec_context.height, self._pixel_aspect_ratio)
        self._audio_stream = next(iter(list_audio_streams(self._container)), None)
        self._demuxer = Demuxer(self._container, self._stream, self._audio_stream, self._timeline)
        self._audio_buffer = AudioPacketBuffer(-math.inf)
        self._reset_decoder()

    def _reopen_container(self) -> None:
        self.close()
        self._open_container()

    def _reset_decoder(self) -> None:
        self._video_packets: deque[av.Packet] = deque()
        self._frame_buffer: deque[DecodedFrame] = deque()
        self._decoder = self._decode_frames()
        self._max_packet_time = -math.inf
        self._last_pts_time = -math.inf  # The time of the last frame according to its PTS.
        self._is_exhausted = False
        self._is_reference_corrupt = False
        self._is_frame_corrupt = False  # Of the last decoded frame.

    def _read_first_frame(self) -> None:
        frame = next(self._decoder, None)
        if frame is None:
            raise Rejected(RejectReason.UNREADABLE, "no frame of the video can be decoded")
        # Raw streams and AVI store no presentation timestamps, so the position after a seek would be unknown.
        self._has_reliable_pts = frame.pts is not None and not (
            self._container.format.name == "avi" and self._stream.codec_context.has_b_frames
        )
        self._start_timestamp = (frame.pts or 0) * self._time_base
        self._first_coded_aspect_ratio = self._stream.codec_context.sample_aspect_ratio
        if self._container.format.name in JOINABLE_FORMATS:  # These declare none; probing may report a later frame's.
            self._pixel_aspect_ratio = float(self._first_coded_aspect_ratio or 1)
        self._display = DisplayTransform.from_frame(frame, self._pixel_aspect_ratio)
        self._append_frame(frame, 0.0)

    def _append_frame(self, frame: av.VideoFrame, time: float) -> None:
        # A broadcast changes its aspect ratio at a key frame. The container's value overrides only the first one.
        if frame.key_frame:
            coded_ratio = self._stream.codec_context.sample_aspect_ratio
            is_unchanged = coded_ratio == self._first_coded_aspect_ratio
            ratio = self._pixel_aspect_ratio if is_unchanged else float(coded_ratio or 1)
            self._display = self._display._replace(pixel_aspect_ratio=ratio)
        _validate_size(frame.width, frame.height, self._display.pixel_aspect_ratio)
        self._frame_buffer.append(DecodedFrame(frame, time, self._display, self._is_frame_corrupt))

    def _demux_packet(self) -> bool:
        """Queue the next video or audio packet. Return False at the end of the file."""
        packet = self._demuxer.read_packet()
        if isinstance(packet, AudioPacket):
            self._audio_buffer.add_packet(packet)
        elif packet is not None:
            self._video_packets.append(packet)
        return packet is not None

    def _decode_frames(self) -> Generator[av.VideoFrame]:
        while True:
            while not self._video_packets and self._demux_packet():
                pass
            packet = self._video_packets.popleft() if self._video_packets else None  # None flushes the decoder.
            watchdog.reset_timer()
            self._set_skip_mode(packet)
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError as error:
                if is_infrastructure_error(error):
                    raise
                frames = []
                self._is_reference_corrupt = True
                self._is_frame_corrupt = True
            for frame in frames:
                self._update_corruption_state(frame)
                yield frame
            if packet is None:
                return

    def _update_corruption_state(self, frame: av.VideoFrame) -> None:
        """Propagate corruption up to the next key frame, or that of a B-frame only to the adjacent B-frames."""
        is_b_frame = frame.pict_type == PictureType.B
        if frame.is_corrupt and not is_b_frame:
            self._is_reference_corrupt = True
        elif frame.key_frame:
            self._is_reference_corrupt = False
        is_corrupt_b_frame = is_b_frame and (frame.is_corrupt or self._is_frame_corrupt)
        self._is_frame_corrupt = self._is_reference_corrupt or is_corrupt_b_frame

    def _set_skip_mode(self, packet: av.Packet | None) -> None:
        """Let the decoder skip `packet` if it is a non-reference frame, and a later frame also precedes the request."""
        pts = None if packet is None else packet.pts
        can_skip = False
        if pts is not None and self._frame_buffer and self._has_reliable_pts:
            time = pts * self._time_base - self._start_timestamp
            can_skip = self._frame_buffer[-1].time < time < self._max_packet_time < self._requested_start_time
            self._max_packet_time = max(self._max_packet_time, time)
        self._stream.codec_context.skip_frame = "NONREF" if can_skip else "DEFAULT"

    def _buffer_next_frame(self) -> bool:
        """Decode one more frame into the buffer. Return False at the end of the stream."""
        frame = next(self._decoder, None)
        if frame is None:
            self._is_exhausted = True
            return False
        previous_time = self._frame_buffer[-1].time
        time = previous_time + self._frame_duration
        if frame.pts is not None and self._has_reliable_pts:
            pts_time = frame.pts * self._time_base - self._start_timestamp
            # A duplicate PTS puts the extrapolated time one frame ahead. The next increasing PTS resynchronizes it.
            if pts_time > previous_time or pts_time > max(
                self._last_pts_time, previous_time - self._frame_duration / 2
            ):
                time = max(pts_time, previous_time)
            self._last_pts_time = pts_time
        # At high frame rates, keep only the two source frames that are adjacent to each output frame.
        if len(self._frame_buffer) > 1 and _round_up_to_index(self._frame_buffer[-2].time) == _round_up_to_index(time):
            self._frame_buffer.pop()
        self._append_frame(frame, time)
        return True

    def _read_frame_at(self, time: float) -> DecodedFrame:
        """Return the frame nearest to `time`. In a gap between timestamps, that is the last frame before the gap."""
        while self._frame_buffer[-1].time < time - _EPSILON_SECONDS and self._buffer_next_frame():
            if self._frame_buffer[1].time <= self._requested_start_time:
                self._frame_buffer.popleft()
        next_frame = None
        for frame in reversed(self._frame_buffer):
            if frame.time <= time + _EPSILON_SECONDS:
                break
            next_frame = frame
        if next_frame and next_frame.time - time < min(time - frame.time, _FRAME_SECONDS) - _EPSILON_SECONDS:
            return next_frame
        return frame

    def _seek_before_timestamp(self, time: float) -> None:
        """Position the decoder at or before `time`. If seeking fails, reopen the file."""
        margin = _SEEK_MARGIN_SECONDS
        # In a stream without an index, a seek can land late or between key frames, so retry with a growing margin.
        while margin < time and time > self._min_seek_time and self._has_reliable_pts:
            try:
                self._demuxer.seek(self._start_timestamp + time - margin)
            except av.FFmpegError as error:
                if is_infrastructure_error(error):
                    raise
                # A failed seek still moves the demuxer. Doubling the threshold keeps the total decoding time linear.
                self._frame_buffer.clear()
                self._min_seek_time = 2 * time
                break
            self._audio_buffer = AudioPacketBuffer(None)
            self._reset_decoder()
            if self._buffer_key_frame(time):
                return
            margin *= 4
        if not self._frame_buffer or time < self._frame_buffer[0].time:
            self._reopen_container()
            self._read_first_frame()

    def _buffer_key_frame(self, max_time: float) -> bool:
        """Buffer the first usable key frame after a seek. Return False if there is none up to `max_time`."""
        # An MPEG program stream has timestamps per packet, so the first frames after a seek can have incorrect ones.
        skip_count = 1 if self._container.format.name == "mpeg" else 0
        for frame in self._decoder:
            if frame.pts is None:
                break
            time = frame.pts * self._time_base - self._start_timestamp
            if time > max_time:
                break
            if frame.key_frame:
                if not skip_count:
                    self._append_frame(frame, time)
                    return True
                skip_count -= 1
        return False


def _validate_size(width: int, height: int, pixel_aspect_ratio: float) -> None:
    if max(width, width * pixel_aspect_ratio, height) > MAX_FRAME_SIDE:
        raise Rejected(
            RejectReason.UNREADABLE, f"the frame is {width}x{height}; the limit is {MAX_FRAME_SIDE} pixels per side"
        )


def _round_up_to_index(time: float) -> int:
    """Return the first frame index at or after `time`."""
    return math.ceil((time - _EPSILON_SECONDS) * FPS)
