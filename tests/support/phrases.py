"""Synthetic phrases: random sequences of lip shapes, as faces and as mouth crops."""

from functools import cache

import av
import cv2
import numpy as np

from lipreading.config import FPS
from lipreading.features.cube import Cube
from lipreading.synthetic.faces import LipShape
from tests.support.videos import get_face

_FRAMES_PER_SHAPE = 4


@cache
def _render_face(opening, spread, teeth):
    return cv2.cvtColor(get_face(1).render(LipShape(opening, spread, teeth)), cv2.COLOR_RGB2GRAY)


def render_phrase_faces(phrase, tempo=1.0, rest=(8, 8), shape_count=8):
    """Return gray frames of the phrase with the seed `phrase`, between the two frame counts of `rest`."""
    shapes = np.random.default_rng(phrase).uniform((0, -1, 0), 1, (shape_count, 3))
    shapes = np.pad(shapes, ((1, 1), (0, 0)))
    times = np.arange(0, len(shapes) - 1, tempo / _FRAMES_PER_SHAPE)
    times = np.concatenate([np.zeros(rest[0]), times, np.full(rest[1], len(shapes))])
    values = np.transpose([np.interp(times, np.arange(len(shapes)), column) for column in shapes.T])
    return np.array([_render_face(*row) for row in values.round(2).tolist()])


def render_phrase(phrase, **options):
    """Return the mouth crops of `render_phrase_faces`."""
    return render_phrase_faces(phrase, **options)[:, 142:202, 78:178].copy()


def create_cube(pixels):
    return Cube(pixels, len(pixels) // 2 / FPS, None, 0.1, None, 0)


def save_frames(path, frames):
    """Write the gray `frames` to `path` without loss, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", FPS, width=frames.shape[2], height=frames.shape[1], pix_fmt="gray")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    return path
