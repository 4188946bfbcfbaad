"""The counters and the result of a job."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self


@dataclass(slots=True)
class JobMetrics:
    """The counters of planning and of tasks. They have slots, so a misspelled name raises `AttributeError`."""

    # The corpus and the table at planning time.
    listed_video_count: int = 0
    listed_clip_count: int = 0
    ignored_video_count: int = 0  # Videos for which the layout lists no clip.
    image_sequence_count: int = 0
    stored_row_count: int = 0
    sourceless_row_count: int = 0  # Stored rows whose video is missing or no longer listed.

    # These six add up to the selected clips at planning time. A stored multi-row clip counts once for each row.
    skipped_count: int = 0
    relabeled_count: int = 0
    still_missing_count: int = 0  # Stored as missing, and the video is still absent.
    missing_count: int = 0  # To be rejected as missing.
    to_check_count: int = 0  # The video has a new fingerprint, so its content hash decides.
    to_process_count: int = 0

    # Stored rows that are not in the selection.
    unlisted_count: int = 0  # Kept until a job runs with --prune.
    pruned_count: int = 0
    excluded_count: int = 0  # Clips and rows that match an id of --exclude, from this job or an earlier one.
    removed_count: int = 0  # Rows that this job deletes because they are excluded.
    withdrawn_count: int = 0  # Rows that this job wrote, and then deleted because the selector dropped their label.

    corrected_count: int = 0  # Stored results whose label this job changes because of --relabel.

    # The selected clips by outcome, from this job or an earlier one. A multi-row clip counts once.
    accepted_clip_count: int = 0
    failed_clip_count: int = 0  # It has a reject and no result.

    # The output of tasks.
    written_row_count: int = 0
    rejected_count: int = 0
    rejects_by_reason: Counter[str] = field(default_factory=Counter)  # Also counts the stored rejects that are kept.
    truncated_speech_seconds: list[float] = field(default_factory=list)  # Of each row whose speech exceeds its cube.
    multi_partition_clips_by_label: Counter[str] = field(default_factory=Counter)

    def count_clip_outcome(self, *, has_reject: bool, has_result: bool) -> None:
        if has_reject and not has_result:
            self.failed_clip_count += 1
        else:
            self.accepted_clip_count += 1

    def get_sorted_reject_counts(self) -> dict[str, int]:
        """Return `rejects_by_reason` by descending count and then by name, so that the order of tasks has no effect."""
        return dict(sorted(self.rejects_by_reason.items(), key=lambda item: (-item[1], item[0])))

    def __iadd__(self, other: JobMetrics) -> Self:
        for counter in fields(self):
            setattr(self, counter.name, getattr(self, counter.name) + getattr(other, counter.name))
        return self


class VideoCounts(NamedTuple):
    """The listed videos by outcome."""

    done_count: int
    rejected_count: int  # Videos of which every clip is rejected.
    skipped_count: int


@dataclass(frozen=True)
class JobResult:
    """What a job did, or in a dry run what it would do."""

    metrics: JobMetrics  # In a dry run, only those of planning.
    videos: VideoCounts
    replaced_row_count: int  # See `WorkItem.list_superseded_ids`.
    corrupt_shard_count: int
    orphan_file_count: int
    ignored_video_example: str | None
    empty_directories: list[str]
    mismatched_directories: dict[str, str]  # See `SidecarPairing`.
    dropped_labels: dict[str, int]  # The clip count of each label that the selector dropped.
    replaced_corrected_ids: list[str]  # Replaced rows whose label is from --relabel.
    unknown_ids: list[str]  # The entries of --exclude and --readmit that match nothing.
