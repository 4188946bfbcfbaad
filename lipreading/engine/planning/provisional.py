"""Records in the log which videos a job extracts provisionally, so that a resumed job can withdraw their rows."""

from typing import Any

from lipreading.table.snapshot import Table
from lipreading.table.transaction import TableWriter

_METADATA_KEY = "provisional_sources"


def read_provisional_sources(table: Table, root: str) -> frozenset[str]:
    """Return the videos that an interrupted job on `root` left provisional in `table`."""
    stored_root = table.get_commit_metadata(root).get("source")  # It differs from `root` if the corpus has moved.
    for metadata in reversed(table.log.commit_metadata):
        if _METADATA_KEY in metadata and metadata["source"] == stored_root:
            return frozenset(metadata[_METADATA_KEY])
    return frozenset()


def commit_provisional_sources(table: Table, commit_metadata: dict[str, Any], sources: frozenset[str]) -> None:
    """Append an empty commit that lists `sources`. The job's other commits omit the list, which can be long."""
    TableWriter(table, {**commit_metadata, _METADATA_KEY: sorted(sources)}).commit([], [])
