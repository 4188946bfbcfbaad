"""The interface of a storage scheme, with a read-only implementation for any fsspec filesystem."""

import logging
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import fsspec

from lipreading.errors import InvalidArgumentError, redact_urls

_READ_BLOCK_BYTES = 2**22
_WRITE_BLOCK_BYTES = 2**24
_VERSION_KEYS = ("ETag", "etag", "mtime", "updated", "date_time")

logging.getLogger("fsspec.http").setLevel(logging.ERROR)  # Its retry warning includes the URL's credentials.


class DirectoryEntry(NamedTuple):
    name: str
    is_directory: bool
    fingerprint: str | None  # See `StorageBackend.get_fingerprint`.


class StorageBackend:
    """A connection to the filesystem of `root`. Methods take paths within that filesystem.

    Only fsspec's single-file calls are used, because the others expand `*`, `?` and `[` as glob patterns.
    A scheme that can hold tables sets `is_writable`, and implements `put_if_absent` and `move_files`.
    """

    is_local: ClassVar[bool] = False  # Paths are operating-system paths, and requests have no network latency.
    is_writable: ClassVar[bool] = False
    # A web server may answer a listing of a missing directory with any error, so callers check existence first.
    lists_missing_directories: ClassVar[bool] = False
    # Completes "The storage of LOCATION ..." if `put_if_absent` is not exclusive.
    exclusive_create_failure: ClassVar[str] = "cannot create a file exclusively"

    def __init__(self, root: str) -> None:
        self.filesystem, self.root_path = self._connect(root)
        self._redacted_root = redact_urls(root)

    @classmethod
    def describe_error(cls, error: BaseException) -> str | None:
        """Return a message with a hint if `error` is a response of this scheme's service, or else None."""
        return None

    @classmethod
    def clear_connections(cls) -> None:
        """Drop the connections that are cached outside of instances, so that new ones use current credentials."""

    def get_file_type(self, path: str) -> str | None:
        """Return fsspec's type of `path`, such as "file" or "directory", or None if it does not exist."""
        try:
            return str(self.filesystem.info(path)["type"])
        except FileNotFoundError, NotADirectoryError:
            return None

    def is_directory(self, path: str) -> bool:
        return self.get_file_type(path) == "directory"

    def get_size(self, path: str) -> int:
        with self._detect_server_errors(path):
            return int(self.filesystem.size(path) or 0)

    def get_fingerprint(self, path: str) -> str | None:
        """Return "SIZE:VERSION" for the file at `path`, "" if it has no ETag or mtime, or None if it is no file."""
        with suppress(FileNotFoundError), self._detect_server_errors(path):
            return _format_fingerprint(self.filesystem.info(path))
        return None

    def list_entries(self, path: str, skipped_suffixes: tuple[str, ...] = ()) -> list[DirectoryEntry]:
        """Return the entries of the directory `path`. Files with `skipped_suffixes` may lack a fingerprint."""
        return [
            DirectoryEntry(
                name=posixpath.basename(info["name"].rstrip("/")),
                is_directory=info["type"] == "directory",
                fingerprint=_format_fingerprint(info),
            )
            for info in self.filesystem.ls(path, detail=True)
            if info["name"].strip("/") != path.strip("/")
        ]

    def list_names_after(self, path: str, start_name: str) -> list[str]:
        """Return the names in the directory `path` that sort after `start_name`, in order."""
        return sorted(entry.name for entry in self.list_entries(path) if entry.name > start_name)

    def open(self, path: str, read_ahead: bool = True) -> IO[bytes]:
        options = {"block_size": _READ_BLOCK_BYTES} if read_ahead else {"cache_type": "none"}
        with self._detect_server_errors(path):
            file: IO[bytes] = self.filesystem.open(path, "rb", **options)
        return file

    def read_bytes(self, path: str) -> bytes:
        return bytes(self.filesystem.cat_file(path))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        with self.open(path, read_ahead=False) as file:
            file.seek(start)
            return file.read(stop - start)

    @contextmanager
    def download_to_temp(self, path: str) -> Iterator[Path]:
        with _create_temp_path(path) as temp_path:
            self.filesystem.get_file(path, str(temp_path))
            yield temp_path

    def create(self, path: str) -> IO[bytes]:
        file: IO[bytes] = self.filesystem.open(path, "wb", block_size=_WRITE_BLOCK_BYTES)
        return file

    @contextmanager
    def write_atomically(self, path: str) -> Iterator[Path]:
        with _create_temp_path(path) as temp_path:
            yield temp_path
            self.filesystem.put_file(str(temp_path), path)

    def put_if_absent(self, path: str, content: bytes) -> None:
        """Create `path` with `content` atomically. Raise FileExistsError if it exists."""
        raise NotImplementedError(f"{self._redacted_root} is read-only")

    def move_files(self, targets: Mapping[str, str]) -> None:
        """Move each key of `targets` to its value. Skip missing files, so that an interrupted move can be repeated."""
        raise NotImplementedError(f"{self._redacted_root} is read-only")

    def remove_file(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.rm_file(path)

    def remove_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.remove_file(path)

    def remove_empty_directory(self, path: str) -> None:
        """Remove `path` if it is empty. Object stores have no directories, so the default does nothing."""

    def _connect(self, root: str, **options: Any) -> tuple[fsspec.AbstractFileSystem, str]:
        try:
            filesystem, root_path = fsspec.core.url_to_fs(root, **options)
        except (ImportError, ValueError) as error:
            raise InvalidArgumentError(f"{redact_urls(root)} cannot be opened: {error}") from error
        return filesystem, root_path

    @contextmanager
    def _detect_server_errors(self, path: str) -> Iterator[None]:
        """Raise OSError for a server failure, which fsspec's HTTP filesystem reports as FileNotFoundError."""
        try:
            yield
        except FileNotFoundError as error:
            http_status = getattr(error.__cause__, "status", 0)
            if http_status in (401, 429) or http_status >= 500:
                raise OSError(f"the server of {redact_urls(path)} returned HTTP status {http_status}") from None
            raise


def get_fingerprint_size(fingerprint: str | None) -> int | None:
    """Return the size in bytes that `fingerprint` contains, or None if it is empty."""
    return int(fingerprint.partition(":")[0]) if fingerprint else None


def sync_file(file: IO[bytes]) -> None:
    """Flush a local `file` to disk, so that it survives a machine crash. Remote files are durable once closed."""
    if not isinstance(file, fsspec.spec.AbstractBufferedFile):
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _create_temp_path(path: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as temp_directory:
        yield Path(temp_directory, posixpath.basename(path.rstrip("/")))


def _format_fingerprint(info: dict[str, Any]) -> str | None:
    if info["type"] == "directory":
        return None
    # The ETag comes first, because S3 reports mtime in seconds for HEAD and in milliseconds for LIST.
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
    return f"{info['size']}:{version}" if version else ""
