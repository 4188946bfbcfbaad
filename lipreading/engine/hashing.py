"""Reads the files that the content hash of a video covers."""

import hashlib
from collections.abc import Callable
from typing import IO

from lipreading.corpus.clip import normalize_source_name
from lipreading.corpus.scan import MAX_SIDECAR_BYTES
from lipreading.datasets.content_hash import DIGEST_LENGTH, format_sidecar_suffix
from lipreading.engine.planning.plan import VideoWorkUnit
from lipreading.storage.location import Location

_HASH_BLOCK_BYTES = 2**22


def compute_file_digest(file: IO[bytes], raise_if_cancelled: Callable[[], None] = lambda: None) -> str:
    """Return the digest of `file`. `raise_if_cancelled` is called for each block, so that Ctrl-C does not block."""
    digest = hashlib.sha256()
    while block := file.read(_HASH_BLOCK_BYTES):
        raise_if_cancelled()
        digest.update(block)
    return digest.hexdigest()[:DIGEST_LENGTH]


def read_sidecars(video: Location, unit: VideoWorkUnit) -> dict[str, bytes]:
    """Return the sidecar files of `unit` by name. An oversized file is truncated to one byte more than the limit."""
    sidecars = {}
    for name in unit.sidecar_names:
        with (video.parent / name).open() as file:
            sidecars[name] = file.read(MAX_SIDECAR_BYTES + 1)
    return sidecars


def format_hash_suffix(unit: VideoWorkUnit, sidecars: dict[str, bytes]) -> str:
    """Return the text that follows the video's digest in the content hash of `unit`."""
    normalized_sidecars = {normalize_source_name(name): content for name, content in sidecars.items()}
    return format_sidecar_suffix(normalized_sidecars) + unit.config_fingerprint
