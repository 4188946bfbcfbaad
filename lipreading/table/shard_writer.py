"""Writes rows to new shards under `_staging/`, where they are invisible to readers until they are committed."""

import io
import math
import uuid
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from lipreading.storage.base import sync_file
from lipreading.storage.location import Location
from lipreading.table.shard import INDEX_DIRECTORY, Row, Shard, ShardSchema, StoredFile, get_staged_path
from lipreading.utils.concurrency import map_in_threads

MAX_SHARD_BYTES = 2**27
MAX_SHARD_ROWS = 50_000
ROW_GROUP_BYTES = 2**21  # Row groups of 2 to 4 MB read fastest, and the data loader shuffles whole groups.
_MAX_ROWS_PER_GROUP = 4096


@dataclass(frozen=True)
class StagingArea:
    """Where job `job_id` writes shards for the table at `location`. It is small enough to serialize with every task."""

    location: Location
    schemas: Mapping[str, ShardSchema]
    job_id: int


class ShardWriter:
    """Routes rows to one open shard for each kind and split. Each open shard buffers up to two row groups."""

    def __init__(self, staging: StagingArea) -> None:
        self._staging = staging
        self._builders: dict[tuple[str, str | None], _ShardBuilder] = {}
        self._closed_shards: list[Shard] = []

    def add_row(self, kind: str, row: Row) -> None:
        """Append `row` to a shard of `kind`, and compute the blob checksums that it lacks."""
        split = row["split"] if self._staging.schemas[kind].is_partitioned else None
        if (kind, split) not in self._builders:
            self._builders[kind, split] = _ShardBuilder(self._staging, kind, split)
        builder = self._builders[kind, split]
        builder.add_row(row)
        if builder.is_full:
            del self._builders[kind, split]
            self._closed_shards.append(builder.close())

    def finish(self) -> list[Shard]:
        """Close the open shards, and return all that were written."""
        return self._closed_shards + map_in_threads(_ShardBuilder.close, self._builders.values())


class _ShardBuilder:
    def __init__(self, staging: StagingArea, kind: str, split: str | None) -> None:
        self._staging = staging
        self._kind = kind
        self._split = split
        self._schema = staging.schemas[kind]
        self._filename = f"{uuid.uuid4().hex}.parquet"
        directory = self._schema.directory
        if self._schema.is_partitioned:
            directory += f"/split={split}"
        self._data_file = _ChecksummedParquetFile(
            staging, f"{directory}/{self._filename}", self._schema.arrow_schema, self._schema.index_schema.names
        )
        self._group_rows: list[Row] = []
        self._index_rows: list[Row] = []
        self._row_count = 0
        self._blob_bytes = 0
        self._rows_per_group = _MAX_ROWS_PER_GROUP

    @property
    def is_full(self) -> bool:
        return self._blob_bytes >= MAX_SHARD_BYTES or self._row_count >= MAX_SHARD_ROWS

    def add_row(self, row: Row) -> None:
        blob_columns = self._schema.blob_columns
        if blob_columns:
            for name, checksum_column in blob_columns:
                if row.get(checksum_column) is None:
                    row = {**row, checksum_column: zlib_ng.crc32(row[name])}
            self._index_rows.append(row | {column.name: None for column in blob_columns})
            row_bytes = sum(len(row[column.name]) for column in blob_columns)
            self._blob_bytes += row_bytes
            if self._row_count == 0:  # Readers locate a row by division, so all groups need the same row count.
                default_count = min(math.ceil(ROW_GROUP_BYTES / row_bytes), _MAX_ROWS_PER_GROUP)
                self._rows_per_group = self._schema.rows_per_group or default_count
        self._group_rows.append(row)
        self._row_count += 1
        if len(self._group_rows) == self._rows_per_group:
            self._data_file.write_group(self._group_rows)
            self._group_rows = []

    def close(self) -> Shard:
        data = self._data_file.finish(self._group_rows)
        index = None
        if self._schema.blob_columns:
            index_schema = self._schema.index_schema
            index_path = f"{INDEX_DIRECTORY}/{self._filename}"
            index_file = _ChecksummedParquetFile(self._staging, index_path, index_schema, index_schema.names)
            index = index_file.finish(self._index_rows)
        return Shard(
            kind=self._kind,
            split=self._split,
            row_count=self._row_count,
            rows_per_group=self._rows_per_group,
            data=data,
            index=index,
        )


class _ChecksummedParquetFile(io.RawIOBase):
    """A Parquet writer that computes the whole file's CRC-32. Parquet's checksums omit headers and the footer."""

    def __init__(self, staging: StagingArea, path: str, schema: pa.Schema, statistics_columns: list[str]) -> None:
        self._path = path
        self._schema = schema
        self._size = 0
        self._crc32 = 0
        self._file = (staging.location / get_staged_path(path, staging.job_id)).create()
        self._executor = ThreadPoolExecutor(1)  # It overlaps the upload with the caller's computation.
        self._pending_write: Future[None] | None = None
        # Compressing pixels would save a quarter of the space and halve the read throughput.
        self._writer = pq.ParquetWriter(
            self, schema, compression="none", use_dictionary=["label", "speaker"], write_statistics=statistics_columns
        )

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        self._size += len(data)
        self._crc32 = zlib_ng.crc32(data, self._crc32)
        return self._file.write(data)

    def write_group(self, rows: list[Row]) -> None:
        group = pa.Table.from_pylist(rows, self._schema)
        self._wait_for_write()
        self._pending_write = self._executor.submit(self._writer.write_table, group)

    def finish(self, remaining_rows: list[Row]) -> StoredFile:
        if remaining_rows:
            self.write_group(remaining_rows)
        self._wait_for_write()
        self._executor.shutdown()
        self._writer.close()
        sync_file(self._file)
        self._file.close()
        return StoredFile(self._path, self._size, self._crc32)

    def _wait_for_write(self) -> None:
        if self._pending_write:
            self._pending_write.result()
