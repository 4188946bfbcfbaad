"""A dataset with the splits of a fold, or with its cubes cropped to their center frames."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import get_center_slice
from lipreading.corpus.clip import SPLITS
from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidArgumentError
from lipreading.table.shard import Row, Shard
from trainer.data.folds import Fold


class _FoldAssignment(NamedTuple):
    split_indices: np.ndarray  # The index in `SPLITS` of each row of the dataset.
    val_videos: list[str] | None


class DatasetView(Dataset):
    """Presents `stored` with the splits of `fold`, and with the center `frame_count` frames of each cube.

    A fold's split can have rows in any shard. With a fold, `list_shards` and `read_index` therefore ignore their
    `split` argument, and `get_split_mask` selects the rows.
    """

    def __init__(self, stored: Dataset, fold: Fold | None = None, frame_count: int | None = None) -> None:
        super().__init__(stored.location, stored.metadata)
        self.stored = stored
        self.log = stored.log
        self.pinned_reader = stored.pinned_reader
        self.fold = fold
        self.frame_slice = slice(None)
        if frame_count:
            _validate_frame_count(stored, frame_count)
            self.settings = replace(stored.settings, frames=frame_count)
            self.frame_slice = get_center_slice(stored.settings.frames, frame_count)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        """Return `dataset` if it is a view, and otherwise a view that changes nothing."""
        return dataset if isinstance(dataset, cls) else cls(dataset)

    def list_shards(self, kind: str | None = None, split: str | None = None) -> list[Shard]:
        return super().list_shards(kind, None if self.fold else split)

    def iter_rows(self, shard: Shard, positions: list[int] | None = None) -> Iterator[Row]:
        for row in self.stored.iter_rows(shard, positions):
            yield row | {feature.name: row[feature.name][self.frame_slice] for feature in self.features}

    def get_split_mask(self, split: str) -> np.ndarray:
        """Return whether each row of `read_index(..., split)` belongs to `split`."""
        if self.fold:
            return np.equal(self._fold_assignment.split_indices, SPLITS.index(split))
        return np.ones(sum(shard.row_count for shard in self.list_shards("cubes", split)), bool)

    def read_rejected_labels(self, split: str) -> list[str]:
        """Return the label of each rejected clip that would have belonged to `split`."""
        rejects = self.read_columns("rejects", ["label", "speaker", "source", "split"])
        if self.fold:
            split_indices = self.fold.assign_splits(rejects, self._fold_assignment.val_videos)
            rejects = rejects.filter(pa.array(split_indices == SPLITS.index(split)))
        else:
            rejects = rejects.filter(pc.field("split") == split)
        return list(rejects["label"].to_pylist())

    def get_split_name(self, split: str) -> str:
        """Return the name of the evaluation directory for `split`.

        It includes a fingerprint, because datasets often share a name and `compare` must only compare equal clips.
        """
        name = f"{self.location.name}-{split}-{self.compute_fingerprint(split)[:6]}"
        return name + self.fold.get_name_suffix(split) if self.fold else name

    @cached_property
    def _fold_assignment(self) -> _FoldAssignment:
        assert self.fold
        rows = self.read_index(["speaker", "source"]).append_column("split", self.get_row_addresses()["split"])
        val_videos = self.fold.select_val_videos(rows)
        return _FoldAssignment(self.fold.assign_splits(rows, val_videos), val_videos)


def _validate_frame_count(dataset: Dataset, frame_count: int) -> None:
    if dataset.settings.is_variable_length:
        raise InvalidArgumentError(
            f"--frames {frame_count} applies only to single words, and {dataset.location} contains sentences."
        )
    if frame_count > dataset.settings.frames:
        raise IncompatibleError(
            f"The run uses --frames {frame_count}, but the cubes of {dataset.location} have only "
            f"{dataset.settings.frames} frames.\nExtract a dataset with --frames {frame_count} or more."
        )
