"""Prepares the crops of an utterance for an encoder, and embeds them."""

import cv2
import numpy as np

from lipreading.config import CubeSettings
from lipreading.inference.embedding import compute_embeddings
from lipreading.inference.model import Model
from lipreading.inference.phrases.activity import compute_speeds
from lipreading.inference.phrases.templates import EncodedClip


def encode_clip(encoder: Model, pixels: np.ndarray, settings: CubeSettings) -> EncodedClip:
    """Return the embeddings and lip speeds of `pixels`, which were cropped with `settings`."""
    embeddings = compute_embeddings(encoder, _resize_crops(pixels, settings, encoder.metadata.cube))
    return EncodedClip(embeddings.astype(np.float16), compute_speeds(pixels))


def _resize_crops(pixels: np.ndarray, settings: CubeSettings, target: CubeSettings) -> np.ndarray:
    """Return `pixels` at the size of `target`, which differs if the profile was created with another encoder."""
    if pixels.shape[1:] == target.shape[1:]:
        return pixels
    # A crop of a face spans a fixed width of it, so its height is trimmed or padded.
    height = target.height if settings.crop == "none" else round(settings.height * target.width / settings.width)
    resized = np.array([cv2.resize(crop, (target.width, height), interpolation=cv2.INTER_AREA) for crop in pixels])
    return resized.take(np.arange(target.height) + (height - target.height) // 2, axis=1, mode="clip")
