"""A local path or URL, whose operations go to the backend of its scheme."""

import os
import posixpath
import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import fsspec

from lipreading.errors import InvalidArgumentError, redact_urls
from lipreading.storage.base import DirectoryEntry, StorageBackend
from lipreading.storage.registry import get_backend

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Location:
    """A file or directory. It is pickled as two strings, so each machine connects with its local credentials."""

    root: str
    relative: str = ""

    @classmethod
    def parse(cls, text: PathLike) -> Location:
        text = os.fspath(text)
        match = re.match(r"(\w{2,}):/(?!/)", text)  # pathlib collapses the two slashes of a URL.
        if match and match[1].lower() in fsspec.available_protocols():
            raise InvalidArgumentError(
                f"{redact_urls(text)} lacks a slash after {match[0]}. Pass a URL as a string, not as a Path."
            )
        return cls(text if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> Location:
        return Location(name) if "://" in name else Location(self.root, posixpath.join(self.relative, name))

    def __str__(self) -> str:
        return redact_urls(posixpath.join(self.root, self.relative) if self.relative else self.root)

    __repr__ = __str__

    @property
    def backend(self) -> StorageBackend:
        return get_backend(self.root)

    @property
    def is_local(self) -> bool:
        return self.backend.is_local

    @property
    def path(self) -> str:
        """The path within the backend's filesystem."""
        root_path = self.backend.root_path
        if not self.relative:
            return root_path
        path = posixpath.join(root_path, self.relative)
        if ".." in self.relative.split("/") and not self.is_local and "://" not in root_path:
            return posixpath.normpath(path)  # Object stores do not resolve "..".
        return path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def parent(self) -> Location:
        if self.relative:
            return Location(self.root, posixpath.dirname(self.relative))
        if "://" not in self.root:
            return Location(posixpath.dirname(self.root))
        inner_url, chain_separator, outer_url = self.root.partition("::")
        protocol, separator, path = inner_url.rpartition("://")
        return Location(protocol + separator + posixpath.dirname(path) + chain_separator + outer_url)

    def exists(self) -> bool:
        return self.backend.get_file_type(self.path) is not None

    def is_directory(self) -> bool:
        return self.backend.is_directory(self.path)

    def is_file(self) -> bool:
        """Return whether this is a file or a pipe, such as a shell's `<(...)`."""
        return self.exists() and not self.is_directory()

    def get_size(self) -> int:
        return self.backend.get_size(self.path)

    def get_fingerprint(self) -> str | None:
        """Return the size with the mtime or ETag, "" if the backend reports neither, or None if this is no file."""
        return self.backend.get_fingerprint(self.path)

    def list_entries(self, skipped_suffixes: tuple[str, ...] = ()) -> list[DirectoryEntry]:
        """Return this directory's entries sorted by name, following symlinks, or [] if it does not exist.

        Files with one of `skipped_suffixes` may lack a fingerprint, which saves a request for each.
        """
        try:
            return sorted(self.backend.list_entries(self.path, skipped_suffixes))
        except FileNotFoundError:
            return []

    def list_names_after(self, start_name: str) -> list[str]:
        """Return the names in this directory that sort after `start_name`. S3 does not list the earlier ones."""
        try:
            return self.backend.list_names_after(self.path, start_name)
        except FileNotFoundError:
            return []

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        return self.backend.open(self.path, read_ahead)

    def read_bytes(self) -> bytes:
        return self.backend.read_bytes(self.path)

    def read_range(self, start: int, stop: int) -> bytes:
        return self.backend.read_range(self.path, start, stop)

    def download_to_temp(self) -> AbstractContextManager[Path]:
        """Provide this file on the local disk, for libraries that accept only a path. A local file is not copied."""
        return self.backend.download_to_temp(self.path)

    def create(self) -> IO[bytes]:
        return self.backend.create(self.path)

    def write_atomically(self) -> AbstractContextManager[Path]:
        """Provide a local temporary path that replaces this file on exit. A crash leaves the previous file."""
        return self.backend.write_atomically(self.path)

    def write_bytes(self, content: bytes) -> None:
        with self.write_atomically() as temp_path:
            temp_path.write_bytes(content)

    def put_if_absent(self, content: bytes) -> None:
        """Create this file with `content` atomically. Raise FileExistsError if another writer created it first."""
        self.backend.put_if_absent(self.path, content)

    def move_files(self, targets: Mapping[str, str]) -> None:
        """Move each key of `targets` to its value, both relative to this directory. Skip missing files."""
        self.backend.move_files({(self / source).path: (self / target).path for source, target in targets.items()})

    def remove_files(self, relative_paths: Iterable[str]) -> None:
        self.backend.remove_files([(self / path).path for path in relative_paths])

    def remove(self) -> None:
        self.backend.remove_file(self.path)

    def remove_tree(self) -> None:
        entries = self.list_entries()
        self.remove_files(entry.name for entry in entries if not entry.is_directory)
        for entry in entries:
            if entry.is_directory:
                (self / entry.name).remove_tree()
        self.remove_if_empty()

    def remove_if_empty(self) -> None:
        self.backend.remove_empty_directory(self.path)
