"""A read-only snapshot of a table, as of the time at which it was opened."""

import json
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from lipreading.errors import CorruptDataError, InvalidArgumentError, NotFoundError
from lipreading.migrations import require_supported_version
from lipreading.storage.arguments import require_writable
from lipreading.storage.base import get_fingerprint_size
from lipreading.storage.location import Location, PathLike
from lipreading.table.log import LOG_DIRECTORY, TransactionLog
from lipreading.table.shard import INDEX_DIRECTORY, STAGING_DIRECTORY, CorruptShardError, Shard, ShardSchema
from lipreading.table.shard_reader import ShardReader
from lipreading.utils.concurrency import map_in_threads

_VERIFY_THREAD_COUNT = 4
_SHARD_NAME = re.compile("[0-9a-f]{32}")


class OrphanFiles(NamedTuple):
    """Parquet files that are not in the transaction log, but that plain Parquet readers would read."""

    copies: list[str]  # Copies of active or removed shards.
    unknown: list[str]  # Files that no job wrote.


class Table:
    """The base class of stored tables. A subclass defines a format."""

    display_name: ClassVar[str]
    metadata_filename: ClassVar[str]
    argument_name: ClassVar[str]  # The table's argument on the command line.
    command: ClassVar[str]  # The command that writes the table.
    job_name: ClassVar[str]  # The name of one execution of `command`, for messages.
    primary_kind: ClassVar[str]  # The key of `schemas` for the job's output rows.
    is_job_source: ClassVar[bool] = False  # If set, other jobs locate the videos through the commit metadata.
    # The newest version. An older table must be valid unchanged, and the first write to it raises its version.
    # An instance that uses no feature of the newest version may lower this, so that older releases can read it.
    format_version: int
    schemas: Mapping[str, ShardSchema]

    def __init__(self, location: Location, metadata: dict[str, Any]) -> None:
        """Create a table with an empty log and write nothing. Use `open` for a stored table."""
        self.location = location
        self.log = TransactionLog(location)
        self.pinned_reader: ShardReader | None = None  # Set by `pinning.pin_shards`.
        self.metadata = {"format_version": self.format_version, **metadata}

    @classmethod
    def open(cls, path: Location | PathLike) -> Self:
        """Return the table at `path`, or raise NotFoundError."""
        location = path if isinstance(path, Location) else Location.parse(path)
        table = cls.find(location)
        if table:
            return table
        hint = f"`lipreading {cls.command}` creates one."
        cls._require_no_other_table(location, hint)
        raise NotFoundError(f"{location} is not a {cls.display_name}: it has no {cls.metadata_filename}. {hint}")

    @classmethod
    def find(cls, location: Location) -> Self | None:
        """Return the table at `location`, or None if it has no metadata file."""
        file = cls.get_metadata_file(location)
        try:
            metadata = json.loads(file.read_bytes())
            require_supported_version(location, metadata["format_version"], cls.format_version)
            table = cls(location, metadata)
        except FileNotFoundError, NotADirectoryError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptDataError(f"{file} is corrupt. Restore it from a backup.") from error
        table.log = TransactionLog.read(location)
        return table

    @classmethod
    def find_for_write(cls, location: Location) -> Self | None:
        """Return the table at `location`, or None if a new one can be created there. Raise an error otherwise."""
        require_writable(location, cls.argument_name)
        table = cls.find(location)
        if table:
            return table
        if location.is_file():
            raise InvalidArgumentError(
                f"{location} is a file. {cls.argument_name} must be a new or empty directory, "
                f"or an existing {cls.display_name}."
            )
        unexpected_names = [
            entry.name
            for entry in location.list_entries()
            if entry.name not in (STAGING_DIRECTORY, "lost+found") and not entry.name.startswith(".")
        ]
        if not unexpected_names:
            return None
        table = cls.find(location)  # A concurrent job may have created it since the first lookup.
        if table:
            return table
        hint = "Specify a new or empty directory."
        cls._require_no_other_table(location, hint)
        raise InvalidArgumentError(
            f"{location} is not a {cls.display_name}, and contains {unexpected_names[0]}. {hint}"
        )

    @classmethod
    def get_metadata_file(cls, location: Location) -> Location:
        return location / cls.metadata_filename

    @classmethod
    def _require_no_other_table(cls, location: Location, hint: str) -> None:
        if not (location / LOG_DIRECTORY).exists():
            return
        for entry in location.list_entries():
            match = re.fullmatch(r"_([a-z_]+)\.json", entry.name)
            if match:
                actual_type = match[1].replace("_", " ")
                raise InvalidArgumentError(f"{location} is a {actual_type}, and not a {cls.display_name}. {hint}")

    @property
    def reader(self) -> ShardReader:
        last_commit = self.log.last_commit
        return self.pinned_reader or ShardReader(self.location, last_commit.job_id if last_commit else None)

    @property
    def source_roots(self) -> list[str]:
        """The directories from which jobs read this table's videos, with the latest first."""
        return list(dict.fromkeys(metadata["source"] for metadata in reversed(self.log.commit_metadata)))

    def get_commit_metadata(self, source: str) -> dict[str, Any]:
        """Return the metadata of the last job on `source`, or else of any last job, since a corpus may have moved."""
        matching = [metadata for metadata in self.log.commit_metadata if metadata.get("source") == source]
        return (matching or self.log.commit_metadata or [{}])[-1]

    def list_shards(self, kind: str | None = None, split: str | None = None) -> list[Shard]:
        """Return the active shards of `kind` and `split` in commit order. None matches every value."""
        return [
            shard
            for shard in self.log.active_shards.values()
            if kind in (None, shard.kind) and split in (None, shard.split)
        ]

    def read_columns(self, kind: str, names: list[str], split: str | None = None) -> pa.Table:
        """Return the non-blob columns `names` of the `kind` rows in `split`, in shard order."""
        shards = self.list_shards(kind, split)
        if not shards:
            arrow_schema = self.schemas[kind].arrow_schema
            return pa.Table.from_batches([], pa.schema([arrow_schema.field(name) for name in names]))
        reader = self.reader
        return pa.concat_tables(
            map_in_threads(lambda shard: reader.read_table(shard.index or shard.data, names), shards)
        )

    def read_with_retry[T](self, read: Callable[[Self], T]) -> T:
        """Return `read(snapshot)`. Retry on the latest snapshot if a concurrent commit removed a shard."""
        snapshot = self
        while True:
            try:
                return read(snapshot)
            except CorruptShardError as error:
                snapshot = self.open(self.location)
                if error.path in snapshot.get_active_paths():
                    raise

    def find_corrupt_shards(self, shards: list[Shard]) -> list[CorruptShardError]:
        """Read every byte of `shards`, and return an error for each that is corrupt."""
        with ThreadPoolExecutor(_VERIFY_THREAD_COUNT) as pool:
            return [error for error in pool.map(self.reader.find_corruption, shards) if error]

    def verify(self) -> tuple[list[CorruptShardError], OrphanFiles]:
        """Return the table's corrupt shards and orphan files, ignoring the changes of concurrent commits."""
        errors = self.find_corrupt_shards(self.list_shards())
        orphans = self.find_orphan_files()
        if not errors and not any(orphans):
            return errors, orphans
        latest = self.open(self.location)
        active_paths = latest.get_active_paths()
        latest_orphans = {path for paths in latest.find_orphan_files() for path in paths}
        return [error for error in errors if error.path in active_paths], OrphanFiles(
            copies=[path for path in orphans.copies if path in latest_orphans],
            unknown=[path for path in orphans.unknown if path in latest_orphans],
        )

    def find_orphan_files(self) -> OrphanFiles:
        stored_paths = self.list_file_sizes().keys()
        orphans = stored_paths - self.get_active_paths()
        commit = self.log.last_commit
        if orphans and commit:
            # A commit deletes files before it moves any. Until then, the removed shards duplicate no rows.
            has_moved_files = any(file.path in stored_paths for shard in commit.added for file in shard.files)
            if not has_moved_files and (self.location / STAGING_DIRECTORY / str(commit.job_id)).list_entries():
                orphans -= {file.path for shard in commit.removed for file in shard.files}
        shard_names = self.log.removed_names | {shard.name for shard in self.list_shards()}
        copies = {path for path in orphans if shard_names.intersection(_SHARD_NAME.findall(posixpath.basename(path)))}
        return OrphanFiles(copies=sorted(copies), unknown=sorted(orphans - copies))

    def list_file_sizes(self) -> dict[str, int | None]:
        """Return the size of every Parquet file under the shard directories, including orphan files, by path."""
        directories = [INDEX_DIRECTORY, *(schema.directory for schema in self.schemas.values())]
        listings = map_in_threads(lambda directory: list(self._iter_file_sizes(directory)), directories)
        return {path: size for listing in listings for path, size in listing}

    def _iter_file_sizes(self, directory: str) -> Iterator[tuple[str, int | None]]:
        for entry in (self.location / directory).list_entries():
            if entry.name.startswith((".", "_")):  # Parquet readers ignore these names.
                continue
            if entry.is_directory:
                yield from self._iter_file_sizes(f"{directory}/{entry.name}")
            elif entry.fingerprint and ".parquet" in entry.name:
                yield f"{directory}/{entry.name}", get_fingerprint_size(entry.fingerprint)

    def get_active_paths(self) -> set[str]:
        return {file.path for shard in self.list_shards() for file in shard.files}
