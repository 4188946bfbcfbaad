"""Collates fixed-length word clips for training."""

import numpy as np
import pyarrow as pa

from trainer.config.recipe import Recipe
from trainer.data.auxiliary_inputs import read_auxiliary_inputs, select_rows
from trainer.data.clip_dataset import ClipDataset
from trainer.data.collator import Batch


class ClassificationCollator:
    """A `Collator` whose fields are `class_ids`, with one entry per clip, and the auxiliary inputs of `recipe`."""

    def __init__(self, clips: ClipDataset, recipe: Recipe) -> None:
        self._clips = clips
        self._auxiliary_inputs = read_auxiliary_inputs(clips, recipe.auxiliary_inputs)

    def regroup_batches(self, batches: list[np.ndarray], first_step: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        return batches

    def get_frame_count(self, rows: np.ndarray) -> int:
        return self._clips.dataset.settings.frames

    def collate_fields(self, rows: np.ndarray, frame_count: int, rng: np.random.Generator) -> Batch:
        return {"class_ids": self._clips.class_ids[rows], **select_rows(self._auxiliary_inputs, rows)}

    def collate_blobs(self, blobs: list[pa.BinaryArray], column: str, batch: Batch) -> np.ndarray:
        return self._clips.stack_blobs(blobs, column)
