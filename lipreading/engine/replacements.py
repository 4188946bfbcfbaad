"""Determines, before a job writes, which stored rows it would replace, and whether they belong to another corpus."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from lipreading.datasets.content_hash import DIGEST_LENGTH
from lipreading.engine.backends.base import ExecutionBackend
from lipreading.engine.config import JobConfig
from lipreading.engine.hashing import compute_file_digest, format_hash_suffix, read_sidecars
from lipreading.engine.planning.plan import CorpusDiff, VideoWorkUnit
from lipreading.engine.planning.records import WorkItem
from lipreading.errors import InvalidInputError
from lipreading.media.image_files import compute_sequence_hash, list_images
from lipreading.storage.location import Location
from lipreading.table.snapshot import Table

_PARTITIONS_PER_SLOT = 4
_MAX_UNITS_PER_PARTITION = 1000
# A dry run on a copied corpus would otherwise read all of it. Another recording rarely has the same size.
_MAX_SAME_SIZE_VIDEOS_IN_DRY_RUN = 1000


class _Replacement(NamedTuple):
    """The effect of one work unit on the stored rows."""

    source: str
    content_hash: str | None
    superseded_ids: list[str]
    conflicting_root: str | None = None  # The other corpus directory, if the rows derive from a video in it.


@dataclass(frozen=True)
class _ReplacementFinder:
    """Hashes videos on the workers, and compares them with the rows that they would replace."""

    root: Location
    other_roots: list[str]
    is_new_root: bool

    def find_replacements(self, units: Iterable[VideoWorkUnit]) -> Iterator[_Replacement]:
        return map(self._find_replacement, units)

    def _find_replacement(self, unit: VideoWorkUnit) -> _Replacement:
        items = unit.load_items()
        clip = items[0].clip
        video = self.root / clip.path
        try:
            content_hash = unit.content_hash or (
                self._compute_digest(video, clip.is_image_sequence)
                + format_hash_suffix(unit, read_sidecars(video, unit))
            )
        except FileNotFoundError, PermissionError:  # Its task keeps the stored rows.
            return _Replacement(clip.source, None, [])
        superseded_ids = [row_id for item in items for row_id in item.list_superseded_ids(content_hash)]
        return _Replacement(clip.source, content_hash, superseded_ids, self._find_conflicting_root(items, content_hash))

    def _find_conflicting_root(self, items: list[WorkItem], content_hash: str) -> str | None:
        clip = items[0].clip
        stored_digests = {
            row.content_hash[:DIGEST_LENGTH]
            for item in items
            for row in item.replaced_rows
            if row.is_result and row.content_hash
        }
        stored_digests.discard(content_hash[:DIGEST_LENGTH])
        if not stored_digests:
            return None
        conflicting_root = None
        for root in self.other_roots:
            other_video = Location.parse(root) / clip.path
            if str(other_video) == str(self.root / clip.path):  # An absolute path names one file from every root.
                return None
            if self._has_digest(other_video, clip.is_image_sequence, stored_digests):
                return root
            if self.is_new_root:  # No row derives from this root, even if the other video has since been deleted.
                conflicting_root = conflicting_root or root
        return conflicting_root

    def _has_digest(self, video: Location, is_image_sequence: bool, digests: set[str]) -> bool:
        try:
            return self._compute_digest(video, is_image_sequence) in digests
        except FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError:
            return False

    def _compute_digest(self, video: Location, is_image_sequence: bool) -> str:
        if not is_image_sequence:
            with video.open() as file:
                return compute_file_digest(file)
        images = list_images(video)
        if not images:
            raise FileNotFoundError
        return compute_sequence_hash(video, images)


def check_replacements(
    backend: ExecutionBackend, diff: CorpusDiff, table: Table, root: Location, config: JobConfig
) -> CorpusDiff:
    """Return `diff` with its `superseded_ids`, and with the hashes of the videos in `root` that may replace rows.

    Unless `config.force_replace` is set, raise `InvalidInputError` if a video has the path of a different one that
    `table` stored from another directory.
    """
    units = [unit for unit in diff.work_units if unit.shard_paths and unit.fingerprint is not None]
    if config.dry_run:
        changed_units = [unit for unit in units if not unit.is_probably_unchanged]
        if len(units) - len(changed_units) > _MAX_SAME_SIZE_VIDEOS_IN_DRY_RUN:
            units = changed_units
    if not units:
        return diff
    other_roots = [] if config.force_replace else [other for other in table.source_roots if other != str(root)]
    finder = _ReplacementFinder(root, other_roots, str(root) not in table.source_roots)
    partition_count = max(1, backend.slot_count * _PARTITIONS_PER_SLOT, len(units) // _MAX_UNITS_PER_PARTITION)
    partitions = backend.parallelize(units, min(partition_count, len(units)))
    replacements = partitions.map_partitions(finder.find_replacements).collect()

    conflicts = sorted((item.source, item.conflicting_root) for item in replacements if item.conflicting_root)
    if conflicts:
        source, other_root = conflicts[0]
        raise InvalidInputError(
            f"{source} in {root} differs from the video that the {table.display_name} stored under that path from "
            f"{other_root}, and would replace it. Conflicting paths: {len(conflicts):,}. Nothing was written.\n"
            "To keep both, rename the new files, or list them in a manifest by absolute path. "
            "To replace the stored rows, add --force-replace."
        )
    hashes_by_source = {item.source: item.content_hash for item in replacements}
    return replace(
        diff,
        work_units=[
            unit._replace(content_hash=hashes_by_source.get(unit.source) or unit.content_hash)
            for unit in diff.work_units
        ],
        superseded_ids={row_id for item in replacements for row_id in item.superseded_ids},
    )
