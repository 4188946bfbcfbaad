"""Lists, validates and fingerprints an image sequence: a directory of numbered images that serves as a video.

This module must not import OpenCV, because the job planner uses it.
"""

import hashlib
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from lipreading.errors import Rejected, RejectReason
from lipreading.storage.base import DirectoryEntry, get_fingerprint_size
from lipreading.storage.location import Location
from lipreading.utils.concurrency import read_ahead

MAX_IMAGE_COUNT = 100_000
MAX_IMAGE_BYTES = 2**28
_IMAGE_NAME_PATTERN = re.compile(r"(?!\.)(.*\d.*)\.(?:bmp|jpe?g|pgm|png|ppm|tiff?|webp)", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"\d+")


def select_numbered_images(entries: Iterable[DirectoryEntry]) -> list[DirectoryEntry]:
    """Return the numbered images among `entries`, in numeric order.

    Depth maps are excluded, and so is an image whose name pattern is unique, such as a cover.
    """
    images_by_template = defaultdict[str, list[DirectoryEntry]](list)
    for entry in entries:
        if not entry.is_directory and _IMAGE_NAME_PATTERN.fullmatch(entry.name):
            images_by_template[_get_name_template(entry.name)].append(entry)
    selected = []
    for template, images in images_by_template.items():
        if len(images) > 1 and "depth" not in template:
            selected += images
    return sorted(selected, key=lambda image: _parse_numbers(image.name))


def validate_image_sequence(images: list[DirectoryEntry]) -> None:
    """Raise `Rejected` unless `images` are one sequence within the size limits.

    Interleaving or concatenating the images of two cameras would produce an incorrect cube.
    """
    if len(images) > MAX_IMAGE_COUNT:
        raise Rejected(
            RejectReason.UNREADABLE, f"the directory has {len(images):,} images; the limit is {MAX_IMAGE_COUNT:,}"
        )
    for previous, image in itertools.pairwise(images):
        if not _is_valid_successor(image.name, previous.name, images[0].name):
            raise Rejected(
                RejectReason.UNREADABLE,
                f"{previous.name} and {image.name} belong to two image sequences; move each into its own directory",
            )
    for image in images:
        if _get_size(image) > MAX_IMAGE_BYTES:
            raise Rejected(
                RejectReason.UNREADABLE, f"{image.name} exceeds the limit of {MAX_IMAGE_BYTES >> 20} MB per image"
            )


def list_images(directory: Location) -> list[DirectoryEntry]:
    """Return the numbered images in `directory`, or an empty list if it is not an image sequence."""
    if directory.is_local:
        # Locally, a PermissionError affects one clip. On remote storage it means invalid credentials, and propagates.
        with suppress(PermissionError):
            return select_numbered_images(directory.list_entries() if directory.is_directory() else [])
        return []
    # An HTTP server may respond with any error to a listing of a missing directory.
    can_list = directory.backend.lists_missing_directories or directory.is_directory()
    return select_numbered_images(directory.list_entries() if can_list else [])


def compute_sequence_fingerprint(images: list[DirectoryEntry]) -> str:
    """Return a fingerprint of `images` in the format of `Location.get_fingerprint`, or "" if any image lacks one.

    It changes when an image is added, removed, renamed or replaced.
    """
    if not all(image.fingerprint for image in images):
        return ""
    # The digest is stored in tables, so this must stay the repr of a list of plain tuples.
    listing = repr([(image.name, image.fingerprint) for image in images])
    digest = hashlib.sha256(listing.encode()).hexdigest()[:16]
    return f"{sum(map(_get_size, images))}:{digest}"


def stat_source(location: Location) -> tuple[str | None, bool]:
    """Return the fingerprint of the video at `location` (None if missing), and whether it is an image sequence."""
    fingerprint = location.get_fingerprint()
    if fingerprint is None:
        images = list_images(location)
        if images:
            return compute_sequence_fingerprint(images), True
    return fingerprint, False


def compute_sequence_hash(directory: Location, images: list[DirectoryEntry]) -> str:
    """Return a hash of the names and contents of `images` in `directory`."""

    def hash_image(image: DirectoryEntry) -> bytes:
        is_oversized = _get_size(image) > MAX_IMAGE_BYTES  # It will be rejected, so it is not read.
        content = b"" if is_oversized else (directory / image.name).read_bytes()
        return ascii(image.name).encode() + hashlib.sha256(content).digest()

    image_hashes = read_ahead(hash_image, images, get_size=_get_size)
    return hashlib.sha256(b"".join(image_hashes)).hexdigest()[:32]


def _is_valid_successor(name: str, previous_name: str, first_name: str) -> bool:
    """Return whether `name` can follow `previous_name` in the sequence that starts with `first_name`."""
    numbers = _parse_numbers(name)
    previous_numbers = _parse_numbers(previous_name)
    # The counter restarts from cam1_030 to cam2_001, but not from 001_640x480 to 002_640x480.
    counter = numbers[-1]
    is_restart = counter == _parse_numbers(first_name)[-1] and counter < previous_numbers[-1] and counter <= 1
    has_same_template = _get_name_template(name) == _get_name_template(previous_name)
    return has_same_template and numbers != previous_numbers and not is_restart


def _get_size(image: DirectoryEntry) -> int:
    return get_fingerprint_size(image.fingerprint) or 0


def _get_name_template(name: str) -> str:
    """Return the lowercase stem of `name`, with each number replaced by "#"."""
    return _NUMBER_PATTERN.sub("#", name.rpartition(".")[0].lower())


def _parse_numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, _NUMBER_PATTERN.findall(name)))
