"""Counts the clips of each label, and the groups of clips that share a split, over the whole corpus."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

from lipreading.corpus.splits import SPLIT_BY_TIME, SplitGroup, get_hashed_split
from lipreading.engine.planning.records import StoredRow, VideoState, get_time_span
from lipreading.stages.selection.clip_status import ClipStatus, SplitRules


class _Precedence(IntEnum):
    """Orders the stored rows that determine a speaker's split. The lowest value takes precedence."""

    LISTED = auto()
    UNLISTED = auto()
    RENAMED = auto()  # The row was stored under another speaker's name.


class _StoredSpeakerSplit(NamedTuple):
    speaker: str
    precedence: _Precedence
    split: str


@dataclass
class CorpusStatistics:
    clip_counts: Counter[str] = field(default_factory=Counter)  # By label. Each repetition counts as a clip.
    incomplete_labels: set[str] = field(default_factory=set)  # They have recordings that are not yet segmented.
    group_counts: Counter[SplitGroup] = field(default_factory=Counter)
    stored_speaker_splits: set[_StoredSpeakerSplit] = field(default_factory=set)
    co_occurring_speakers: set[str] = field(default_factory=set)  # They share a video with another speaker.

    def merge(self, other: CorpusStatistics) -> None:
        self.clip_counts.update(other.clip_counts)
        self.incomplete_labels |= other.incomplete_labels
        self.group_counts.update(other.group_counts)
        self.stored_speaker_splits |= other.stored_speaker_splits
        self.co_occurring_speakers |= other.co_occurring_speakers

    def add_video(self, video: VideoState, rules: SplitRules) -> None:
        statuses = rules.get_clip_statuses(video)
        for status in statuses:
            self.clip_counts[status.clip.label] += status.row_count or 0
            if status.row_count is None:
                self.incomplete_labels.add(status.clip.label)
        unlisted_rows = []
        if not rules.reassign_splits and not rules.policy.prune:  # They stay in their splits, so they count.
            listed_spans = set(map(get_time_span, video.listing.clips))
            unlisted_rows = [
                row for row in video.stored_rows if row.is_result and get_time_span(row) not in listed_spans
            ]
        if rules.group_by_speaker:
            self._add_speaker_groups(statuses, unlisted_rows, rules)
        else:
            self._add_video_group(video, statuses, unlisted_rows, rules)

    def build_speaker_groups(self) -> list[SplitGroup]:
        """Return one group for each speaker, with the strata of all their videos, and their split if it is fixed."""
        strata_by_speaker = defaultdict[str, set[str]](set)
        for group in self.group_counts:
            strata_by_speaker[group.key] |= group.words
        stored_by_speaker = defaultdict[str, list[_StoredSpeakerSplit]](list)
        for stored in sorted(self.stored_speaker_splits):
            stored_by_speaker[stored.speaker].append(stored)
        return [
            SplitGroup(speaker, frozenset(strata), self._get_fixed_split(speaker, stored_by_speaker[speaker]))
            for speaker, strata in strata_by_speaker.items()
        ]

    def _get_fixed_split(self, speaker: str, stored_splits: list[_StoredSpeakerSplit]) -> str | None:
        """Return the split of `speaker` from their sorted `stored_splits`, or None if balancing may choose it."""
        splits = [stored.split for stored in stored_splits if stored.precedence == stored_splits[0].precedence]
        # Several splits mean that the rows were split by video, and that their reassignment was interrupted.
        if len(splits) == 1:
            return splits[0]
        return get_hashed_split(speaker) if speaker in self.co_occurring_speakers else None

    def _add_video_group(
        self, video: VideoState, statuses: list[ClipStatus], unlisted_rows: list[StoredRow], rules: SplitRules
    ) -> None:
        usable_statuses = [status for status in statuses if not status.is_permanently_rejected]
        clips = [status.clip for status in usable_statuses]
        listed_split = next((clip.split for clip in clips if clip.split), None)
        is_unsegmented = not listed_split and any(status.is_unsegmented for status in usable_statuses)
        split = listed_split or rules.get_video_split(video, statuses)
        # A video whose split is fixed needs no key, so equal groups collapse into one count.
        key = video.listing.source if is_unsegmented or not split else ""
        labels = [*(clip.label for clip in clips), *(row.label for row in unlisted_rows)]
        self.group_counts[SplitGroup(key, frozenset(map(rules.get_stratum, labels)), split, is_unsegmented)] += 1

    def _add_speaker_groups(
        self, statuses: list[ClipStatus], unlisted_rows: list[StoredRow], rules: SplitRules
    ) -> None:
        strata_by_speaker: dict[str, set[str]] = {}
        for status in statuses:
            speaker = str(status.clip.speaker)
            strata = strata_by_speaker.setdefault(speaker, set())
            if not status.is_permanently_rejected:
                strata.add(rules.get_stratum(status.clip.label))
            if status.stored_split and status.stored_split != SPLIT_BY_TIME:
                precedence = _Precedence.LISTED if status.stored_speaker == speaker else _Precedence.RENAMED
                self.stored_speaker_splits.add(_StoredSpeakerSplit(speaker, precedence, status.stored_split))
        if len(strata_by_speaker) > 1:
            self.co_occurring_speakers.update(strata_by_speaker)
        for row in unlisted_rows:
            if row.speaker:
                strata_by_speaker.setdefault(row.speaker, set()).add(rules.get_stratum(row.label))
                self.stored_speaker_splits.add(_StoredSpeakerSplit(row.speaker, _Precedence.UNLISTED, row.split))
        for speaker, strata in strata_by_speaker.items():
            self.group_counts[SplitGroup(speaker, frozenset(strata))] += 1


def collect_statistics(rules: SplitRules, videos: Iterable[VideoState]) -> CorpusStatistics:
    statistics = CorpusStatistics()
    for video in videos:
        statistics.add_video(video, rules)
    return statistics
