"""The `ClipSelector` of `extract`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from lipreading.corpus.clip import BACKGROUND_LABEL, Clip, LabelConfig
from lipreading.corpus.selection import select_words
from lipreading.corpus.source import CorpusSource
from lipreading.engine.persisted_options import PersistedOptions
from lipreading.engine.planning.join import JoinedVideos
from lipreading.engine.planning.selection import ClipSelection, ClipSelector
from lipreading.errors import InvalidArgumentError
from lipreading.stages.selection.clip_status import SplitRules
from lipreading.stages.selection.split_assigner import SplitAssigner
from lipreading.stages.selection.statistics import CorpusStatistics, collect_statistics
from lipreading.table.snapshot import Table
from lipreading.text.collation import sort_alphabetically


def create_selector(
    dataset: Table,
    options: PersistedOptions,
    *,
    words: str | None,
    stratify_by_label: bool,
    emits_multiple_rows: Callable[[Clip], bool],
    has_test_split: bool = True,
) -> ClipSelector:
    """Return the selector for an extraction into `dataset`.

    Args:
        dataset: The output dataset, which need not exist yet.
        options: Holds --split-by and --min-clips, and their previous values.
        words: The value of --words.
        stratify_by_label: Whether each label should occur in every split, as words should and sentences cannot.
        emits_multiple_rows: Returns whether a clip is segmented into repetitions. It must be picklable.
        has_test_split: Whether to hold out a test split, which is useless without labels.
    """
    split_by = options.label_config.split_by
    previous_split_by = options.previous_label_config.split_by
    reassign_splits = split_by != previous_split_by
    if reassign_splits and words is not None and dataset.list_shards(dataset.primary_kind):
        raise InvalidArgumentError(
            f"Changing --split-by from {previous_split_by} to {split_by} reassigns every clip, "
            "so specify it without --words."
        )
    return _DatasetClipSelector(
        label_config=options.label_config,
        words=words,
        reassign_splits=reassign_splits,
        stratify_by_label=stratify_by_label,
        emits_multiple_rows=emits_multiple_rows,
        has_test_split=has_test_split,
    )


@dataclass(frozen=True, kw_only=True)
class _DatasetClipSelector(ClipSelector):
    label_config: LabelConfig
    words: str | None
    reassign_splits: bool
    stratify_by_label: bool
    emits_multiple_rows: Callable[[Clip], bool]
    has_test_split: bool

    def select_clips(self, corpus: CorpusSource, videos: JoinedVideos) -> ClipSelection:
        rules = self._create_rules(videos, self.reassign_splits)
        statistics = self._collect_statistics(corpus, videos, rules)
        selection = self._build_selection(statistics, rules)
        drops_all_labels = selection.dropped_labels and selection.dropped_labels.keys() == statistics.clip_counts.keys()
        if drops_all_labels and not videos.policy.provisional_sources:  # A resumed job must first withdraw its rows.
            [(label, clip_count)] = statistics.clip_counts.most_common(1)
            raise InvalidArgumentError(
                f"--min-clips {self.label_config.min_clips} excludes every word. "
                f"The most frequent, {label!r}, has {clip_count:,} clips."
            )
        return selection

    def finalize_selection(self, corpus: CorpusSource, videos: JoinedVideos) -> ClipSelection:
        rules = self._create_rules(videos, reassign_splits=False)  # The job has already reassigned them.
        return self._build_selection(self._collect_statistics(corpus, videos, rules), rules)

    def _create_rules(self, videos: JoinedVideos, reassign_splits: bool) -> SplitRules:
        return SplitRules(
            group_by_speaker=self.label_config.split_by == "speaker",
            reassign_splits=reassign_splits,
            stratify_by_label=self.stratify_by_label,
            emits_multiple_rows=self.emits_multiple_rows,
            policy=videos.policy,
            has_test_split=self.has_test_split,
        )

    def _collect_statistics(self, corpus: CorpusSource, videos: JoinedVideos, rules: SplitRules) -> CorpusStatistics:
        """Return the statistics of `videos`. They are empty if no option needs them, which saves a pass."""
        statistics = CorpusStatistics()
        if self.words is not None or self.label_config.min_clips > 1 or not corpus.has_predefined_splits:
            for partition_statistics in videos.aggregate_partitions(partial(collect_statistics, rules)):
                statistics.merge(partition_statistics)
        return statistics

    def _build_selection(self, statistics: CorpusStatistics, rules: SplitRules) -> ClipSelection:
        clip_counts = statistics.clip_counts
        rare_labels = {
            label
            for label, clip_count in clip_counts.items()
            if clip_count < self.label_config.min_clips and label not in (BACKGROUND_LABEL, "")
        }
        # A label with unsegmented recordings may still reach --min-clips, so its repetitions are extracted first.
        dropped_labels = rare_labels - statistics.incomplete_labels
        return ClipSelection(
            labels=None if self.words is None else frozenset(select_words(self.words, clip_counts)),
            dropped_labels={label: clip_counts[label] for label in sort_alphabetically(dropped_labels)},
            is_provisional=rare_labels != dropped_labels,
            partitioner=SplitAssigner.from_statistics(rules, statistics, dropped_labels),
        )
