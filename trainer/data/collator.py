"""The task-specific part of the training data loader."""

from typing import Any, Protocol

import numpy as np
import pyarrow as pa

type Batch = dict[str, Any]  # The named tensors of one device. `TrainingDataLoader` lists the keys.


class Collator(Protocol):
    """Converts rows of a `ClipDataset` to the inputs and labels of one task."""

    def regroup_batches(self, batches: list[np.ndarray], first_step: int, seed: tuple[int, ...]) -> list[np.ndarray]:
        """Return the final rows of one rank's shuffled `batches`, which start at `first_step`, with the same sizes."""

    def get_frame_count(self, rows: np.ndarray) -> int:
        """Return the number of frames in a batch of `rows`."""

    def collate_fields(self, rows: np.ndarray, frame_count: int, rng: np.random.Generator) -> Batch:
        """Return the labels and auxiliary inputs of `rows`. Their shapes depend only on `frame_count` and row count."""

    def collate_blobs(self, blobs: list[pa.BinaryArray], column: str, batch: Batch) -> np.ndarray:
        """Return the `blobs` of `column` as an array of shape (clips, frames, ...). `batch` holds their fields."""
