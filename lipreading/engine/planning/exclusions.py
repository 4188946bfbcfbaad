"""The ids of --exclude, which a table stores so that later jobs also skip them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from lipreading.corpus.clip import compute_clip_id
from lipreading.corpus.selection import ClipIdList, read_clip_ids
from lipreading.engine.planning.excluded_clips import describe_excluded_clips, find_shifted_spans
from lipreading.engine.planning.records import ChangeSet, DiffPolicy, VideoState, get_time_span
from lipreading.errors import InvalidArgumentError
from lipreading.table.shard import Shard
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.snapshot import Table
from lipreading.table.transaction import TableWriter

EXCLUSIONS_KIND = "excluded"


@dataclass(frozen=True)
class Exclusions:
    exclude: ClipIdList
    readmit: ClipIdList
    stored_ids: frozenset[str] = frozenset()

    @classmethod
    def from_files(cls, exclude_path: str | None, readmit_path: str | None) -> Self:
        exclude = read_clip_ids(exclude_path, "--exclude")
        readmit = read_clip_ids(readmit_path, "--readmit")
        conflicting_ids = exclude.ids & readmit.ids
        if conflicting_ids:
            raise InvalidArgumentError(
                f"Both --exclude and --readmit list {min(conflicting_ids)}. Remove it from one of the files."
            )
        return cls(exclude, readmit)

    def load_stored_ids(self, table: Table, corrupt_data_shards: list[Shard]) -> Self:
        """Return a copy with the ids that `table` stores outside `corrupt_data_shards`."""
        stored_ids: set[str] = set()
        for shard in table.list_shards(EXCLUSIONS_KIND):
            if shard not in corrupt_data_shards:
                stored_ids.update(table.reader.read_table(shard.data)["clip_id"].to_pylist())
        return replace(self, stored_ids=frozenset(stored_ids))

    @cached_property
    def ids(self) -> frozenset[str]:
        """The ids that this job excludes."""
        return (self.stored_ids | self.exclude.ids) - self.readmit.ids

    @property
    def has_changed(self) -> bool:
        return self.ids != self.stored_ids

    def commit(self, writer: TableWriter) -> None:
        """Replace the stored ids with `ids`."""
        shard_writer = ShardWriter(writer.staging)
        for clip_id in sorted(self.ids):
            shard_writer.add_row(EXCLUSIONS_KIND, {"clip_id": clip_id})
        writer.commit(shard_writer.finish(), writer.table.list_shards(EXCLUSIONS_KIND))

    def list_unknown_entries(self, matched_ids: set[str]) -> list[str]:
        """Return the entries of both files that had no effect, if `matched_ids` are those that name a clip or row."""
        unknown_ids = (self.exclude.ids - matched_ids) | (self.readmit.ids - self.stored_ids)
        return [*sorted(unknown_ids), *self.exclude.invalid_lines, *self.readmit.invalid_lines]


def apply_exclusions(video: VideoState, policy: DiffPolicy, changes: ChangeSet) -> VideoState:
    """Return `video` without what `policy` excludes, and add the deletion of the rows to `changes`."""
    excluded_ids = policy.excluded_ids
    listing = video.listing
    spans = {*map(get_time_span, listing.clips), *map(get_time_span, video.stored_rows)}
    spans_by_clip_id = {compute_clip_id(listing.source, *span): span for span in spans}
    excluded_clip_ids = excluded_ids.intersection(spans_by_clip_id)
    excluded_spans = {spans_by_clip_id[clip_id] for clip_id in excluded_clip_ids}
    known_clips = policy.excluded_clips.get(listing.source, [])
    new_clips = describe_excluded_clips(video, excluded_clip_ids - {clip.clip_id for clip in known_clips})
    shifted_spans = find_shifted_spans(video, [*known_clips, *new_clips])
    excluded_count = len(excluded_spans) + len(shifted_spans.keys() - excluded_clip_ids)
    excluded_spans.update(shifted_spans.values())
    changes.new_excluded_clips.update(new_clips)

    excluded_row_ids: set[str] = set()  # Individual rows of multi-row clips.
    deleted_rows = {}
    for row in video.stored_rows:
        is_clip_excluded = get_time_span(row) in excluded_spans
        if is_clip_excluded or row.clip_id in excluded_ids:
            deleted_rows[row.clip_id] = row
        if row.row_ids and not is_clip_excluded:
            excluded_row_ids |= excluded_ids.intersection(row.row_ids)

    changes.delete_rows(deleted_rows.values())
    changes.matched_excluded_ids.update(excluded_clip_ids, excluded_row_ids, deleted_rows, shifted_spans)
    changes.metrics.excluded_count += excluded_count + len(excluded_row_ids)
    changes.metrics.removed_count += sum(row.is_result for row in deleted_rows.values())
    return video._replace(
        listing=listing._replace(clips=[clip for clip in listing.clips if get_time_span(clip) not in excluded_spans]),
        stored_rows=[row for row in video.stored_rows if row.clip_id not in deleted_rows],
    )
