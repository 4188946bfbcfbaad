"""The schemas of a table's shards, and the record that the transaction log keeps for each shard."""

import math
import posixpath
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import pyarrow as pa

from lipreading.errors import CorruptDataError

STAGING_DIRECTORY = "_staging"
INDEX_DIRECTORY = "_index"

Row = dict[str, Any]


class BlobColumn(NamedTuple):
    """A large binary column, and the column that holds the CRC-32 of each of its values."""

    name: str
    checksum_column: str


@dataclass(frozen=True)
class ShardSchema:
    """The directory and columns of one kind of shard."""

    directory: str
    arrow_schema: pa.Schema
    is_partitioned: bool = False  # If set, a row's `split` is its shard's directory rather than a column.
    blob_columns: tuple[BlobColumn, ...] = ()  # If there are any, each shard has an index file without them.
    rows_per_group: int | None = None  # For blobs of variable size. By default, their size determines it.

    @property
    def index_schema(self) -> pa.Schema:
        blob_names = {column.name for column in self.blob_columns}
        return pa.schema([field for field in self.arrow_schema if field.name not in blob_names])


@dataclass(frozen=True)
class StoredFile:
    path: str  # Relative to the table.
    size: int
    crc32: int

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(path=fields["path"], size=fields["size"], crc32=fields["crc32"])

    def to_json(self) -> dict[str, Any]:
        return {"path": self.path, "size": self.size, "crc32": self.crc32}

    def get_staged_path(self, job_id: int) -> str:
        return get_staged_path(self.path, job_id)


@dataclass(frozen=True)
class Shard:
    kind: str  # A key of `Table.schemas`.
    split: str | None
    row_count: int
    rows_per_group: int  # The last row group may have fewer.
    data: StoredFile
    index: StoredFile | None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            kind=fields["kind"],
            split=fields["split"],
            row_count=fields["rows"],
            rows_per_group=fields["group_rows"],
            data=StoredFile.from_json(fields["data"]),
            index=StoredFile.from_json(fields["index"]) if fields["index"] else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "split": self.split,
            "rows": self.row_count,
            "group_rows": self.rows_per_group,
            "data": self.data.to_json(),
            "index": self.index.to_json() if self.index else None,
        }

    @property
    def path(self) -> str:
        return self.data.path

    @property
    def name(self) -> str:
        """The random file stem that the data file and the index file share."""
        return posixpath.basename(self.path).removesuffix(".parquet")

    @property
    def files(self) -> list[StoredFile]:
        return [self.data, self.index] if self.index else [self.data]

    @property
    def group_count(self) -> int:
        return math.ceil(self.row_count / self.rows_per_group)


class CorruptShardError(CorruptDataError):
    """The file at `path` is missing, or differs from its record in the transaction log."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path} {self.problem}.\nTo rebuild its clips, rerun the command that wrote it with --repair."


def get_staged_path(path: str, job_id: int) -> str:
    """Return where job `job_id` writes the file that a commit moves to `path`."""
    return posixpath.join(STAGING_DIRECTORY, str(job_id), path.replace("/", "-"))
