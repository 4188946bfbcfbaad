"""Joins each cube to the confidence of its forced alignment, from the tables that the dataset was extracted from."""

import numpy as np
import pyarrow as pa

from lipreading.datasets.alignments import AlignmentTable
from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from lipreading.quality.query import append_columns
from lipreading.quality.timeline import Timeline

_VIDEO_STRIDE_SECONDS = 1e6


def add_alignment_confidence(cubes: pa.Table, dataset: Dataset, table_path: str | None) -> tuple[pa.Table, list[str]]:
    """Return `cubes` with a `confidence` column, and a warning for each alignment table that cannot be read.

    The confidence is NaN for a cube that is in no table. `table_path` overrides the paths that `dataset` has recorded.
    """
    confidence = np.full(len(cubes), np.nan)
    warnings = []
    paths = [table_path] if table_path else _list_recorded_tables(dataset)
    for path in paths:
        try:
            table = AlignmentTable.open(path)
            table_confidence = table.read_with_retry(lambda snapshot: _compute_min_confidence(cubes, snapshot))
        except LipreadingError, OSError:
            if table_path:
                raise
            warnings.append(f"{path} cannot be read, so alignments are not checked. Specify it with --words-table.")
        else:
            confidence = np.where(np.isnan(confidence), table_confidence, confidence)
    return append_columns(cubes, confidence=confidence), warnings


def _list_recorded_tables(dataset: Dataset) -> list[str]:
    """Return the paths of the alignment tables in the commit metadata of `dataset`, the latest first."""
    commits = reversed(dataset.log.commit_metadata)
    return list(dict.fromkeys(metadata["words_table"] for metadata in commits if "words_table" in metadata))


def _compute_min_confidence(cubes: pa.Table, table: AlignmentTable) -> np.ndarray:
    """Return for each of `cubes` the minimum confidence of the words whose midpoints are within its start and end."""
    min_confidence = np.full(len(cubes), np.nan)
    if not len(cubes):
        return min_confidence
    timeline = Timeline(cubes["source"], _VIDEO_STRIDE_SECONDS)
    clips = timeline.project_intervals(cubes["source"], cubes["start"], cubes["end"])
    start_order = np.argsort(clips.starts)
    for shard in table.list_shards("words"):
        rows = table.reader.read_table(shard.data, ["source", "start", "end", "confidence"])
        words = timeline.project_intervals(rows["source"], rows["start"], rows["end"])
        midpoints = (words.starts + words.ends) / 2
        preceding = start_order[np.searchsorted(clips.starts, midpoints, "right", sorter=start_order) - 1]
        is_inside = (clips.starts[preceding] <= midpoints) & (midpoints <= clips.ends[preceding])
        word_confidence = rows["confidence"].to_numpy()[words.row_indices]
        np.fmin.at(min_confidence, clips.row_indices[preceding[is_inside]], word_confidence[is_inside])
    return min_confidence
