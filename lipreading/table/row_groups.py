"""Reads and verifies the blobs of one row group. Each footer is fetched once, and each read costs one request."""

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from lipreading.table.shard import CorruptShardError, Shard
from lipreading.table.shard_reader import RangeFile, ShardReader

_FOOTER_PREFETCH_BYTES = 2**18  # About twice the footer of a full shard.
_TRAILER_BYTES = 8  # A Parquet file ends with the footer's length and a magic number, of four bytes each.


class _OpenShard(NamedTuple):
    local_file: pa.NativeFile | None
    metadata: pq.FileMetaData
    column_indices: dict[str, int]


class RowGroupReader:
    """Reads row groups through `shard_reader` from any thread, and keeps up to `max_open_shards` open."""

    def __init__(self, shard_reader: ShardReader, max_open_shards: int = 8) -> None:
        self.shard_reader = shard_reader
        self._max_open_shards = max_open_shards
        # A footer is a thousandth of its shard, and ten times larger once parsed, so only its bytes are always cached.
        self.read_footer = cache(self._fetch_footer)
        self._get_open_shard = lru_cache(max_open_shards)(self._open_shard)

    def __reduce__(self) -> tuple[type[RowGroupReader], tuple[ShardReader, int]]:
        return RowGroupReader, (self.shard_reader, self._max_open_shards)  # Open files cannot be pickled.

    def close(self) -> None:
        """Release the open files, which the cache's reference cycle would otherwise keep until garbage collection."""
        self._get_open_shard.cache_clear()

    def read_blobs(
        self, shard: Shard, group_index: int, column_name: str, checksums: Sequence[int], sizes: Sequence[int]
    ) -> pa.BinaryArray:
        """Return `column_name` of a row group, or raise CorruptShardError if it differs from `checksums` or `sizes`.

        The checksums come from the index file, as the labels do, so they also prove that the two belong together.
        """
        local_file, metadata, column_indices = self._get_open_shard(shard)
        if column_name not in column_indices:
            raise CorruptShardError(shard.path, f"has no column {column_name!r}")
        source = RangeFile(self.shard_reader, shard.data) if local_file is None else local_file
        parquet_reader = pq.ParquetReader()
        parquet_reader.open(source, metadata=metadata)
        column = parquet_reader.read_row_group(group_index, [column_indices[column_name]], use_threads=False).column(0)
        if column.num_chunks != 1 or not _matches_checksums(column.chunk(0), checksums, sizes):
            raise CorruptShardError(shard.path, f"has a corrupt {column_name} in row group {group_index}")
        return column.chunk(0)

    def _open_shard(self, shard: Shard) -> _OpenShard:
        metadata = pq.read_metadata(pa.BufferReader(self.read_footer(shard)))
        # Parquet numbers leaf columns, whose paths are their names only at the top level.
        column_indices = {metadata.schema.column(index).path: index for index in range(metadata.num_columns)}
        local_file = self.shard_reader.open_local(shard.data) if self.shard_reader.location.is_local else None
        return _OpenShard(local_file, metadata, column_indices)

    def _fetch_footer(self, shard: Shard) -> bytes:
        file_size = shard.data.size
        tail = self.shard_reader.read_range(shard.data, max(file_size - _FOOTER_PREFETCH_BYTES, 0), file_size)
        footer_size = min(int.from_bytes(tail[-_TRAILER_BYTES:-4], "little") + _TRAILER_BYTES, file_size)
        if footer_size <= len(tail):
            return tail[-footer_size:]
        return self.shard_reader.read_range(shard.data, file_size - footer_size, file_size)


def _matches_checksums(blobs: pa.Array, checksums: Sequence[int], sizes: Sequence[int]) -> bool:
    if blobs.type != pa.binary() or len(blobs) != len(checksums):
        return False
    _, offsets, data = blobs.buffers()
    expected_offsets = [0, *itertools.accumulate(sizes)]
    if np.frombuffer(offsets, np.int32, len(expected_offsets)).tolist() != expected_offsets:
        return False
    # One pass over the whole buffer releases the GIL once, rather than once for each blob.
    expected_checksum = 0
    for checksum, size in zip(checksums, sizes, strict=True):
        expected_checksum = zlib_ng.crc32_combine(expected_checksum, checksum, size)
    return bool(zlib_ng.crc32(data[: expected_offsets[-1]]) == expected_checksum)
