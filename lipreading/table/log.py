"""The transaction log: numbered commits that add and remove shards, and so define a table's state.

Each commit file is created with put-if-absent, so only one of two concurrent jobs can write a given number.
No lock is held, so a crash leaves none to clean up.
"""

import gzip
import json
import re
import uuid
import zlib
from dataclasses import dataclass, field
from typing import Any, Self

from lipreading.errors import ConcurrentWriteError, CorruptDataError
from lipreading.storage.location import Location
from lipreading.table.shard import Shard
from lipreading.utils.concurrency import map_in_threads

LOG_DIRECTORY = "_log"
_CHECKPOINT_FILENAME = "summary.json.gz"  # An optional cache of all earlier commits. gzip's CRC verifies it.
_COMMITS_PER_CHECKPOINT = 20
_RESERVED_KEYS = ("run", "added", "removed", "token")
_PARSE_ERRORS = (FileNotFoundError, ValueError, KeyError, TypeError)


@dataclass(frozen=True)
class Commit:
    job_id: int  # The number of the job's first commit, which also names its staging directory.
    metadata: dict[str, Any]  # The job's source and options, which later jobs read.
    added: list[Shard] = field(default_factory=list)
    removed: list[Shard] = field(default_factory=list)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            job_id=fields["run"],
            metadata={key: value for key, value in fields.items() if key not in _RESERVED_KEYS},
            added=[Shard.from_json(shard) for shard in fields["added"]],
            removed=[Shard.from_json(shard) for shard in fields["removed"]],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            **self.metadata,
            "run": self.job_id,
            "added": [shard.to_json() for shard in self.added],
            "removed": [shard.to_json() for shard in self.removed],
        }


def create_concurrent_write_error(job_name: str = "job", display_name: str = "table") -> ConcurrentWriteError:
    return ConcurrentWriteError(
        f"Another {job_name} is writing to this {display_name}, so this one has stopped. Committed data is intact."
    )


class TransactionLog:
    """The state of the table at `location` after applying its commits in order."""

    def __init__(self, location: Location) -> None:
        self._directory = location / LOG_DIRECTORY
        self._checkpoint_commit_count = 0
        self.commit_count = 0
        self.last_commit: Commit | None = None
        self.active_shards: dict[str, Shard] = {}  # Keyed by path, in commit order.
        self.removed_names: set[str] = set()
        self.commit_metadata: list[dict[str, Any]] = []  # Deduplicated, with the latest last.

    @classmethod
    def read(cls, location: Location) -> Self:
        log = cls(location)
        try:
            log._restore_checkpoint()
        except (*_PARSE_ERRORS, gzip.BadGzipFile, EOFError, zlib.error):
            log = cls(location)
        for commit in map_in_threads(log._read_commit, range(log.commit_count, log._count_stored_commits())):
            log._apply_commit(commit)
        return log

    def read_table_id(self) -> bytes:
        """Return the first commit, whose random token distinguishes this table from an earlier one at its location."""
        return self._get_commit_file(0).read_bytes()

    def has_newer_commits(self) -> bool:
        """Return whether another job has committed since this log was read."""
        return self._count_stored_commits() > self.commit_count

    def append(self, commit: Commit) -> None:
        """Write `commit` under the next number. Raise ConcurrentWriteError if another job has taken that number."""
        # A request is retried if its response is lost. The token distinguishes that case from a concurrent commit.
        file = self._get_commit_file(self.commit_count)
        content = json.dumps({**commit.to_json(), "token": uuid.uuid4().hex}).encode()
        try:
            file.put_if_absent(content)
        except FileExistsError:
            if file.read_bytes() != content:
                raise create_concurrent_write_error() from None
        self._apply_commit(commit)

    def write_checkpoint_if_due(self) -> None:
        if self.last_commit is None or self.commit_count - self._checkpoint_commit_count < _COMMITS_PER_CHECKPOINT:
            return
        checkpoint = {
            "count": self.commit_count,
            "last": self.last_commit.to_json(),
            "live": [shard.to_json() for shard in self.active_shards.values()],
            "removed": list(self.removed_names),
            "notes": self.commit_metadata,
        }
        (self._directory / _CHECKPOINT_FILENAME).write_bytes(gzip.compress(json.dumps(checkpoint).encode(), 1))
        self._checkpoint_commit_count = self.commit_count

    def _restore_checkpoint(self) -> None:
        checkpoint = json.loads(gzip.decompress((self._directory / _CHECKPOINT_FILENAME).read_bytes()))
        self.commit_count = checkpoint["count"]
        self.last_commit = Commit.from_json(checkpoint["last"])
        self.active_shards = {shard.path: shard for shard in map(Shard.from_json, checkpoint["live"])}
        self.removed_names = set(checkpoint["removed"])
        self.commit_metadata = checkpoint["notes"]
        self._checkpoint_commit_count = self.commit_count

    def _apply_commit(self, commit: Commit) -> None:
        for shard in commit.removed:
            del self.active_shards[shard.path]
            self.removed_names.add(shard.name)
        self.active_shards.update((shard.path, shard) for shard in commit.added)
        self.commit_metadata = [metadata for metadata in self.commit_metadata if metadata != commit.metadata]
        self.commit_metadata.append(commit.metadata)
        self.commit_count += 1
        self.last_commit = commit

    def _count_stored_commits(self) -> int:
        names = self._directory.list_names_after(f"{self.commit_count:08d}")
        numbers = [int(name.removesuffix(".json")) for name in names if re.fullmatch(r"\d+\.json", name)]
        return max(numbers) + 1 if numbers else self.commit_count

    def _get_commit_file(self, number: int) -> Location:
        return self._directory / f"{number:08d}.json"

    def _read_commit(self, number: int) -> Commit:
        file = self._get_commit_file(number)
        try:
            return Commit.from_json(json.loads(file.read_bytes()))
        except _PARSE_ERRORS as error:
            raise CorruptDataError(
                f"{file} is missing or corrupt. Restore it from a backup, or rerun the job with a new output directory."
            ) from error
