"""Reads shard files, and verifies them against the sizes and checksums in the transaction log."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from lipreading.storage.location import Location
from lipreading.table.shard import CorruptShardError, Shard, StoredFile

_MAX_BUFFERED_BYTES = 2**24
_CHECKSUM_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class ShardReader:
    """Reads the table at `location`. It is small enough to serialize with every task."""

    location: Location
    last_job_id: int | None = None  # The files of that job's last commit may still be in its staging directory.

    def is_pinned(self, file: StoredFile) -> bool:
        """Return whether `file` stays readable after a commit deletes it. See `pinning.pin_shards`."""
        return False

    def open(self, file: StoredFile, read_ahead: bool = True) -> IO[bytes]:
        return self._access_file(file, lambda location: location.open(read_ahead))

    def open_local(self, file: StoredFile) -> pa.NativeFile:
        """Open `file` of a local table. Threads can share the result, and read it without the GIL."""
        return self._access_file(file, lambda location: pa.OSFile(os.fsencode(location.path)))

    def read_bytes(self, file: StoredFile) -> bytes:
        return self._access_file(file, Location.read_bytes)

    def read_range(self, file: StoredFile, start: int, stop: int) -> bytes:
        return self._access_file(file, lambda location: location.read_range(start, stop))

    def open_verified(self, file: StoredFile) -> pa.NativeFile | IO[bytes]:
        """Open `file` after verifying its checksum. A large file is read twice rather than held in memory."""
        if file.size > _MAX_BUFFERED_BYTES:
            self._verify_file(file)
            return self.open(file)
        content = self.read_bytes(file)
        _require_match(file, len(content), zlib_ng.crc32(content))
        return pa.BufferReader(content)

    def read_table(self, file: StoredFile, columns: list[str] | None = None) -> pa.Table:
        with self.open_verified(file) as stream:
            return pq.ParquetFile(stream).read(columns, use_threads=False)

    def find_corruption(self, shard: Shard) -> CorruptShardError | None:
        """Read every byte of `shard`, and return the error for its first corrupt file, or None."""
        try:
            for file in shard.files:
                self._verify_file(file)
        except CorruptShardError as error:
            return error
        return None

    def _verify_file(self, file: StoredFile) -> None:
        size = 0
        crc32 = 0
        with self.open(file) as stream:
            while block := stream.read(_CHECKSUM_BLOCK_BYTES):
                size += len(block)
                crc32 = zlib_ng.crc32(block, crc32)
        _require_match(file, size, crc32)

    def _access_file[T](self, file: StoredFile, operation: Callable[[Location], T]) -> T:
        """Return the result of `operation` on the final or staged location of `file`."""
        paths = [file.path]
        if self.last_job_id is not None:  # The final path is tried again, since a commit may move the file meanwhile.
            paths += [file.get_staged_path(self.last_job_id), file.path]
        for path in paths:
            try:
                return operation(self.location / path)
            except FileNotFoundError:
                continue
        raise CorruptShardError(file.path, "is missing")


class RangeFile(io.RawIOBase):
    """A seekable view of `file` that calls `shard_reader.read_range` once for each read."""

    def __init__(self, shard_reader: ShardReader, file: StoredFile) -> None:
        self._shard_reader = shard_reader
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size}
        self._position = origins[whence] + offset
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._file.size if size < 0 else self._position + size
        content = self._shard_reader.read_range(self._file, self._position, stop)
        self._position += len(content)
        return content


def _require_match(file: StoredFile, size: int, crc32: int) -> None:
    if size != file.size:
        raise CorruptShardError(file.path, f"has {size:,} bytes, expected {file.size:,}")
    if crc32 != file.crc32:
        raise CorruptShardError(file.path, f"has CRC-32 {crc32:08x}, expected {file.crc32:08x}")
