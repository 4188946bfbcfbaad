"""Opens untrusted media containers, and inspects their streams and headers."""

import io
from typing import IO

import av

from lipreading.errors import Rejected, RejectReason
from lipreading.media.errors import is_infrastructure_error
from lipreading.media.frame_source import MAX_FRAME_SIDE

# Playlists, concat scripts and image sequences are excluded, because their demuxers open other files.
_OPEN_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,ogg,asf,mxf,dv,gif,nut,"
    "yuv4mpegpipe,ivf,h264,hevc,m4v",
    "protocol_whitelist": "none",
    "max_pixels": str(MAX_FRAME_SIDE**2),
}
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")  # The top-level element of a Matroska or WebM file.


def open_container(file: IO[bytes]) -> av.container.InputContainer:
    """Open `file` from its start, or raise `Rejected` if its format is not supported."""
    if file.seekable():  # A pipe is read only once.
        file.seek(0)
    try:
        return av.open(file, "r", options=_OPEN_OPTIONS)
    except (av.FFmpegError, OSError) as error:
        if is_infrastructure_error(error):
            raise
        raise Rejected(RejectReason.UNREADABLE, "not a video file, or a truncated one") from error


def select_video_stream(container: av.container.InputContainer) -> av.VideoStream:
    """Return the default video stream of `container`, but prefer any stream with several frames to a still image."""
    streams = [
        stream
        for stream in container.streams.video
        if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic
    ]
    if not streams:
        raise Rejected(RejectReason.UNREADABLE, "the file has no decodable video stream")
    return max(streams, key=lambda stream: (stream.frames != 1, is_default_stream(stream)))


def list_audio_streams(container: av.container.InputContainer) -> list[av.AudioStream]:
    """Return the decodable audio streams of `container`, with the default first. A track is an index in this list."""
    streams = [stream for stream in container.streams.audio if stream.codec_context]
    # Non-default streams are usually dubs and commentaries, which do not match the lips.
    return sorted(streams, key=lambda stream: not is_default_stream(stream))


def select_audio_stream(container: av.container.InputContainer, track: int) -> av.AudioStream:
    """Return the audio `track` of `container`, or raise `Rejected`."""
    streams = list_audio_streams(container)
    if track >= len(streams):
        raise Rejected(RejectReason.NO_AUDIO, f"the file has no audio {f'track {track}' if streams else 'stream'}")
    return streams[track]


def is_default_stream(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.default)


def is_matroska_segment_incomplete(file: IO[bytes]) -> bool:
    """Return whether the seekable Matroska `file` is smaller than its Segment element declares."""
    position = file.tell()
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header, _, size_field = file.read(256).partition(_MATROSKA_SEGMENT_ID)
    file.seek(position)
    # The size is an EBML variable-length integer, whose first set bit encodes its width in bytes.
    field_width = 9 - int.from_bytes(size_field[:1]).bit_length()
    # All value bits are set if the size is unknown, as in a live stream. The modulo maps that to 0.
    value_mask = 2 ** (7 * field_width) - 1
    segment_size = (int.from_bytes(size_field[:field_width]) & value_mask) % value_mask
    return file_size < len(header + _MATROSKA_SEGMENT_ID) + field_width + segment_size
