"""Plans a job on the workers. The driver receives only the changes, and not the unchanged videos."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.scan import EmptyDirectory
from lipreading.corpus.source import CorpusSource, ManifestSource
from lipreading.engine.backends.base import ExecutionBackend
from lipreading.engine.backends.local import LocalBackend, LocalLimitExceededError
from lipreading.engine.config import JobConfig
from lipreading.engine.planning.corrections import Corrections
from lipreading.engine.planning.corruption import CorruptionReport, find_corrupt_shards
from lipreading.engine.planning.diff import count_unchanged_videos, diff_video, is_unchanged
from lipreading.engine.planning.excluded_clips import read_excluded_clips
from lipreading.engine.planning.exclusions import Exclusions
from lipreading.engine.planning.join import JoinedVideos, RecordGroup, VideoRecord, build_video_state, join_with_table
from lipreading.engine.planning.listing import list_corpus
from lipreading.engine.planning.plan import CorpusDiff, Plan, VideoWorkUnit
from lipreading.engine.planning.records import DiffPolicy, ListedVideo, StoredRow
from lipreading.engine.planning.selection import ClipSelection, ClipSelector
from lipreading.engine.stage import Stage
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.errors import InvalidInputError
from lipreading.table.snapshot import Table
from lipreading.utils.runtime import defer_garbage_collection

# Within these limits, planning in this process finishes before Spark would have started.
MAX_LOCALLY_PLANNED_CLIPS = 150_000
_MAX_LOCAL_LISTING_SECONDS = 4.0


@dataclass(frozen=True, kw_only=True)
class Planner:
    """Compares `corpus` with `table`. It writes nothing, and keeps no state between calls."""

    stage: Stage
    corpus: CorpusSource
    table: Table
    config: JobConfig
    label_config: LabelConfig
    selector: ClipSelector
    exclusions: Exclusions
    corrections: Corrections
    resumed_sources: frozenset[str] = frozenset()  # The provisional videos of an interrupted job.

    def plan_locally(self, table_probe: SharedStorageProbe) -> Plan | None:
        """Return a plan made in this process, or None if the job is too large.

        The size of a directory is known only during its listing, which is abandoned at the limit.
        """
        listed_count = len(self.corpus.clips) if isinstance(self.corpus, ManifestSource) else 0
        stored_count = sum(shard.row_count for shard in self.table.list_shards())
        if max(listed_count, stored_count) > MAX_LOCALLY_PLANNED_CLIPS:
            return None
        backend = LocalBackend(
            max_item_count=MAX_LOCALLY_PLANNED_CLIPS + stored_count, max_seconds=_MAX_LOCAL_LISTING_SECONDS
        )
        with suppress(LocalLimitExceededError):
            return self.plan(backend, table_probe)
        return None

    @defer_garbage_collection()
    def plan(self, backend: ExecutionBackend, table_probe: SharedStorageProbe) -> Plan:
        """Return the plan of the job. Raise `InvalidInputError` if the corpus appears empty or unmounted."""
        corruption = find_corrupt_shards(backend, self.table, table_probe, verify_all=self.config.repair)
        exclusions = self.exclusions.load_stored_ids(self.table, corruption.corrupt_data_shards)
        plan = self._build_plan(
            backend,
            table_probe,
            corruption,
            exclusions,
            select=self.selector.select_clips,
            provisional_sources=self.resumed_sources,
        )
        self._validate_corpus_has_clips(plan.diff)
        self._validate_prune(plan.diff)
        self.corrections.validate_requested_ids(plan.diff.matched_correction_ids)
        return plan

    def plan_withdrawal(self, backend: ExecutionBackend, table_probe: SharedStorageProbe, executed_plan: Plan) -> Plan:
        """Return the follow-up of an `executed_plan` whose selection was provisional.

        Its edits delete the rows that the job has just written for labels that the final selection drops.
        """
        return self._build_plan(
            backend,
            table_probe,
            CorruptionReport(),
            executed_plan.exclusions,
            select=self.selector.finalize_selection,
            provisional_sources=self.list_provisional_sources(executed_plan),
        )

    def list_provisional_sources(self, plan: Plan) -> frozenset[str]:
        """Return the videos whose first results are written by `plan`, or were written by the job that it resumes."""
        return self.resumed_sources.union(
            item.clip.source
            for unit in plan.diff.work_units
            for item in unit.load_items()
            if not any(row.is_result for row in item.replaced_rows)
        )

    def _build_plan(
        self,
        backend: ExecutionBackend,
        table_probe: SharedStorageProbe,
        corruption: CorruptionReport,
        exclusions: Exclusions,
        *,
        select: Callable[[CorpusSource, JoinedVideos], ClipSelection],
        provisional_sources: frozenset[str],
    ) -> Plan:
        policy = DiffPolicy(
            retry_rejects=self.config.retry_rejects,
            prune=self.config.prune or self.config.force_prune,
            excluded_ids=exclusions.ids,
            excluded_clips=read_excluded_clips(self.table, exclusions.ids),
            corrections=self.corrections.group_by_source(),
            requested_labels=self.corrections.requested_labels,
            corrected_labels=self.corrections.get_labels_by_id(),
            retryable_reasons=self.stage.get_retryable_reasons(),
            provisional_sources=provisional_sources,
        )
        listing = list_corpus(backend, self.corpus, self.label_config)
        groups = join_with_table(
            backend, listing.entries, table=self.table, table_probe=table_probe, corruption=corruption, stage=self.stage
        )
        videos = JoinedVideos(backend, groups, self.stage, policy)
        selection = select(self.corpus, videos)
        return Plan(
            diff=_diff_corpus(videos, selection),
            selection=selection,
            corruption=corruption,
            exclusions=exclusions,
            mismatched_directories=listing.mismatched_directories,
        )

    def _validate_corpus_has_clips(self, diff: CorpusDiff) -> None:
        if not diff.metrics.listed_clip_count and not diff.metrics.excluded_count:
            example = f", such as {diff.ignored_video_example}" if diff.ignored_video_example else ""
            raise InvalidInputError(
                f"No video in {self.corpus.root} has a label{example}. "
                "Put the videos in one directory per word, or list them in a manifest."
            )

    def _validate_prune(self, diff: CorpusDiff) -> None:
        sourceless_count = diff.metrics.sourceless_row_count
        stored_count = diff.metrics.stored_row_count
        if self.config.prune and not self.config.force_prune and sourceless_count > stored_count / 2:
            raise InvalidInputError(
                f"--prune aborted: the videos or alignments of {sourceless_count:,} of the {stored_count:,} "
                f"{self.stage.shard_kind} are missing from {self.corpus.root}.\n"
                "Check that SOURCE is correct and mounted. To delete those rows anyway, use --force-prune."
            )


def _diff_corpus(videos: JoinedVideos, selection: ClipSelection) -> CorpusDiff:
    arguments = videos.backend.broadcast((videos.stage, videos.policy, selection))

    def process_partition(groups: Iterable[RecordGroup]) -> Iterator[CorpusDiff]:
        with defer_garbage_collection():
            partition_diff = _diff_partition(groups, *arguments.get())
        yield partition_diff

    diff = CorpusDiff()
    for partition_diff in videos.groups.map_partitions(process_partition).collect():
        diff.merge(partition_diff)
    return diff


def _diff_partition(
    groups: Iterable[RecordGroup], stage: Stage, policy: DiffPolicy, selection: ClipSelection
) -> CorpusDiff:
    diff = CorpusDiff()
    selects_all = selection.labels is None and not selection.dropped_labels and not policy.excluded_ids
    can_skip_diff = selects_all and not policy.requested_labels
    unchanged_count = 0
    for source, group in groups:
        records = list(group)
        if can_skip_diff and source not in policy.corrections and _is_single_unchanged_clip(records, stage):
            unchanged_count += 1
            continue
        _count_listing_entries(diff, source, records)
        video = build_video_state(source, records, stage, policy, diff)
        video_diff = diff_video(video, policy, selection, diff.metrics)
        diff.edits += video_diff.edits
        if video_diff.work_items or video_diff.changed_sources:  # The driver does not need the other videos' names.
            diff.changed_sources |= video_diff.changed_sources
            diff.usable_sources |= video_diff.usable_sources
        if video_diff.work_items:
            diff.work_units.append(VideoWorkUnit.from_items(video, video_diff.work_items))
    count_unchanged_videos(diff.metrics, unchanged_count)
    return diff


def _is_single_unchanged_clip(records: list[VideoRecord], stage: Stage) -> bool:
    """Test for the common case of a rerun on LRW, several times faster than `diff_video` does."""
    match records:
        case [ListedVideo(_, fingerprint, [clip]), StoredRow() as row] | [
            StoredRow() as row,
            ListedVideo(_, fingerprint, [clip]),
        ]:
            if fingerprint and clip.split and not clip.is_image_sequence:
                suffix = stage.get_config_fingerprint([clip]) + stage.get_revision([clip])
                return is_unchanged(clip, fingerprint + suffix, row)
    return False


def _count_listing_entries(diff: CorpusDiff, source: str, records: list[VideoRecord]) -> None:
    for record in records:
        match record:
            case EmptyDirectory():
                diff.empty_directories.append(source)
            case ListedVideo() if not record.clips:
                diff.metrics.ignored_video_count += 1
                diff.ignored_video_example = source
            case ListedVideo() if record.clips[0].is_image_sequence:
                diff.metrics.image_sequence_count += 1
