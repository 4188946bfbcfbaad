"""The result of planning: the work for tasks, and the row edits that require no decoding."""

import pickle
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from lipreading.corpus.clip import compute_shuffle_key
from lipreading.datasets.content_hash import DIGEST_LENGTH
from lipreading.engine.planning.corruption import CorruptionReport
from lipreading.engine.planning.exclusions import Exclusions
from lipreading.engine.planning.records import ChangeSet, StoredRow, VideoState, WorkItem
from lipreading.engine.planning.selection import ClipSelection
from lipreading.storage.base import get_fingerprint_size

MAX_IN_MEMORY_VIDEO_BYTES = 2**24


class VideoWorkUnit(NamedTuple):
    """The clips to process in one video. They stay pickled on the driver, which only schedules them."""

    shuffle_key: int
    partition: str | None
    fingerprint: str | None
    content_hash: str | None  # None unless it is already known.
    shard_paths: tuple[str, ...]  # The shards that hold the rows that it may replace.
    pickled_items: tuple[bytes, ...]  # In chronological order.
    config_fingerprint: str = ""  # The suffix of `fingerprint` and `content_hash`.
    sidecar_names: tuple[str, ...] = ()
    is_probably_unchanged: bool = False  # Every clip is stored, for a video of this size and with these options.

    @classmethod
    def from_items(cls, video: VideoState, items: list[WorkItem]) -> Self:
        items = sorted(items, key=lambda item: (item.clip.start or 0) + (item.clip.end or 0))
        return cls(
            shuffle_key=compute_shuffle_key(video.listing.source),
            partition=items[0].clip.split,
            fingerprint=video.listing.fingerprint,
            content_hash=_find_content_hash(video),
            shard_paths=tuple(sorted({row.shard_path for item in items for row in item.replaced_rows})),
            pickled_items=tuple(map(pickle.dumps, items)),
            config_fingerprint=video.config_fingerprint,
            sidecar_names=video.listing.sidecar_names,
            is_probably_unchanged=all(_matches_size_and_options(item.cached_row, video) for item in items),
        )

    @property
    def clip_count(self) -> int:
        return len(self.pickled_items)

    @property
    def source(self) -> str:
        first_item: WorkItem = pickle.loads(self.pickled_items[0])
        return first_item.clip.source

    @property
    def sort_key(self) -> tuple[tuple[str, ...], int]:
        """A key that makes the units of one shard consecutive, so that the shard is rewritten fewer times."""
        return self.shard_paths[:1], self.shuffle_key

    @property
    def is_splittable(self) -> bool:
        """Whether several tasks may share the clips. Each would read all of a large video whose hash is unknown."""
        return bool(self.content_hash) or (get_fingerprint_size(self.fingerprint) or 0) <= MAX_IN_MEMORY_VIDEO_BYTES

    def load_items(self) -> list[WorkItem]:
        return [pickle.loads(item) for item in self.pickled_items]


@dataclass
class CorpusDiff(ChangeSet):
    """The combined diffs of the videos of a partition, or of the whole corpus."""

    work_units: list[VideoWorkUnit] = field(default_factory=list)
    ignored_video_example: str | None = None
    empty_directories: list[str] = field(default_factory=list)

    @property
    def clip_count(self) -> int:
        return sum(unit.clip_count for unit in self.work_units)

    def merge(self, other: CorpusDiff) -> None:
        self.merge_statistics(other)
        self.edits += other.edits
        self.work_units += other.work_units
        self.ignored_video_example = self.ignored_video_example or other.ignored_video_example
        self.empty_directories += other.empty_directories


@dataclass(frozen=True)
class Plan:
    """Everything that planning determines. Executing a plan does not modify it."""

    diff: CorpusDiff
    selection: ClipSelection
    corruption: CorruptionReport
    exclusions: Exclusions
    mismatched_directories: dict[str, str]


def _matches_size_and_options(row: StoredRow | None, video: VideoState) -> bool:
    if row is None or not row.content_hash:
        return False
    if get_fingerprint_size(row.fingerprint) != get_fingerprint_size(video.listing.fingerprint):
        return False
    return bool(video.listing.sidecar_names) or row.content_hash[DIGEST_LENGTH:] == video.config_fingerprint


def _find_content_hash(video: VideoState) -> str | None:
    """Return the hash that an earlier job stored for the current fingerprint of `video`, or None."""
    fingerprint = video.listing.fingerprint
    if not fingerprint:
        return None
    for row in video.stored_rows:
        if row.fingerprint == fingerprint:
            return row.content_hash
    return video.hashes_by_fingerprint.get(fingerprint)
