"""Diffs the listed clips of one video against its stored rows. It performs no I/O."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from lipreading.corpus.clip import Clip
from lipreading.engine.metrics import JobMetrics
from lipreading.engine.planning.records import (
    ChangeSet,
    DiffPolicy,
    RowEdit,
    StoredRow,
    TimeSpan,
    VideoState,
    WorkItem,
    get_time_span,
    group_by_time_span,
)
from lipreading.engine.planning.selection import ClipSelection, Partitioner
from lipreading.errors import InvalidInputError, RejectReason

_INSTANT_MARGIN_SECONDS = 0.1  # Added on both sides of a clip whose start equals its end, to test for overlap.
_TIME_TOLERANCE_SECONDS = 1e-6


@dataclass
class VideoDiff(ChangeSet):
    work_items: list[WorkItem] = field(default_factory=list)


def is_unchanged(clip: Clip, fingerprint: str, row: StoredRow) -> bool:
    """Return whether `diff_video` would only skip `clip`, if it is a video's only clip and `row` its only row."""
    listed = (fingerprint, clip.label or None, clip.split, clip.speaker or None, clip.start, clip.end, clip.clip_id)
    stored = (row.fingerprint, row.label, row.split, row.speaker, row.start, row.end, row.clip_id)
    return row.is_result and listed == stored


def count_unchanged_videos(metrics: JobMetrics, video_count: int) -> None:
    """Add to `metrics` what `diff_video` would add for `video_count` videos that pass `is_unchanged`."""
    metrics.listed_video_count += video_count
    metrics.listed_clip_count += video_count
    metrics.stored_row_count += video_count
    metrics.skipped_count += video_count
    metrics.accepted_clip_count += video_count


def diff_video(video: VideoState, policy: DiffPolicy, selection: ClipSelection, metrics: JobMetrics) -> VideoDiff:
    """Return the clips of `video` to process and the edits of its stored rows, and add their counts to `metrics`."""
    diff = VideoDiff(metrics=metrics)
    clips = selection.partitioner.assign_clips(video)
    is_missing = video.listing.fingerprint is None
    _count_inputs(metrics, video, clips)

    rows_by_span = group_by_time_span(video.stored_rows)
    if selection.dropped_labels:
        clips = _remove_dropped_labels(diff, clips, rows_by_span, policy, selection)
    clips_with_rows = [(clip, rows_by_span.pop(get_time_span(clip), [])) for clip in clips]
    unlisted_rows = [row for clip_rows in rows_by_span.values() for row in clip_rows]
    # The rows of unselected labels are kept, because this job would not write their replacements.
    deletable_rows = [row for row in unlisted_rows if selection.includes_label(row.label)]
    replaceable_rows = _EMPTY_INTERVAL_INDEX
    if policy.prune:
        diff.delete_rows(deletable_rows)
        metrics.pruned_count += sum(not row.is_receipt for row in deletable_rows)
    elif deletable_rows:
        replaceable_rows = _IntervalIndex(deletable_rows)

    corrupt_spans = set(map(get_time_span, video.corrupt_shard_rows))
    for clip, clip_rows in clips_with_rows:
        primary_row = _find_primary_row(clip, clip_rows, policy.excluded_ids)
        needs_repair = primary_row is None and get_time_span(clip) in corrupt_spans
        if not selection.includes_label(clip.label) and not needs_repair:
            continue
        if is_missing:
            _diff_missing_clip(diff, clip, clip_rows, policy, selection.partitioner)
        elif primary_row is None or primary_row.reject_reason == RejectReason.MISSING or policy.should_retry(clip_rows):
            diff.work_items.append(WorkItem(clip, [*clip_rows, *replaceable_rows.find_overlapping(clip)], None))
            metrics.to_process_count += 1
        elif video.is_up_to_date(primary_row):
            keep_rows(diff, clip, clip_rows, selection.partitioner, policy.corrected_labels)
        else:
            diff.work_items.append(WorkItem(clip, clip_rows, primary_row, video.predates_revision(primary_row)))
            metrics.to_check_count += 1

    for item in diff.work_items:
        _validate_replacement(item)
    if unlisted_rows:
        affected_ids = {edit.clip_id for edit in diff.edits}
        affected_ids.update(row.clip_id for item in diff.work_items for row in item.replaced_rows)
        metrics.unlisted_count += sum(row.is_result and row.clip_id not in affected_ids for row in unlisted_rows)
    return diff


def keep_rows(
    changes: ChangeSet,
    clip: Clip,
    clip_rows: list[StoredRow],
    partitioner: Partitioner,
    corrected_labels: Mapping[str, str],
) -> None:
    """Keep the stored `clip_rows`, and add edits to `changes` for the columns whose listed values in `clip` differ.

    `corrected_labels` overrides the label of individual rows by id.
    """
    metrics = changes.metrics
    metrics.count_clip_outcome(
        has_reject=any(row.reject_reason for row in clip_rows), has_result=any(row.is_result for row in clip_rows)
    )
    follows_clip_partition = not partitioner.is_partitioned_by_row(clip)
    for row in clip_rows:
        new_values: dict[str, str | None] = {}
        label = corrected_labels.get(row.clip_id, clip.label) or None
        if label != row.label:
            new_values["label"] = label
        if follows_clip_partition and (clip.split or None) != row.split:
            new_values["split"] = clip.split or None
        if (clip.speaker or None) != row.speaker:
            new_values["speaker"] = clip.speaker or None
        if new_values:
            changes.edits.append(RowEdit(row.shard_path, row.clip_id, new_values))

        if row.reject_reason:
            metrics.rejects_by_reason[row.reject_reason] += 1
            if row.reject_reason == RejectReason.MISSING:
                changes.changed_sources.add(clip.source)
                metrics.still_missing_count += 1
            else:
                metrics.skipped_count += 1
            continue
        changes.usable_sources.add(clip.source)
        if new_values:
            changes.changed_sources.add(clip.source)
        if row.is_receipt:
            continue
        if new_values:
            metrics.relabeled_count += 1
        else:
            metrics.skipped_count += 1


