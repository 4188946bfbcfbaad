"""The storage backend for local and mounted filesystems."""

import errno
import os
import stat
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from lipreading.storage.base import DirectoryEntry, StorageBackend, sync_file
from lipreading.utils.concurrency import map_in_threads

_NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_TEMP_PREFIX = ".draft-"  # Parquet readers ignore names that begin with a dot.


class LocalStorage(StorageBackend):
    is_local = True
    is_writable = True
    exclusive_create_failure = "does not support hard links"

    def is_directory(self, path: str) -> bool:
        return os.path.isdir(path)

    def get_fingerprint(self, path: str) -> str | None:
        try:
            status = os.stat(path)
        except OSError as error:
            if error.errno in _NOT_FOUND_ERRNOS:
                return None
            raise
        if not stat.S_ISREG(status.st_mode):  # Opening a pipe or a device could block indefinitely.
            return None
        return f"{status.st_size}:{status.st_mtime_ns}"

    def list_entries(self, path: str, skipped_suffixes: tuple[str, ...] = ()) -> list[DirectoryEntry]:
        real_path = os.path.realpath(path) + "/"
        entries = []
        with os.scandir(path) as items:
            for item in items:
                if not item.is_dir():
                    fingerprint = None if item.name.endswith(skipped_suffixes) else self.get_fingerprint(item.path)
                    entries.append(DirectoryEntry(item.name, False, fingerprint))
                elif not real_path.startswith(os.path.realpath(item.path) + "/"):  # A link to an ancestor is a cycle.
                    entries.append(DirectoryEntry(item.name, True, None))
        return entries

    def open(self, path: str, read_ahead: bool = True) -> IO[bytes]:
        return open(path, "rb")

    def read_bytes(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    @contextmanager
    def download_to_temp(self, path: str) -> Iterator[Path]:
        yield Path(path)

    def create(self, path: str) -> IO[bytes]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "wb")

    @contextmanager
    def write_atomically(self, path: str) -> Iterator[Path]:
        target = Path(path)
        temp_path = target.with_name(_TEMP_PREFIX + target.name)
        temp_path.parent.mkdir(parents=True, exist_ok=True)
        yield temp_path
        with temp_path.open("rb") as file:
            os.fsync(file.fileno())
        temp_path.replace(target)

    def put_if_absent(self, path: str, content: bytes) -> None:
        # BeeGFS and AFS support hard links only within one directory.
        temp_path = os.path.join(os.path.dirname(path), _TEMP_PREFIX + uuid.uuid4().hex)
        try:
            with self.create(temp_path) as file:
                file.write(content)
                sync_file(file)
            os.link(temp_path, path)
        finally:
            self.remove_file(temp_path)

    def move_files(self, targets: Mapping[str, str]) -> None:
        map_in_threads(lambda source: _move_file(source, targets[source]), targets)

    def remove_files(self, paths: Iterable[str]) -> None:
        map_in_threads(self.remove_file, paths)

    def remove_empty_directory(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(path)

    def _connect(self, root: str, **options: Any) -> tuple[fsspec.AbstractFileSystem, str]:
        if "://" in root:
            return super()._connect(root)
        return LocalFileSystem(), root


@contextmanager
def link_into_temp_directory(files: Mapping[str, Path]) -> Iterator[str]:
    """Yield a temporary directory with a symlink to each value of `files`, named by its key."""
    with tempfile.TemporaryDirectory() as temp_directory:
        for name, path in files.items():
            Path(temp_directory, name).symlink_to(path)
        yield temp_directory


def _move_file(source: str, target: str) -> None:
    with suppress(FileNotFoundError):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
