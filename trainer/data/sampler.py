"""Plans epochs without augmentation for external training loops: `trainer.pytorch` and `make_feed`."""

import math

import numpy as np

from lipreading.corpus.clip import validate_split
from lipreading.errors import InvalidArgumentError, InvalidInputError
from trainer.data.clip_dataset import ClipDataset
from trainer.data.shuffle import bucket_by_length


class DistributedBatchSampler:
    """Assigns `step_count` non-empty batches of `clips` per epoch to each rank.

    `seed=None` selects the stored order. If `lengths` has the frame count of each row, shuffled batches are bucketed.
    """

    def __init__(
        self,
        clips: ClipDataset,
        batch_size: int,
        seed: int | None,
        rank: int = 0,
        world_size: int = 1,
        lengths: np.ndarray | None = None,
    ) -> None:
        validate_split(clips.split)
        if not len(clips):
            raise InvalidInputError(f"{clips.dataset.location} has no {clips.split} clips of the requested words.")
        if batch_size < 1:
            raise InvalidArgumentError(f"batch_size must be at least 1, got {batch_size}.")
        if seed is not None and seed < 0:
            raise InvalidArgumentError(f"seed must be non-negative, or None for the stored order, got {seed}.")
        if not 0 <= rank < world_size:
            raise InvalidArgumentError(f"rank must be at least 0 and less than world_size={world_size}, got {rank}.")
        self.clips = clips
        self.step_count = math.ceil(len(clips) / (batch_size * world_size))
        if len(clips) < self.step_count * world_size:
            hint = "Use fewer ranks." if len(clips) < world_size else "Use a batch_size of 2 or more."
            raise InvalidArgumentError(
                f"{len(clips):,} clips cannot be split into the same number of batches for world_size={world_size}. "
                f"{hint}"
            )
        self._batch_size = batch_size
        self._seed = seed
        self._rank = rank
        self._world_size = world_size
        self._lengths = lengths

    def plan_epoch(self, epoch_index: int) -> list[np.ndarray]:
        """Return the row indices of each of this rank's batches."""
        if self._seed is None:
            return self.clips.plan_sequential_batches(self._batch_size, self._rank, self._world_size)
        seed = (self._seed, epoch_index)
        batches = self.clips.plan_shuffled_batches(self.clips.rows, self.step_count, self._world_size, seed)[self._rank]
        return batches if self._lengths is None else bucket_by_length(batches, self._lengths, 0, seed)
