"""Cubes of smooth random motion on one face, and the distortions that a re-encoded copy of one has."""

import cv2
import numpy as np

from lipreading.config import CubeSettings

TAKE_SETTINGS = CubeSettings(frames=11, height=32, width=32)


def generate_take(seed, frame_count=11):
    """Return the frames of take `seed`, with two more frames at each end."""
    face = cv2.resize(np.random.default_rng(0).uniform(25, 195, (6, 6)), (32, 32), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng([1, seed]).normal(0, 12, (frame_count + 5, 5, 5))
    return np.array([face + cv2.resize(motion, (32, 32)) for motion in noise[1:] + noise[:-1]])


def crop_take(take, shift=0):
    return take[2 + shift : len(take) - 2 + shift].clip(0, 255).astype(np.uint8)


def distort_take(take, shift=1, noise_level=2.0, is_mirrored=False):
    """Return the cube of `take` after trimming, brightening, noise, and an offset of its crop."""
    offset = np.array([[1, 0, 0.4], [0, 1, -0.3]])
    frames = np.array([cv2.warpAffine(frame, offset, (32, 32), borderMode=cv2.BORDER_REPLICATE) for frame in take])
    frames = 1.1 * frames + 10 + np.random.default_rng(2).normal(0, noise_level, frames.shape)
    return crop_take(frames[:, :, ::-1] if is_mirrored else frames, shift)


def create_take_row(name, split, cube, **columns):
    return {"source": name, "content_hash": name.zfill(32), "label": "a", "split": split, "cube": cube, **columns}
