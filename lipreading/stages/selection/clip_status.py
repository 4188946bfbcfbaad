"""Derives from its stored rows what each listed clip contributes to the word counts and the splits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from lipreading.corpus.clip import Clip
from lipreading.corpus.splits import SPLIT_BY_TIME
from lipreading.engine.planning.records import DiffPolicy, StoredRow, VideoState, get_time_span, group_by_time_span

_DEFAULT_STRATUM = "*"


class ClipStatus(NamedTuple):
    clip: Clip
    stored_split: str | None
    stored_speaker: str | None
    row_count: int | None  # Stored or expected. None until the clip is segmented into repetitions.
    is_permanently_rejected: bool  # It has no row and will get none, so it does not count toward any split.
    is_unsegmented: bool  # A recording of repetitions, none of which is stored yet.


@dataclass(frozen=True, kw_only=True)
class SplitRules:
    """The settings of split assignment. They are pickled for executors."""

    group_by_speaker: bool
    reassign_splits: bool  # Set when --split-by has changed, so that stored splits are ignored.
    stratify_by_label: bool
    emits_multiple_rows: Callable[[Clip], bool]
    policy: DiffPolicy
    has_test_split: bool = True  # If False, no clip is assigned to test unless it is listed there.

    def get_stratum(self, label: str) -> str:
        """Return the stratum of `label`. Each stratum is distributed over the splits, starting with train."""
        return label if self.stratify_by_label else _DEFAULT_STRATUM

    def get_clip_statuses(self, video: VideoState) -> list[ClipStatus]:
        rows_by_span = group_by_time_span([*video.stored_rows, *video.corrupt_shard_rows])
        return [
            self._get_clip_status(clip, rows_by_span.get(get_time_span(clip), []), video)
            for clip in video.listing.clips
        ]

    def get_video_split(self, video: VideoState, statuses: list[ClipStatus]) -> str | None:
        """Return the stored split of `video`, which its new clips inherit, or None. Listed clips take precedence."""
        if self.reassign_splits:
            return None
        splits = [status.stored_split for status in statuses if status.stored_split]
        if not splits:
            splits = [row.split for row in (*video.stored_rows, *video.corrupt_shard_rows) if row.reject_reason is None]
        return min(splits, default=None)

    def _get_clip_status(self, clip: Clip, clip_rows: list[StoredRow], video: VideoState) -> ClipStatus:
        receipt = next((row for row in clip_rows if row.is_receipt), None)
        accepted_rows = [receipt] if receipt else [row for row in clip_rows if row.reject_reason is None]
        # The stored rows are final if this job will not process the clip.
        is_final = video.listing.fingerprint is None or (
            not self.policy.should_retry(clip_rows) and any(map(video.is_up_to_date, clip_rows))
        )
        row_count: int | None = 1
        if receipt and is_final:
            rejected_ids = {row.clip_id for row in clip_rows if row.reject_reason}
            row_count = len(set(receipt.row_ids or ()) - self.policy.excluded_ids - rejected_ids)
        elif not is_final and self.emits_multiple_rows(clip):
            row_count = None
        stored_splits = set() if self.reassign_splits else {row.split for row in accepted_rows}
        return ClipStatus(
            clip,
            stored_split=SPLIT_BY_TIME if len(stored_splits) > 1 else min(stored_splits, default=None),
            stored_speaker=accepted_rows[0].speaker if accepted_rows else None,
            row_count=row_count,
            is_permanently_rejected=is_final and not (accepted_rows and row_count),
            is_unsegmented=(
                row_count is None and not receipt and all(row.clip_id == clip.clip_id for row in accepted_rows)
            ),
        )
