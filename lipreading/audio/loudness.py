"""Per-frame weights from audio loudness."""

import numpy as np


def compute_audio_weights(loudness: np.ndarray | None) -> list[float] | None:
    """Return the per-frame `loudness` divided by its mean, or None if the audio is missing or silent."""
    if loudness is None or not loudness.any():
        return None
    weights: list[float] = (loudness / loudness.mean()).tolist()
    return weights
