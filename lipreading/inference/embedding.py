"""Computes per-frame embeddings of a clip of any length, with a model of fixed length."""

import numpy as np

from lipreading.inference.decoding.sliding_window import apply_sliding_window
from lipreading.inference.inputs import AUDIO_WEIGHTS, CUBE, WORD_BOUNDARIES
from lipreading.inference.model import Model


def compute_embeddings(model: Model, pixels: np.ndarray) -> np.ndarray:
    """Return float32 (frames, features) for the uint8 (frames, height, width) crops in `pixels`."""
    # These values say that the loudness is constant, and that every frame is inside a word.
    constants = {AUDIO_WEIGHTS: np.ones(len(pixels), np.float32), WORD_BOUNDARIES: np.ones(len(pixels), np.float32)}
    clip = {CUBE: pixels, **{name: constants[name] for name in model.metadata.auxiliary_inputs}}
    [embeddings] = apply_sliding_window(model.embed, model.metadata.input_frame_count, [clip])
    return embeddings
