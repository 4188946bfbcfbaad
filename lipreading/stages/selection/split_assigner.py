"""Assigns train, val or test to each clip that is listed without a split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from lipreading.corpus.clip import Clip
from lipreading.corpus.splits import SPLIT_BY_TIME, SplitGroup, assign_splits_by_time, balance_splits, get_hashed_split
from lipreading.engine.planning.records import VideoState, get_time_span
from lipreading.engine.planning.selection import Partitioner
from lipreading.errors import InvalidArgumentError, Rejected
from lipreading.stages.selection.clip_status import ClipStatus, SplitRules
from lipreading.stages.selection.statistics import CorpusStatistics
from lipreading.table.shard import Row


@dataclass(frozen=True)
class SplitAssigner(Partitioner):
    rules: SplitRules
    splits_by_key: dict[str, str]  # By video or speaker. All others get their stored split, or the hashed one.

    @classmethod
    def from_statistics(cls, rules: SplitRules, statistics: CorpusStatistics, dropped_labels: set[str]) -> Self:
        """Return an assigner that balances the groups of `statistics`, not counting `dropped_labels`."""
        group_counts = statistics.group_counts
        fixed_splits = {}
        if rules.group_by_speaker:
            group_counts = Counter(statistics.build_speaker_groups())
            fixed_splits = {group.key: group.split for group in group_counts if group.split}
        remaining_counts = Counter[SplitGroup]()
        for group, count in group_counts.items():
            strata = group.words - dropped_labels
            if strata:
                remaining_counts[group._replace(words=strata)] += count
        return cls(rules, fixed_splits | balance_splits(remaining_counts))

    def assign_clips(self, video: VideoState) -> list[Clip]:
        if all(clip.split for clip in video.listing.clips):
            return video.listing.clips
        return self._assign_by_speaker(video) if self.rules.group_by_speaker else self._assign_video_split(video)

    def assign_rows(self, clip: Clip, results: Sequence[Row | Rejected]) -> list[str | None]:
        """Return the split of each of `results`. In a recording that is split by time, rejects go to train."""
        if not self.is_partitioned_by_row(clip):
            return super().assign_rows(clip, results)
        splits_by_time = assign_splits_by_time(sum(not isinstance(result, Rejected) for result in results))
        splits = (self._replace_unused_split(split, "val") for split in splits_by_time)
        return ["train" if isinstance(result, Rejected) else next(splits) for result in results]

    def is_partitioned_by_row(self, clip: Clip) -> bool:
        return clip.split == SPLIT_BY_TIME

    def _assign_by_speaker(self, video: VideoState) -> list[Clip]:
        clips = [clip._replace(split=self._get_split(str(clip.speaker))) for clip in video.listing.clips]
        first_clip = clips[0]
        for clip in clips:
            if clip.split != first_clip.split:
                raise InvalidArgumentError(
                    f"--split-by speaker would assign {video.listing.source} to two splits: {first_clip.speaker} is in "
                    f"{first_clip.split}, and {clip.speaker} in {clip.split}. "
                    "List the splits in the manifest instead."
                )
        return clips

    def _assign_video_split(self, video: VideoState) -> list[Clip]:
        source = video.listing.source
        statuses = self.rules.get_clip_statuses(video)
        video_split = self.rules.get_video_split(video, statuses)
        stored_splits_by_span = {}
        if not self.rules.reassign_splits:
            stored_splits_by_span = {get_time_span(row): row.split for row in video.stored_rows}

        def choose_split(status: ClipStatus) -> str:
            if status.is_unsegmented and self.splits_by_key.get(source) == SPLIT_BY_TIME:
                return SPLIT_BY_TIME
            split = status.stored_split or video_split
            if not split and status.is_permanently_rejected:
                split = stored_splits_by_span.get(get_time_span(status.clip))
            return split or self._get_split(source)

        return [status.clip._replace(split=status.clip.split or choose_split(status)) for status in statuses]

    def _get_split(self, key: str) -> str:
        return self._replace_unused_split(self.splits_by_key.get(key) or get_hashed_split(key), "train")

    def _replace_unused_split(self, split: str, replacement: str) -> str:
        return replacement if split == "test" and not self.rules.has_test_split else split
