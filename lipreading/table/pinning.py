"""Keeps the files of a local snapshot open, so that they stay readable after a later commit deletes them."""

import errno
import resource
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from typing import IO, cast

import pyarrow as pa

from lipreading.table.shard import CorruptShardError, StoredFile
from lipreading.table.shard_reader import RangeFile, ShardReader
from lipreading.table.snapshot import Table

_RESERVED_DESCRIPTOR_COUNT = 512  # For all other files and sockets of the process.


@dataclass(frozen=True)
class _PinnedShardReader(ShardReader):
    """Reads the files in `open_files` through their descriptors, and any other file through its path."""

    open_files: Mapping[StoredFile, pa.NativeFile] = field(default_factory=dict)

    def is_pinned(self, file: StoredFile) -> bool:
        return file in self.open_files

    def open(self, file: StoredFile, read_ahead: bool = True) -> IO[bytes]:
        return cast(IO[bytes], RangeFile(self, file)) if self.is_pinned(file) else super().open(file, read_ahead)

    def open_local(self, file: StoredFile) -> pa.NativeFile:
        return self.open_files[file] if self.is_pinned(file) else super().open_local(file)

    def read_bytes(self, file: StoredFile) -> bytes:
        if not self.is_pinned(file):
            return super().read_bytes(file)
        return self.read_range(file, 0, self.open_files[file].size())

    def read_range(self, file: StoredFile, start: int, stop: int) -> bytes:
        if not self.is_pinned(file):
            return super().read_range(file, start, stop)
        try:
            return bytes(self.open_files[file].read_at(stop - start, start))
        except OSError as error:
            if error.errno == errno.ESTALE:  # NFS does not keep an open file that another client has deleted.
                raise CorruptShardError(file.path, "is missing") from error
            raise


@contextmanager
def pin_shards(table: Table) -> Iterator[None]:
    """Make `table` read its primary shards through open descriptors until the block ends.

    Nothing is pinned if `table` is not local, or if it has more files than the process may open.
    """
    files = [file for shard in table.list_shards(table.primary_kind) for file in shard.files]
    with ExitStack() as stack:
        if table.location.is_local and _reserve_descriptors(len(files)):
            reader = table.reader
            open_files = {}
            for file in files:
                with suppress(CorruptShardError, OSError):  # The error recurs if the file is ever read.
                    open_files[file] = stack.enter_context(reader.open_local(file))
            table.pinned_reader = _PinnedShardReader(reader.location, reader.last_job_id, open_files)
        try:
            yield
        finally:
            table.pinned_reader = None


def _reserve_descriptors(descriptor_count: int) -> bool:
    """Raise the soft limit on open files if `descriptor_count` needs it, and return whether the limit suffices."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_limit = descriptor_count + _RESERVED_DESCRIPTOR_COUNT
    if soft_limit == resource.RLIM_INFINITY or required_limit <= soft_limit:
        return True
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (required_limit, hard_limit))
    except ValueError, OSError:
        return False
    return True
