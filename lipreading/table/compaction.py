"""Rewrites shards. Replacing, relabeling, pruning and compaction all stage the rows that remain."""

from collections import defaultdict
from collections.abc import Container, Iterable

import pyarrow.parquet as pq

from lipreading.table.shard import Row, Shard
from lipreading.table.shard_reader import ShardReader
from lipreading.table.shard_writer import MAX_SHARD_BYTES, MAX_SHARD_ROWS, ShardWriter, StagingArea
from lipreading.utils.concurrency import read_ahead

RowEdits = dict[str, Row | None]  # Maps a clip_id to the columns to update, or to None to delete its row.

MAX_SMALL_SHARDS = 8  # For each kind and split.
_MAX_SHARDS_PER_MERGE = 64
# A shard below its fill ratio is small. The ratio for earlier jobs is lower, since a trainer may be reading those.
_MIN_NEW_FILL_RATIO = 0.5
_MIN_OLD_FILL_RATIO = 0.25


def rewrite_shards(staging: StagingArea, shards: list[Shard], edits: RowEdits) -> list[Shard]:
    """Write the rows of `shards` to `staging` with `edits` applied, and return the new shards."""
    writer = ShardWriter(staging)
    reader = ShardReader(staging.location)
    # Verification keeps corrupt data from being copied into a shard with a valid checksum.
    streams = read_ahead(lambda shard: reader.open_verified(shard.data), shards, lambda shard: shard.data.size)
    for shard, stream in zip(shards, streams, strict=True):
        with stream:
            file = pq.ParquetFile(stream)
            for group_index in range(file.num_row_groups):
                for row in file.read_row_group(group_index, use_threads=False).to_pylist():
                    changes = edits.get(row.get("clip_id", ""), {})
                    if changes is not None:
                        writer.add_row(shard.kind, {"split": shard.split, **row, **changes})
    return writer.finish()


def plan_incremental_compaction(new: Iterable[Shard]) -> list[list[Shard]]:
    """Return the groups of a running job's `new` shards that already fill one merged shard each."""
    small_shards = (shard for shard in new if _get_fill_ratio(shard) < _MIN_NEW_FILL_RATIO)
    return [group for partition in _group_by_partition(small_shards) for group in _pack_shards(partition)[:-1]]


def plan_final_compaction(shards: list[Shard], new: Container[Shard] = ()) -> list[list[Shard]]:
    """Return the groups of small `shards` to merge when a job ends: its `new` ones, and older ones if too many."""
    small_shards = (
        shard
        for shard in shards
        if _get_fill_ratio(shard) < (_MIN_NEW_FILL_RATIO if shard in new else _MIN_OLD_FILL_RATIO)
    )
    groups = []
    for partition in _group_by_partition(small_shards):
        new_shards = [shard for shard in partition if shard in new]
        remaining_count = len(partition) - len(new_shards) + min(len(new_shards), 1)
        groups += _pack_shards(partition if remaining_count > MAX_SMALL_SHARDS else new_shards)
    return [group for group in groups if len(group) > 1]


def _group_by_partition(shards: Iterable[Shard]) -> list[list[Shard]]:
    partitions = defaultdict(list)
    for shard in shards:
        partitions[shard.kind, shard.split].append(shard)
    return list(partitions.values())


def _pack_shards(shards: list[Shard]) -> list[list[Shard]]:
    """Return groups of `shards` that each fit one shard. Taking the smallest first limits write amplification."""
    groups: list[list[Shard]] = [[]]
    capacity = 1.0
    for shard in sorted(shards, key=_get_fill_ratio):
        if _get_fill_ratio(shard) > capacity or len(groups[-1]) == _MAX_SHARDS_PER_MERGE:
            groups.append([])
            capacity = 1.0
        groups[-1].append(shard)
        capacity -= _get_fill_ratio(shard)
    return groups


def _get_fill_ratio(shard: Shard) -> float:
    return max(shard.data.size / MAX_SHARD_BYTES, shard.row_count / MAX_SHARD_ROWS)
