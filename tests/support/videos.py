"""Synthetic recordings, saved in all the ways that phones, browsers and editors save them."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from benchmarks.talks import AAC_OPTIONS
from lipreading.synthetic.corpus import interpolate_lip_shape
from lipreading.synthetic.faces import FaceAppearance, FaceRenderer, LipShape

WORD_TIME = 1.02  # Seconds: the middle of frame 25.


@cache
def get_face(seed):
    return FaceRenderer(FaceAppearance.from_seed(seed))


def render_speaker(time, word="down", seed=1, at=WORD_TIME):
    return get_face(seed).render(interpolate_lip_shape(word, (time - at) / 0.48 + 0.5))


def render_still_face(seed=2):
    return get_face(seed).render(LipShape())


def transform_frame(frame, size=(256, 256), center=None, zoom=1.0, roll=0.0):
    """Return `frame` rotated, scaled and centered on a gray canvas of `size` (width, height)."""
    matrix = cv2.getRotationMatrix2D((128, 128), roll, zoom)
    matrix[:, 2] += np.subtract(center or (size[0] / 2, size[1] / 2), 128)
    return cv2.warpAffine(frame, matrix, size, borderValue=(70, 70, 70))


def save_video(
    path,
    scene=render_speaker,
    *,
    seconds=2.0,
    fps=25,
    times=None,
    codec="libx264",
    pixel_format="yuv420p",
    start=0.0,
    rotation=0,
    mirrored=False,
    cover_image=None,
    pixel_aspect=None,
    audio=None,
    audio_delay=0.0,
    options=None,
    container_options=None,
):
    """Encode the RGB frames of `scene(time)` and the samples of `audio(times)` to `path`."""
    times = np.arange(round(seconds * fps)) / float(fps) if times is None else times
    with av.open(str(path), "w", options=container_options or {}) as container:
        default_options = {"libx264": {"preset": "veryfast", "crf": "18"}, "libx265": {"x265-params": "log-level=none"}}
        if cover_image is not None:
            cover_stream = container.add_stream("libx264", 25, width=256, height=256)
        stream = container.add_stream(codec, Fraction(fps), options=options or default_options.get(codec, {}))
        stream.codec_context.height, stream.codec_context.width = scene(0).shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        if codec not in default_options:
            stream.codec_context.bit_rate = 2_000_000
        time_base = Fraction(1, 3000) if codec == "libx264" and path.suffix != ".avi" else 1 / Fraction(fps)
        stream.codec_context.time_base = time_base
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        audio_stream = container.add_stream("aac", 16000, AAC_OPTIONS, layout="mono") if audio else None
        if cover_image is not None:
            cover_stream.disposition = 0
            stream.disposition = av.stream.Disposition.default
            container.mux(
                [*cover_stream.encode(av.VideoFrame.from_ndarray(cover_image, "rgb24")), *cover_stream.encode()]
            )
        for time in times:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(scene(time)), "rgb24")
            frame.pts = round((start + time) / time_base)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio_stream:
            samples = audio(np.arange(round(seconds * 16000)) / 16000).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.sample_rate = 16000
            frame.pts = round((start + audio_delay) * 16000)
            frame.time_base = Fraction(1, 16000)
            container.mux([*audio_stream.encode(frame), *audio_stream.encode()])
    return path


def compute_motion_correlation(first, second):
    """Return the correlation of two cubes after subtracting each one's temporal mean."""
    first, second = (cube - cube.mean(axis=0) for cube in (first, second))
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def measure_shift(first, second):
    """Return the translation in pixels between the crops `first` and `second`."""
    scores = cv2.matchTemplate(second, first[10:-10, 10:-10], cv2.TM_CCOEFF_NORMED)
    return np.hypot(*np.subtract(cv2.minMaxLoc(scores)[3], 10))
