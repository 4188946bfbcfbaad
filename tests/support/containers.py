"""Encodes video and audio tracks in memory, with the irregularities of broadcasts, recorders and joined files."""

import io
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from lipreading.config import FPS
from lipreading.synthetic.corpus import AAC_OPTIONS


class AudioTrack(NamedTuple):
    samples: np.ndarray  # Floats, of shape (samples,) or (channels, samples).
    sample_rate: int = 16_000
    codec: str = "aac"
    layout: str = "mono"
    language: str = "und"
    gap: tuple[float, float] = (0, 0)  # The packets between these times are omitted.


def encode_container(
    container_format, frames, tracks=(), start=0.0, video_delay=0.0, codec="libx264", pixel_aspect=None, **options
):
    """Return a file with the RGB `frames` and the audio `tracks`. `options` go to the video encoder."""
    file = io.BytesIO()
    with av.open(file, "w", format=container_format) as container:
        height, width = frames[0].shape[:2]
        options = {"g": "25", "bf": "2", **({"preset": "superfast"} if codec == "libx264" else {}), **options}
        video = container.add_stream(codec, FPS, options, width=width, height=height)
        if codec != "libx264":
            video.codec_context.bit_rate = 1_000_000
        if pixel_aspect:
            video.codec_context.sample_aspect_ratio = pixel_aspect
        packets = []
        for index, track in enumerate(tracks):
            packets += _encode_track(container, track, start, is_default=index == 0)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = round((start + video_delay) * FPS) + index
            packets += video.encode(frame)
        packets += video.encode()
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def _encode_track(container, track, start, is_default):
    options = AAC_OPTIONS if track.codec == "aac" else {}
    stream = container.add_stream(track.codec, track.sample_rate, options, layout=track.layout)
    stream.metadata["language"] = track.language
    stream.disposition = av.stream.Disposition.default if is_default else 0
    frame = av.AudioFrame.from_ndarray(np.atleast_2d(track.samples).astype(np.float32), "fltp", track.layout)
    frame.sample_rate = track.sample_rate
    frame.time_base = Fraction(1, track.sample_rate)
    frame.pts = round(start * track.sample_rate)
    packets = [*stream.encode(frame), *stream.encode()]
    return [packet for packet in packets if not track.gap[0] <= packet.pts * packet.time_base - start < track.gap[1]]
