"""Joins the corpus listing with the stored rows by video, on the workers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from lipreading.engine.backends.base import ExecutionBackend, PartitionedCollection
from lipreading.engine.planning.corrections import apply_corrections, resolve_corrections
from lipreading.engine.planning.corruption import CorruptionReport
from lipreading.engine.planning.exclusions import EXCLUSIONS_KIND, apply_exclusions
from lipreading.engine.planning.listing import ROWS_PER_PARTITION, ListingEntry
from lipreading.engine.planning.records import ChangeSet, DiffPolicy, ListedVideo, StoredRow, VideoState, get_time_span
from lipreading.engine.stage import Stage
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.errors import InvalidInputError
from lipreading.table.shard import CorruptShardError, Shard
from lipreading.table.snapshot import Table
from lipreading.utils.concurrency import read_ahead
from lipreading.utils.tabular import column_to_list


class CorruptShardRow(NamedTuple):
    """A row of a shard whose data file is corrupt."""

    row: StoredRow


class CachedHash(NamedTuple):
    """The content hash that an earlier job computed for a video with this fingerprint."""

    fingerprint: str
    content_hash: str


type VideoRecord = ListingEntry | StoredRow | CorruptShardRow | CachedHash
type RecordGroup = tuple[str, Iterable[VideoRecord]]  # The source name of a video, and all its records.


@dataclass(frozen=True)
class JoinedVideos:
    """The records of every video in the corpus or the table. They can be scanned repeatedly after one listing."""

    backend: ExecutionBackend
    groups: PartitionedCollection[RecordGroup]
    stage: Stage
    policy: DiffPolicy

    def aggregate_partitions[T](self, aggregate: Callable[[Iterable[VideoState]], T]) -> list[T]:
        """Return the result of `aggregate` for the videos of each partition. It runs on the workers."""
        arguments = self.backend.broadcast((aggregate, self.stage, self.policy))

        def process_partition(groups: Iterable[RecordGroup]) -> Iterator[T]:
            function, stage, policy = arguments.get()
            unused_changes = ChangeSet()  # The diff records the exclusions and corrections.
            yield function(
                build_video_state(source, records, stage, policy, unused_changes) for source, records in groups
            )

        return self.groups.map_partitions(process_partition).collect()


def join_with_table(
    backend: ExecutionBackend,
    entries: PartitionedCollection[ListingEntry],
    *,
    table: Table,
    table_probe: SharedStorageProbe,
    corruption: CorruptionReport,
    stage: Stage,
) -> PartitionedCollection[RecordGroup]:
    """Return the listed `entries` and the rows of `table`, grouped by video."""
    valid_shards = _list_valid_shards(table, corruption)
    partition_count = entries.partition_count
    shards_by_partition = backend.broadcast(
        [
            (valid_shards[index::partition_count], corruption.corrupt_data_shards[index::partition_count])
            for index in range(partition_count)
        ]
    )
    reader = table.reader
    kind_with_row_times = stage.shard_kind if stage.writes_row_times else None

    # One Spark stage reads both sides of the join, because task start-up dominates the time of a small rerun.
    def read_records(index: int, partition: Iterable[ListingEntry]) -> Iterator[tuple[str, VideoRecord]]:
        table_probe.verify()
        for entry in partition:
            yield (entry.source if isinstance(entry, ListedVideo) else entry.path), entry
        shards, corrupt_data_shards = shards_by_partition.get()[index]
        files = [shard.index or shard.data for shard in shards]
        for shard, columns in zip(shards, read_ahead(reader.read_table, files, lambda file: file.size), strict=True):
            if shard.kind == "stamps":
                yield from _iter_cached_hashes(columns)
            else:
                yield from _iter_stored_rows(shard, columns, kind_with_row_times)
        for shard in corrupt_data_shards:
            if shard.index:
                with suppress(CorruptShardError):
                    for source, row in _iter_stored_rows(shard, reader.read_table(shard.index), kind_with_row_times):
                        yield source, CorruptShardRow(row)

    stored_row_count = sum(shard.row_count for shard in valid_shards)
    group_partition_count = max(partition_count, stored_row_count // ROWS_PER_PARTITION)
    return entries.map_partitions_with_index(read_records).group_by_key(group_partition_count)


def build_video_state(
    source: str, records: Iterable[VideoRecord], stage: Stage, policy: DiffPolicy, changes: ChangeSet
) -> VideoState:
    """Return the state of the video `source` from its `records`. `changes` receives its exclusions and corrections."""
    listing = None
    stored_rows = []
    corrupt_shard_rows = []
    hashes_by_fingerprint = {}
    for record in records:
        match record:
            case StoredRow():
                stored_rows.append(record)
            case ListedVideo() if listing is not None:
                raise InvalidInputError(f"Two files are named {source}, in different Unicode forms. Rename one.")
            case ListedVideo():
                listing = record
            case CorruptShardRow():
                corrupt_shard_rows.append(record.row)
            case CachedHash():
                hashes_by_fingerprint[record.fingerprint] = record.content_hash
    listing = listing or ListedVideo(source, None, [])

    unique_clips = list({get_time_span(clip): clip for clip in listing.clips}.values())
    config_fingerprint = stage.get_config_fingerprint(unique_clips) if unique_clips else ""
    revision = stage.get_revision(unique_clips) if unique_clips else ""
    fingerprint = listing.fingerprint + config_fingerprint + revision if listing.fingerprint else listing.fingerprint
    listing = ListedVideo(source, fingerprint, unique_clips, listing.sidecar_names)
    video = VideoState(listing, config_fingerprint, stored_rows, hashes_by_fingerprint, corrupt_shard_rows, revision)
    labels_by_id = resolve_corrections(video, policy, changes)
    if policy.excluded_ids:
        video = apply_exclusions(video, policy, changes)
    return apply_corrections(video, labels_by_id, stage, changes) if labels_by_id else video


def _list_valid_shards(table: Table, corruption: CorruptionReport) -> list[Shard]:
    """Return the readable shards of `table` that describe videos, without their corrupt index files."""
    corrupt_data_shards = set(corruption.corrupt_data_shards)
    corrupt_index_shards = set(corruption.corrupt_index_shards)
    return [
        replace(shard, index=None) if shard in corrupt_index_shards else shard
        for shard in table.list_shards()
        if shard not in corrupt_data_shards and shard.kind != EXCLUSIONS_KIND
    ]


def _iter_cached_hashes(columns: pa.Table) -> Iterator[tuple[str, CachedHash]]:
    for row in columns.to_pylist():
        yield row["source"], CachedHash(row["file_stamp"], row["content_hash"])


def _iter_stored_rows(
    shard: Shard, columns: pa.Table, kind_with_row_times: str | None
) -> Iterator[tuple[str, StoredRow]]:
    """Return the source name and the `StoredRow` of each row in `columns`, which were read from `shard`."""
    if shard.kind == kind_with_row_times:  # Rows are grouped by the time span of their clip, which has none.
        columns = columns.drop_columns(["start", "end"])

    def read_column(name: str, default: Any = None) -> list[Any]:
        return column_to_list(columns[name]) if name in columns.column_names else [default] * shard.row_count

    # The order is that of the fields of `StoredRow`. Keyword arguments for each row would be slower.
    row_values = zip(
        [shard.path] * shard.row_count,
        read_column("clip_id"),
        read_column("label"),
        read_column("split", default=shard.split),
        read_column("speaker"),
        read_column("start"),
        read_column("end"),
        read_column("file_stamp"),
        read_column("content_hash"),
        read_column("reason"),
        read_column("row_ids"),
        strict=True,
    )
    return zip(read_column("source"), map(StoredRow._make, row_values), strict=True)
