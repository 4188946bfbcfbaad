"""Finds the video of a stored clip."""

from collections.abc import Iterable

from lipreading.media.image_files import stat_source
from lipreading.storage.location import Location


def find_video(roots: Iterable[str | Location], path: str, *, include_image_sequences: bool = False) -> Location | None:
    """Return `root / path` for the first of `roots` in which it is a file, or None if there is no such root.

    If `include_image_sequences` is set, a directory of numbered images also matches.
    """
    for root in roots:
        video = (Location.parse(root) if isinstance(root, str) else root) / path
        fingerprint = stat_source(video)[0] if include_image_sequences else video.get_fingerprint()
        if fingerprint is not None:
            return video
    return None