def _count_inputs(metrics: JobMetrics, video: VideoState, clips: list[Clip]) -> None:
    result_count = sum(row.is_result for row in video.stored_rows)
    metrics.stored_row_count += result_count
    if clips:
        metrics.listed_video_count += 1
        metrics.listed_clip_count += len(clips)
    if not clips or video.listing.fingerprint is None:
        metrics.sourceless_row_count += result_count


def _remove_dropped_labels(
    diff: VideoDiff,
    clips: list[Clip],
    rows_by_span: dict[TimeSpan, list[StoredRow]],
    policy: DiffPolicy,
    selection: ClipSelection,
) -> list[Clip]:
    """Return `clips` without those of dropped labels, whose results remain in `rows_by_span` as unlisted rows.

    Receipts and rejects are never deleted with them, so that a later job need not process a clip again to count it.
    """
    remaining_clips = []
    for clip in clips:
        if clip.label not in selection.dropped_labels:
            remaining_clips.append(clip)
            continue
        span = get_time_span(clip)
        clip_rows = rows_by_span.get(span, [])
        if any(row.is_receipt for row in clip_rows):
            rows_by_span[span] = [row for row in clip_rows if row.is_result]
            if clip.source in policy.provisional_sources:
                withdrawn_rows = rows_by_span.pop(span)
                diff.delete_rows(withdrawn_rows)
                diff.metrics.withdrawn_count += len(withdrawn_rows)
    return remaining_clips


def _find_primary_row(clip: Clip, clip_rows: list[StoredRow], excluded_ids: frozenset[str]) -> StoredRow | None:
    """Return the row that has the id of `clip`. A receipt counts only if every row that it lists is accounted for."""
    if not clip_rows:
        return None
    clip_id = clip.clip_id
    primary_row = next((row for row in clip_rows if row.clip_id == clip_id), None)
    if primary_row and primary_row.row_ids:
        missing_ids = set(primary_row.row_ids) - excluded_ids - {row.clip_id for row in clip_rows}
        if missing_ids:
            return None
    return primary_row


def _diff_missing_clip(
    diff: VideoDiff, clip: Clip, clip_rows: list[StoredRow], policy: DiffPolicy, partitioner: Partitioner
) -> None:
    """Plan a reject for `clip`, whose video is missing. Its stored `clip_rows` are replaced only with --prune."""
    if not clip_rows or (policy.prune and clip_rows[0].reject_reason != RejectReason.MISSING):
        diff.work_items.append(WorkItem(clip, clip_rows, None))
        diff.metrics.missing_count += 1
        diff.metrics.pruned_count += sum(not row.is_receipt for row in clip_rows)
    else:
        keep_rows(diff, clip, clip_rows, partitioner, policy.corrected_labels)


def _validate_replacement(item: WorkItem) -> None:
    """Raise if an untimed clip would replace timed rows, as when a corpus is read without its alignments."""
    clip = item.clip
    if clip.start is not None:
        return
    for row in item.replaced_rows:
        if row.start is not None and row.reject_reason is None and row.label != clip.label:
            listed_as = f" as {clip.label!r}" if clip.label else ""
            stored_as = repr(row.label) if row.label else f"clip at {row.start:g} s"
            raise InvalidInputError(
                f"{clip.source} is now listed{listed_as} without times, which would replace its stored {stored_as}.\n"
                "Pass its manifest or alignments as SOURCE, or add --prune to confirm the replacement."
            )


class _IntervalIndex:
    """Finds the rows of one video that overlap a clip in time. An untimed row or clip overlaps everything."""

    def __init__(self, rows: list[StoredRow]) -> None:
        self._untimed_rows = [row for row in rows if row.start is None]
        self._intervals = sorted((_get_interval(row), row) for row in rows if row.start is not None)
        self._max_duration = max((end - start for (start, end), _ in self._intervals), default=0.0)

    def find_overlapping(self, clip: Clip) -> list[StoredRow]:
        start, end = _get_interval(clip)
        min_start = start - self._max_duration - _TIME_TOLERANCE_SECONDS
        low = bisect.bisect_left(self._intervals, min_start, key=lambda item: item[0][0])
        high = bisect.bisect_left(self._intervals, end, key=lambda item: item[0][0])
        return self._untimed_rows + [row for (_, row_end), row in self._intervals[low:high] if row_end > start]


def _get_interval(clip: Clip | StoredRow) -> tuple[float, float]:
    if clip.start is None or clip.end is None:
        return -math.inf, math.inf
    margin = _INSTANT_MARGIN_SECONDS if clip.start == clip.end else 0
    return clip.start - margin, clip.end + margin


_EMPTY_INTERVAL_INDEX = _IntervalIndex([])
