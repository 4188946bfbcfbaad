"""Saves the phrases and crops of a profile as one zip file, and reads them from such a file or another profile."""

import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from lipreading.enrollment.crops import get_max_file_bytes, parse_crops
from lipreading.errors import InvalidInputError
from lipreading.inference.phrases.manifest import PROFILE_FILENAME, Example, Manifest, get_crops_path
from lipreading.storage.location import Location

_MAX_MANIFEST_BYTES = 2**24


class SavedProfile(NamedTuple):
    """The part of a profile that does not depend on its encoder."""

    manifest: Manifest
    read_crops: Callable[[Example], np.ndarray]

    @classmethod
    def from_directory(cls, directory: Location) -> SavedProfile:
        manifest = Manifest.read(directory)

        def read_crops(example: Example) -> np.ndarray:
            file = directory / get_crops_path(example.sha256)
            return parse_crops(file.read_bytes(), example, manifest.cube, file)

        return cls(manifest, read_crops)


def write_archive(directory: Location, file: IO[bytes]) -> None:
    """Write the profile in `directory` to `file`, without its deleted items and the paths of its sources."""
    manifest = Manifest.read(directory)
    manifest.phrases = [
        replace(phrase, examples=[replace(example, origins=[]) for example in phrase.examples])
        for phrase in manifest.list_phrases()
    ]
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(PROFILE_FILENAME, manifest.serialize())
        for path in sorted({get_crops_path(example.sha256) for _, example in manifest.iter_examples()}):
            archive.writestr(path, (directory / path).read_bytes())


@contextmanager
def open_archive(file: IO[bytes], name: object = "The file") -> Generator[SavedProfile]:
    """Yield the content of the archive `file`, which `name` identifies in errors. Nothing is extracted to disk."""

    @contextmanager
    def convert_errors() -> Generator[None]:
        try:
            yield
        except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidInputError(f"{name} is not a saved profile, or is corrupt: {error}.") from error

    def read_member(path: str, max_bytes: int) -> bytes:
        with convert_errors(), archive.open(path) as member:
            return member.read(max_bytes)

    def read_crops(example: Example) -> np.ndarray:
        path = get_crops_path(example.sha256)
        return parse_crops(read_member(path, get_max_file_bytes(manifest.cube)), example, manifest.cube, path)

    with convert_errors():
        archive = zipfile.ZipFile(file)
    with archive:
        manifest = Manifest.parse(read_member(PROFILE_FILENAME, _MAX_MANIFEST_BYTES), "the saved profile")
        yield SavedProfile(manifest, read_crops)
