"""Collates windows of unlabeled clips, and adds the audio units to the batches of any task."""

import numpy as np
import pyarrow as pa

from trainer.data.audio_units import AudioUnits
from trainer.data.clip_dataset import ClipDataset
from trainer.data.collator import Batch, Collator

AUDIO_UNITS = "audio_units"


class WindowCollator:
    """A `Collator` that crops a random window of `frame_count` frames from each clip, so all batches have one shape.

    Its only field is `start_frames`, which is negative for a clip that is shorter than the window.
    """

    def __init__(self, clips: ClipDataset, frame_count: int) -> None:
        self._clips = clips
        self._frame_count = frame_count

    def regroup_batches(self, batches: list[np.ndarray], first_step: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        return batches

    def get_frame_count(self, rows: np.ndarray) -> int:
        return self._frame_count

    def collate_fields(self, rows: np.ndarray, frame_count: int, rng: np.random.Generator) -> Batch:
        excess_counts = self._clips.frame_counts[rows] - frame_count
        start_frames = rng.integers(np.minimum(excess_counts, 0), np.maximum(excess_counts, 0) + 1)
        return {"start_frames": start_frames.astype(np.int32)}

    def collate_blobs(self, blobs: list[pa.BinaryArray], column: str, batch: Batch) -> np.ndarray:
        return self._clips.crop_blobs(blobs, column, batch["start_frames"], self._frame_count)


class AudioUnitCollator:
    """A `Collator` with the fields of `collator`, and with `AUDIO_UNITS` of shape (clips, frames, groups)."""

    def __init__(self, collator: Collator, units: AudioUnits) -> None:
        self._collator = collator
        self._units = units

    def regroup_batches(self, batches: list[np.ndarray], first_step: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        return self._collator.regroup_batches(batches, first_step, seed)

    def get_frame_count(self, rows: np.ndarray) -> int:
        return self._collator.get_frame_count(rows)

    def collate_fields(self, rows: np.ndarray, frame_count: int, rng: np.random.Generator) -> Batch:
        fields = self._collator.collate_fields(rows, frame_count, rng)
        start_frames = fields.get("start_frames", np.zeros_like(rows))  # A word clip is not cropped.
        return fields | {AUDIO_UNITS: self._units.get_windows(rows, start_frames, frame_count)}

    def collate_blobs(self, blobs: list[pa.BinaryArray], column: str, batch: Batch) -> np.ndarray:
        return self._collator.collate_blobs(blobs, column, batch)
