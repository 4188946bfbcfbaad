"""The driver's writes to a table: crash recovery, fencing of earlier jobs, and commits."""

import errno
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lipreading.errors import InfrastructureError, InvalidArgumentError, InvalidInputError
from lipreading.storage.location import Location
from lipreading.table.log import LOG_DIRECTORY, Commit, create_concurrent_write_error
from lipreading.table.shard import STAGING_DIRECTORY, Shard
from lipreading.table.shard_writer import StagingArea
from lipreading.table.snapshot import Table

QUARANTINE_DIRECTORY = "_damaged"
_UNSUPPORTED_ERRNOS = (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV)  # s3fs maps status 501 to ENOSYS.


class TableWriter:
    """Commits one job's shards to `table`, and advances its log. Every commit stores `commit_metadata`."""

    def __init__(self, table: Table, commit_metadata: dict[str, Any]) -> None:
        self.table = table
        self.staging = StagingArea(table.location, table.schemas, job_id=table.log.commit_count)
        self._commit_metadata = commit_metadata
        self._location = table.location
        self._staging_directory = table.location / STAGING_DIRECTORY / str(self.staging.job_id)

    @contextmanager
    def create_sentinel_file(self) -> Iterator[Location]:
        """Yield a new file, by which executors verify that they share the table. Creating it tests put-if-absent."""
        sentinel_file = self._staging_directory / f"marker-{uuid.uuid4().hex}"
        try:
            self._require_exclusive_create(sentinel_file)
            yield sentinel_file
        finally:
            with suppress(Exception):  # The next job removes it, and a failure here would mask the original error.
                sentinel_file.remove()

    def recover(self) -> list[str]:
        """Complete the last commit if it was interrupted. Quarantine orphan copies of shards, and return the paths."""
        orphans = self.table.find_orphan_files()
        if orphans.unknown:
            display_name = self.table.display_name
            raise InvalidInputError(
                f"{self._location / orphans.unknown[0]} is not in the {display_name}'s log, so clips could be "
                f"stored twice.\nMove it out of the {display_name}, or restore {LOG_DIRECTORY}/."
            )
        self._quarantine_files(orphans.copies)
        self._apply_last_commit()
        return orphans.copies

    def is_superseded(self) -> bool:
        """Return whether another job has committed since this job's last commit."""
        with suppress(Exception):  # This is called after a failure, which may be a storage outage.
            return self.table.log.has_newer_commits()
        return False

    def list_stale_staging_directories(self) -> list[Location]:
        """Return the staging directories of earlier jobs, which can no longer commit."""
        staging_root = self._staging_directory.parent
        names = [entry.name for entry in staging_root.list_entries()]
        return [staging_root / name for name in names if name.isdecimal() and int(name) < self.staging.job_id]

    def acquire_ownership(self) -> None:
        """Write the metadata file and an empty commit, so that the next commit of any earlier job fails."""
        file = self.table.get_metadata_file(self._location)
        metadata = self.table.metadata
        with suppress(FileExistsError):
            file.put_if_absent(json.dumps(metadata, indent=2).encode())
        if json.loads(file.read_bytes()) != metadata:
            raise create_concurrent_write_error()
        self.raise_format_version(self.table.format_version)
        self.commit([], [])
        for directory in self.list_stale_staging_directories():
            directory.remove_tree()

    def raise_format_version(self, version: int) -> None:
        """Store `version` if it is newer. This must precede the commit that older releases would misread."""
        metadata = self.table.metadata
        if metadata["format_version"] < version:
            metadata["format_version"] = version
            self.table.get_metadata_file(self._location).write_bytes(json.dumps(metadata, indent=2).encode())

    def commit(self, added: list[Shard], removed: list[Shard]) -> None:
        """Atomically replace `removed` with the staged shards `added`. After a failure, only a new job may commit."""
        self._require_staged(added)
        self.table.log.append(Commit(self.staging.job_id, self._commit_metadata, added, removed))
        self._apply_last_commit()

    def quarantine_shards(self, shards: list[Shard]) -> None:
        """Remove corrupt `shards` from the table, but keep their files, since their videos may no longer exist."""
        self._quarantine_files([shard.path for shard in shards])
        self.commit([], shards)

    def finish(self) -> None:
        self._staging_directory.remove_tree()

    def remove_empty_directories(self) -> None:
        """Remove the directories that a job created if it failed before its first commit."""
        for directory in (self._staging_directory, self._staging_directory.parent, self._location):
            directory.remove_if_empty()

    def _require_exclusive_create(self, file: Location) -> None:
        try:
            for _ in range(2):
                file.put_if_absent(b"")
        except FileExistsError:
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
        raise InvalidArgumentError(
            f"The storage of {self._location} {file.backend.exclusive_create_failure}, so two jobs could overwrite "
            f"each other's commits.\nWrite the {self.table.display_name} to another location, then copy it."
        )

    def _require_staged(self, shards: list[Shard]) -> None:
        """Raise an error if a file of `shards` is missing, since the commit would remove rows without replacement."""
        if not shards:
            return
        staged_names = set(self._staging_directory.list_names_after(""))
        for shard in shards:
            for file in shard.files:
                staged_file = self._location / file.get_staged_path(self.staging.job_id)
                if staged_file.name not in staged_names and not staged_file.exists():
                    raise InfrastructureError(
                        f"{staged_file} was deleted before its commit. Rerun the command, and exclude "
                        f"{STAGING_DIRECTORY}/ from cleanup jobs."
                    )

    def _apply_last_commit(self) -> None:
        """Make the directories match the log. This is idempotent, and never exposes a row twice."""
        commit = self.table.log.last_commit
        if commit:
            self._location.remove_files(file.path for shard in commit.removed for file in shard.files)
            added_files = [file for shard in commit.added for file in shard.files]
            self._location.move_files({file.get_staged_path(commit.job_id): file.path for file in added_files})
        self.table.log.write_checkpoint_if_due()

    def _quarantine_files(self, paths: list[str]) -> None:
        self._location.move_files({path: f"{QUARANTINE_DIRECTORY}/{path.replace('/', '-')}" for path in paths})
