"""The results of the batch jobs. Their field names and JSON keys are public."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lipreading.engine.metrics import JobResult
    from lipreading.quality.leakage import Leak


@dataclass(frozen=True, kw_only=True)
class StageResult(ABC):
    """The counts that every batch job reports. In a dry run, they are what the job would do."""

    rejected: int
    skipped: int
    pruned: int  # Rows removed by --prune.
    unlisted: int  # Rows that the source no longer lists, which remain until --prune.
    damaged_shards: int  # Corrupt shards that were quarantined.
    stray_files: int  # Orphan copies of shards that were quarantined.
    dry_run: bool

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""


def get_maintenance_counts(job_result: JobResult) -> dict[str, Any]:
    """Return the pruning and repair counts of `job_result`, as keyword arguments of `StageResult`."""
    return {
        "pruned": job_result.metrics.pruned_count,
        "unlisted": job_result.metrics.unlisted_count,
        "damaged_shards": job_result.corrupt_shard_count,
        "stray_files": job_result.orphan_file_count,
    }


@dataclass(frozen=True, kw_only=True)
class Extracted(StageResult):
    """The result of `extract`.

    `extracted`, `rejected` and `skipped` sum to the number of listed clips, where each repetition counts as one clip.
    """

    extracted: int
    relabelled: int  # Extracted clips whose cube was reused with new labels.
    corrected: int  # Stored cubes whose label this run changed because of --relabel, whether or not they are listed.
    replaced: int  # Stored cubes that this run replaced, because their video, times or options changed.
    replaced_corrections: list[str]  # The ids of replaced cubes whose label from --relabel still applies.
    rejects_by_reason: dict[str, int]  # The rejects of the listed clips, from this run or an earlier one.
    long_speech: int  # New cubes whose speech is much longer than their window.
    longest_speech_seconds: float | None
    ignored_videos: int  # Videos without a label directory or an alignment.
    ignored_example: str | None
    to_check: int  # In a dry run, extracted clips that will be skipped if their video's hash is unchanged.
    excluded: int  # Clips excluded by --exclude, in this run or an earlier one.
    removed: int  # Cubes that this run removed because of --exclude.
    unknown_ids: list[str]  # Lines of --exclude or --readmit that match no clip.
    too_few: dict[str, int]  # The clip count of each word that --min-clips omitted.
    empty_folders: list[str]  # Label directories without a video.
    re_paired: dict[str, str]  # The misnamed alignment directory of each GRID speaker that has one.
    split_by_time: list[str]  # Words for which this run divided one recording among the splits.
    picture_folders: int  # Image sequences in the source.
    fps: float | None  # The value of --fps, from this run or an earlier one.
    mostly_faceless: bool  # Whether nearly every clip was rejected as no_face.
    leaks: list[Leak]  # Clips whose content is also in an earlier split. Always empty in a dry run.
    seconds: float = field(compare=False)  # The wall-clock time of the job.

    @property
    def clips_per_second(self) -> float:
        """The rate at which this run extracted or rejected clips. It is 0 in a dry run."""
        return 0.0 if self.dry_run else (self.extracted + self.rejected) / self.seconds

    def to_json(self) -> dict[str, Any]:
        return {
            "extracted": self.extracted,
            "rejected": self.rejected,
            "skipped": self.skipped,
            "relabelled": self.relabelled,
            "corrected": self.corrected,
            "replaced": self.replaced,
            "replaced_corrections": self.replaced_corrections,
            "rejects_by_reason": self.rejects_by_reason,
            "long_speech": self.long_speech,
            "longest_speech_seconds": self.longest_speech_seconds,
            "pruned": self.pruned,
            "unlisted": self.unlisted,
            "damaged_shards": self.damaged_shards,
            "stray_files": self.stray_files,
            "ignored_videos": self.ignored_videos,
            "ignored_example": self.ignored_example,
            "dry_run": self.dry_run,
            "to_check": self.to_check,
            "excluded": self.excluded,
            "removed": self.removed,
            "unknown_ids": self.unknown_ids,
            "too_few": self.too_few,
            "empty_folders": self.empty_folders,
            "re_paired": self.re_paired,
            "split_by_time": self.split_by_time,
            "picture_folders": self.picture_folders,
            "fps": self.fps,
            "mostly_faceless": self.mostly_faceless,
            "leaks": [leak.to_json() for leak in self.leaks],
            "seconds": round(self.seconds, 3),
            "clips_per_second": round(self.clips_per_second, 3),
        }


@dataclass(frozen=True, kw_only=True)
class Aligned(StageResult):
    """The result of `align`. `done`, `rejected` and `skipped` sum to the number of listed videos."""

    done: int
    new_words: int  # Rows that this run added to words/.
    reasons: dict[str, int]  # Listed videos by reject reason, from this run or an earlier one.
    av_offsets: dict[str, float]  # The seconds by which the audio lagged the video, for the table's measured videos.
    av_unmeasured: list[str]  # The table's videos with too little speech to measure that. Their times are unchanged.

    def to_json(self) -> dict[str, Any]:
        return {
            "done": self.done,
            "rejected": self.rejected,
            "skipped": self.skipped,
            "new_words": self.new_words,
            "reasons": self.reasons,
            "av_offsets": self.av_offsets,
            "av_unmeasured": self.av_unmeasured,
            "pruned": self.pruned,
            "unlisted": self.unlisted,
            "damaged_shards": self.damaged_shards,
            "stray_files": self.stray_files,
            "dry_run": self.dry_run,
        }


@dataclass(frozen=True, kw_only=True)
class Predicted(StageResult):
    """The result of `predict --table`.

    `done`, `rejected` and `skipped` sum to the number of listed videos. A video is rejected only if all its clips are.
    """

    done: int
    new_rows: int  # Rows that this run added to predictions/.
    new_rejects: int  # Rows that this run added to rejects/.
    listen: bool
    threshold: float
    caveat: str | None  # A warning about the model's state.

    def to_json(self) -> dict[str, Any]:
        return {
            "done": self.done,
            "rejected": self.rejected,
            "skipped": self.skipped,
            "new_rows": self.new_rows,
            "new_rejects": self.new_rejects,
            "pruned": self.pruned,
            "unlisted": self.unlisted,
            "damaged_shards": self.damaged_shards,
            "stray_files": self.stray_files,
            "dry_run": self.dry_run,
            "listen": self.listen,
            "threshold": self.threshold,
            "caveat": self.caveat,
        }
