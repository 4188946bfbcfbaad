"""Reads the per-frame model inputs other than the cube: audio weights and word boundaries."""

from collections.abc import Iterable

import numpy as np

from lipreading.errors import IncompatibleError
from lipreading.inference.inputs import (
    AUDIO_WEIGHTS,
    WORD_BOUNDARIES,
    Inputs,
    build_word_boundaries,
    crop_audio_weights,
)
from trainer.data.clip_dataset import ClipDataset


def read_auxiliary_inputs(clips: ClipDataset, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Return a float32 array of shape (rows, frames) for each of `names`, indexed like `clips.class_ids`."""
    return {name: _INPUT_READERS[name](clips) for name in names}


def select_rows(inputs: Inputs, rows: np.ndarray) -> dict[str, np.ndarray]:
    return {name: values[rows] for name, values in inputs.items()}


def _read_audio_weights(clips: ClipDataset) -> np.ndarray:
    column = clips.dataset.read_index(["audio_weights"], clips.split)["audio_weights"].combine_chunks()
    has_audio = column.is_valid().to_numpy(zero_copy_only=False)
    if len(clips) and not has_audio[clips.rows].any():
        raise IncompatibleError(
            f"This run uses audio weights, but no {clips.split} clip has audio. "
            "Use videos with audio, or a run without --audio-weights."
        )
    weights = np.ones((len(column), clips.view.stored.settings.frames), np.float32)
    weights[has_audio] = column.flatten().to_numpy().reshape(-1, weights.shape[1])
    return crop_audio_weights(weights, clips.dataset.settings.frames)


def _read_word_boundaries(clips: ClipDataset) -> np.ndarray:
    index = clips.dataset.read_index(["time", "word_start", "word_end"], clips.split)
    times, starts, ends = (column.to_numpy() for column in index.columns)
    unaligned_count = int(np.isnan(starts[clips.rows]).sum())
    if unaligned_count:
        raise IncompatibleError(
            f"This run uses word boundaries, but {unaligned_count:,} {clips.split} clips have no start and end. "
            "Add them to the manifest, or use a run without --word-boundaries."
        )
    return build_word_boundaries(times, starts, ends, clips.dataset.settings.frames)


_INPUT_READERS = {AUDIO_WEIGHTS: _read_audio_weights, WORD_BOUNDARIES: _read_word_boundaries}
