"""Recognizes an excluded clip after its times, and therefore its id, have changed.

The label and times of each excluded clip are stored in commit metadata, which older releases preserve and ignore.
"""

from collections import defaultdict
from collections.abc import Iterable, Set
from typing import Any

from lipreading.corpus.clip import Clip, compute_clip_id
from lipreading.engine.planning.records import ExcludedClip, StoredRow, TimeSpan, VideoState, get_time_span
from lipreading.table.snapshot import Table
from lipreading.table.transaction import TableWriter

_METADATA_KEY = "excluded_clips"
_MIN_TOLERANCE_SECONDS = 0.1  # A longer clip may shift by half its duration.


def read_excluded_clips(table: Table, excluded_ids: frozenset[str]) -> dict[str, list[ExcludedClip]]:
    """Return the clips of `excluded_ids` that the log of `table` describes, by source."""
    clips_by_source = defaultdict(list)
    for metadata in table.log.commit_metadata:
        for fields in metadata.get(_METADATA_KEY, []):
            clip = ExcludedClip(*fields)
            if clip.clip_id in excluded_ids:
                clips_by_source[clip.source].append(clip)
    return dict(clips_by_source)


def commit_excluded_clips(table: Table, commit_metadata: dict[str, Any], clips: Iterable[ExcludedClip]) -> None:
    """Append an empty commit that describes `clips`."""
    TableWriter(table, {**commit_metadata, _METADATA_KEY: [list(clip) for clip in sorted(clips)]}).commit([], [])


def describe_excluded_clips(video: VideoState, clip_ids: Set[str]) -> list[ExcludedClip]:
    """Return the timed clips of `video`, listed or stored, that have one of `clip_ids`."""
    if not clip_ids:
        return []
    source = video.listing.source
    records: list[StoredRow | Clip] = [*video.stored_rows, *video.listing.clips]
    clips_by_id = {}
    for record in records:
        clip_id = compute_clip_id(source, record.start, record.end)
        if clip_id in clip_ids and record.start is not None and record.end is not None:
            clips_by_id[clip_id] = ExcludedClip(clip_id, source, record.label or "", record.start, record.end)
    return list(clips_by_id.values())


def find_shifted_spans(video: VideoState, excluded_clips: list[ExcludedClip]) -> dict[str, TimeSpan]:
    """Return by id the new span of each of `excluded_clips` that `video` no longer lists at its original times.

    It is that of the nearest listed clip with the same label. A clip that has a stored result is another occurrence.
    """
    if not excluded_clips:
        return {}
    listed_spans = set(map(get_time_span, video.listing.clips))
    stored_spans = {get_time_span(row) for row in video.stored_rows if row.is_result}
    spans_by_label = defaultdict[str, list[tuple[float, float]]](list)
    for clip in video.listing.clips:
        if clip.start is not None and clip.end is not None and get_time_span(clip) not in stored_spans:
            spans_by_label[clip.label.casefold()].append((clip.start, clip.end))
    shifted_spans: dict[str, TimeSpan] = {}
    for excluded in excluded_clips:
        if (excluded.start, excluded.end) in listed_spans:
            continue
        midpoint = (excluded.start + excluded.end) / 2
        shifts = [(abs(sum(span) / 2 - midpoint), span) for span in spans_by_label[excluded.label.casefold()]]
        if not shifts:
            continue
        shift_seconds, span = min(shifts)
        if shift_seconds <= max(_MIN_TOLERANCE_SECONDS, (excluded.end - excluded.start) / 2):
            shifted_spans[excluded.clip_id] = span
    return shifted_spans
