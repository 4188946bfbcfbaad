"""Finds the shards whose files do not match the transaction log."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from lipreading.engine.backends.base import ExecutionBackend
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.table.shard import Shard
from lipreading.table.snapshot import Table


@dataclass(frozen=True)
class CorruptionReport:
    # The data file is corrupt, so the clips are reprocessed.
    corrupt_data_shards: list[Shard] = field(default_factory=list)
    # Only the index is corrupt, so a rewrite repairs it.
    corrupt_index_shards: list[Shard] = field(default_factory=list)

    @property
    def has_corruption(self) -> bool:
        return bool(self.corrupt_data_shards or self.corrupt_index_shards)


class _ShardStatus(Enum):
    VALID = auto()
    CORRUPT_INDEX = auto()
    CORRUPT_DATA = auto()


def find_corrupt_shards(
    backend: ExecutionBackend, table: Table, table_probe: SharedStorageProbe, *, verify_all: bool
) -> CorruptionReport:
    """Verify the checksums of the shards that have a missing or resized file, or with `verify_all` of every shard."""
    shards = table.list_shards()
    if shards and not verify_all:
        sizes = table.list_file_sizes()
        shards = [shard for shard in shards if any(sizes.get(file.path) != file.size for file in shard.files)]
    reader = table.reader

    def check_shard(shard: Shard) -> _ShardStatus:
        table_probe.verify()
        if not reader.find_corruption(shard):
            return _ShardStatus.VALID
        if reader.find_corruption(replace(shard, index=None)):
            return _ShardStatus.CORRUPT_DATA
        return _ShardStatus.CORRUPT_INDEX

    statuses = list(zip(shards, backend.map(check_shard, shards), strict=True))
    return CorruptionReport(
        corrupt_data_shards=[shard for shard, status in statuses if status is _ShardStatus.CORRUPT_DATA],
        corrupt_index_shards=[shard for shard, status in statuses if status is _ShardStatus.CORRUPT_INDEX],
    )
