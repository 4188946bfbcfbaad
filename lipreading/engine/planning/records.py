"""The records that planning reads and produces.

A listed clip is stored either as one row with the clip's id, or as any number of rows and a receipt, which has the
clip's id and lists theirs. All rows of a clip have its time span, which is the key that groups them. They are kept or
replaced together.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from lipreading.corpus.clip import Clip
from lipreading.engine.metrics import JobMetrics

type TimeSpan = tuple[float | None, float | None]


class StoredRow(NamedTuple):
    """The planning columns of a stored result, reject or receipt."""

    shard_path: str
    clip_id: str
    label: str
    split: str
    speaker: str | None
    start: float | None
    end: float | None
    fingerprint: str | None
    content_hash: str | None
    reject_reason: str | None  # Set only for a reject.
    row_ids: list[str] | None = None  # Set only for a receipt.

    @property
    def is_result(self) -> bool:
        return self.reject_reason is None and self.row_ids is None

    @property
    def is_receipt(self) -> bool:
        return self.row_ids is not None


class ListedVideo(NamedTuple):
    source: str
    fingerprint: str | None  # None if the video is missing, and empty if its storage provides no fingerprint.
    clips: list[Clip]  # Empty if the layout lists no clip for the video.
    sidecar_names: tuple[str, ...] = ()  # Files in its directory that its fingerprint and content hash also cover.


class VideoState(NamedTuple):
    """The listing and the stored rows of one video."""

    listing: ListedVideo  # Its fingerprint ends with `config_fingerprint` and `revision`.
    config_fingerprint: str  # See `Stage.get_config_fingerprint`.
    stored_rows: list[StoredRow]
    hashes_by_fingerprint: dict[str, str]  # Content hashes that earlier jobs computed.
    corrupt_shard_rows: list[StoredRow]  # Rows of corrupt shards, read from their index files.
    revision: str = ""  # See `Stage.get_revision`.

    def is_up_to_date(self, row: StoredRow) -> bool:
        """Return whether `row` is known to derive from the video's current content, without reading the video."""
        fingerprint = self.listing.fingerprint
        if not fingerprint:
            return False
        return fingerprint == row.fingerprint or self.hashes_by_fingerprint.get(fingerprint, "") == row.content_hash

    def predates_revision(self, row: StoredRow) -> bool:
        """Return whether `row` is untimed, and was neither written nor checked with the current `revision`."""
        if not self.revision or not row.fingerprint or row.start is not None:
            return False
        stamps = [
            stamp for stamp, content_hash in self.hashes_by_fingerprint.items() if content_hash == row.content_hash
        ]
        return not any(stamp.endswith(self.revision) for stamp in (row.fingerprint, *stamps))


class RowEdit(NamedTuple):
    shard_path: str
    clip_id: str
    new_values: dict[str, Any] | None  # By column name. None deletes the row.


class WorkItem(NamedTuple):
    """A clip to process."""

    clip: Clip
    replaced_rows: list[StoredRow]  # The commit that adds the clip's new rows deletes these.
    cached_row: StoredRow | None  # If the video still has this row's content hash, `replaced_rows` are kept instead.
    predates_revision: bool = False  # If set, they are kept only if `Stage.is_outdated` is false.

    def list_superseded_ids(self, content_hash: str | None) -> list[str]:
        """Return the ids of the replaced results that derive from another `content_hash` or other times."""
        return [
            row.clip_id
            for row in self.replaced_rows
            if row.is_result and (row.content_hash != content_hash or get_time_span(row) != get_time_span(self.clip))
        ]


class ExcludedClip(NamedTuple):
    """What an excluded id named, by which its clip is recognized after its times change."""

    clip_id: str
    source: str
    label: str
    start: float
    end: float


class Correction(NamedTuple):
    """A label from --relabel, and the clip that it names. Undoing it restores `listed_label`."""

    clip_id: str
    source: str
    start: float | None
    end: float | None
    listed_label: str
    label: str

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls(
            clip_id=fields["clip_id"],
            source=fields["source"],
            start=fields["start"],
            end=fields["end"],
            listed_label=fields["listed_label"],
            label=fields["label"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "clip_id": self.clip_id,
            "source": self.source,
            "start": self.start,
            "end": self.end,
            "listed_label": self.listed_label,
            "label": self.label,
        }


@dataclass(frozen=True)
class DiffPolicy:
    """The job options that decide which stored rows are deleted or processed again."""

    retry_rejects: bool = False
    prune: bool = False
    excluded_ids: frozenset[str] = frozenset()
    excluded_clips: Mapping[str, list[ExcludedClip]] = field(default_factory=dict)  # By source.
    corrections: Mapping[str, list[Correction]] = field(default_factory=dict)  # Those in the log, by source.
    requested_labels: Mapping[str, str] = field(default_factory=dict)  # See `Corrections`.
    corrected_labels: Mapping[str, str] = field(default_factory=dict)  # By id, whether stored or requested.
    retryable_reasons: frozenset[str] = frozenset()
    provisional_sources: frozenset[str] = frozenset()  # Videos whose rows are deleted if their label is dropped.

    def should_retry(self, clip_rows: list[StoredRow]) -> bool:
        return any(
            row.reject_reason and (self.retry_rejects or row.reject_reason in self.retryable_reasons)
            for row in clip_rows
        )


@dataclass
class ChangeSet:
    """The edits of stored rows that planning or a task produces, and its statistics."""

    edits: list[RowEdit] = field(default_factory=list)
    metrics: JobMetrics = field(default_factory=JobMetrics)
    matched_excluded_ids: set[str] = field(default_factory=set)
    new_excluded_clips: set[ExcludedClip] = field(default_factory=set)  # The log does not describe them yet.
    matched_correction_ids: set[str] = field(default_factory=set)
    new_corrections: set[Correction] = field(default_factory=set)
    undone_correction_ids: set[str] = field(default_factory=set)
    superseded_ids: set[str] = field(default_factory=set)  # A set, because several clips may overlap one row.
    # Videos are collected and not counted, because the clips of one video may go to several tasks.
    changed_sources: set[str] = field(default_factory=set)  # They have a new or edited row, or are still missing.
    usable_sources: set[str] = field(default_factory=set)  # They have a listed clip that is not rejected.

    def delete_rows(self, rows: Iterable[StoredRow]) -> None:
        self.edits += [RowEdit(row.shard_path, row.clip_id, None) for row in rows]

    def merge_statistics(self, other: ChangeSet) -> None:
        """Add everything of `other` except its edits, which are committed separately."""
        self.metrics += other.metrics
        self.matched_excluded_ids |= other.matched_excluded_ids
        self.new_excluded_clips |= other.new_excluded_clips
        self.matched_correction_ids |= other.matched_correction_ids
        self.new_corrections |= other.new_corrections
        self.undone_correction_ids |= other.undone_correction_ids
        self.superseded_ids |= other.superseded_ids
        self.changed_sources |= other.changed_sources
        self.usable_sources |= other.usable_sources


def get_time_span(clip: Clip | StoredRow) -> TimeSpan:
    return clip.start, clip.end


def group_by_time_span(rows: Iterable[StoredRow]) -> dict[TimeSpan, list[StoredRow]]:
    """Return the rows of each listed clip of one video."""
    rows_by_span = defaultdict(list)
    for row in rows:
        rows_by_span[row.start, row.end].append(row)
    return rows_by_span
