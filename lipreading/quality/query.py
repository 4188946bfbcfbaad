"""Selects the clips of a dataset or table, as Arrow tables without pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import TaskType
from lipreading.corpus.clip import SPLITS
from lipreading.corpus.selection import select_words
from lipreading.datasets.cubes import Dataset
from lipreading.errors import NotFoundError
from lipreading.table.shard import Shard
from lipreading.table.snapshot import Table

_COMMON_COLUMNS = ["clip_id", "source", "label", "speaker", "start", "end"]


class _ListingFormat(NamedTuple):
    state: str  # The `state` of the table's primary rows.
    columns: list[str]  # The columns that follow `clip_id` and `state`.
    time_column: str


# The output of `status --clips`, by the primary kind of the table.
_LISTING_FORMATS = {
    "cubes": _ListingFormat("cube", ["label", "split", "source", "time"], "time"),
    "words": _ListingFormat("word", ["source", "word", "start", "end", "confidence", "model_labelled"], "start"),
    "predictions": _ListingFormat("read", ["label", "source", "time", "word", "probability", "doubt"], "time"),
}


@dataclass(frozen=True)
class ClipFilter:
    words: str | None = None  # A selection in the syntax of `select_words`.
    speaker: str | None = None
    split: str | None = None

    def format_options(self) -> str:
        """Return the filter as command-line options, or "" if it matches every clip."""
        options = {"--words": self.words, "--speaker": self.speaker, "--split": self.split}
        return " ".join(f"{option} {value}" for option, value in options.items() if value is not None)


class ShardSelection(NamedTuple):
    shard: Shard
    positions: list[int]  # The selected rows' positions within the shard, in ascending order.
    row_indices: np.ndarray  # The indices of the same rows in the table of cubes.


def list_clips(dataset: Dataset, clip_filter: ClipFilter) -> tuple[pa.Table, pa.Table]:
    """Return the cubes and the rejects that match `clip_filter`. The cubes have the columns for `group_by_shard`."""
    cubes = dataset.read_index([*_COMMON_COLUMNS, "time", "lip_movement", "filled_frames"])
    cubes = append_columns(cubes, **dataset.get_row_addresses())
    rejects = dataset.read_columns("rejects", [*_COMMON_COLUMNS, "split", "reason", "detail"])
    if clip_filter.words:
        cubes, rejects = _filter_by_words([cubes, rejects], clip_filter.words, dataset.settings.task_type)
    for column, value in (("speaker", clip_filter.speaker), ("split", clip_filter.split)):
        if value:
            cubes = cubes.filter(pc.field(column) == value)
            rejects = rejects.filter(pc.field(column) == value)
    if not len(cubes) and not len(rejects):
        options = clip_filter.format_options()
        condition = f" with {options}" if options else ""
        raise NotFoundError(f"{dataset.location} has no clip{condition}. `lipreading status` lists its contents.")
    return cubes, rejects


def list_clip_states(table: Table) -> pa.Table:
    """Return the rows and rejects of `table` sorted by source and time, then its excluded ids, for `status --clips`.

    The `state` of a reject is its reason.
    """
    kind = table.primary_kind
    listing_format = _LISTING_FORMATS[kind]
    stored_columns = ["clip_id", *(name for name in listing_format.columns if name != "split")]
    splits = SPLITS if table.schemas[kind].is_partitioned else [None]
    parts = [
        _append_constants(table.read_columns(kind, stored_columns, split), state=listing_format.state, split=split)
        for split in splits
    ]
    rejects = table.read_columns("rejects", ["clip_id", "reason", "label", "split", "source", "start"])
    parts.append(rejects.rename_columns({"reason": "state", "start": listing_format.time_column}))
    parts.append(_append_constants(table.read_columns("excluded", ["clip_id"]), state="excluded"))
    clips = pa.concat_tables(parts, promote_options="default").select(["clip_id", "state", *listing_format.columns])
    return clips.sort_by([("source", "ascending"), (listing_format.time_column, "ascending")])


def explode_labels(labels: pa.ChunkedArray, task_type: TaskType) -> pa.Table:
    """Return a `word` and its `row` index for each word of `labels`. A class label counts as one word."""
    if task_type is TaskType.CLASSIFICATION:
        return pa.table({"word": labels, "row": np.arange(len(labels))})
    words = pc.split_pattern(labels.combine_chunks(), " ")
    return pa.table({"word": pc.list_flatten(words), "row": pc.list_parent_indices(words)})


def group_by_shard(dataset: Dataset, cubes: pa.Table, row_indices: np.ndarray) -> Iterator[ShardSelection]:
    """Yield the `row_indices` of `cubes`, which comes from `list_clips`, grouped by shard and in stored order."""
    if not len(row_indices):
        return
    shards = dataset.list_shards("cubes")
    shard_indices = cubes["shard"].to_numpy()
    positions = cubes["position"].to_numpy()
    sorted_rows = row_indices[np.lexsort((positions[row_indices], shard_indices[row_indices]))]
    boundaries = np.flatnonzero(np.diff(shard_indices[sorted_rows])) + 1
    for group in np.split(sorted_rows, boundaries):
        yield ShardSelection(shards[shard_indices[group[0]]], positions[group].tolist(), group)


def append_columns(table: pa.Table, **columns: np.ndarray | pa.Array) -> pa.Table:
    for name, values in columns.items():
        table = table.append_column(name, [values])
    return table


def _append_constants(table: pa.Table, **constants: str | None) -> pa.Table:
    columns = {name: pa.repeat(pa.scalar(value, pa.string()), len(table)) for name, value in constants.items()}
    return append_columns(table, **columns)


def _filter_by_words(tables: list[pa.Table], selection: str, task_type: TaskType) -> list[pa.Table]:
    """Return the rows of each of `tables` whose label contains a word of `selection`."""
    word_tables = [explode_labels(table["label"], task_type) for table in tables]
    available = {word for words in word_tables for word in pc.unique(words["word"]).drop_null().to_pylist()}
    is_selected = pc.field("word").isin(select_words(selection, available))
    return [
        table.take(pc.unique(words.filter(is_selected)["row"]))
        for table, words in zip(tables, word_tables, strict=True)
    ]
