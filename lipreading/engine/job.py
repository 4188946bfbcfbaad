"""Runs a job: recovers the table, plans, chooses a backend, executes the plan, and reports the result."""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from lipreading.engine.backends.base import ExecutionBackend
from lipreading.engine.backends.local import LocalBackend
from lipreading.engine.config import JobConfig, ProgressCallback, is_spark_submit
from lipreading.engine.execution import execute_diff
from lipreading.engine.metrics import JobResult, VideoCounts
from lipreading.engine.persisted_options import PersistedOptions
from lipreading.engine.planning.corrections import Corrections, commit_corrections, commit_undone_corrections
from lipreading.engine.planning.excluded_clips import commit_excluded_clips
from lipreading.engine.planning.exclusions import Exclusions
from lipreading.engine.planning.listing import create_corpus_probe
from lipreading.engine.planning.plan import CorpusDiff, Plan
from lipreading.engine.planning.planner import Planner
from lipreading.engine.planning.provisional import commit_provisional_sources, read_provisional_sources
from lipreading.engine.planning.records import ChangeSet
from lipreading.engine.planning.selection import ClipSelector
from lipreading.engine.replacements import check_replacements
from lipreading.engine.stage import Stage
from lipreading.engine.storage_probe import SharedStorageProbe
from lipreading.engine.task import TaskContext
from lipreading.errors import LipreadingError
from lipreading.storage.base import get_fingerprint_size
from lipreading.storage.location import Location
from lipreading.table.compaction import plan_final_compaction
from lipreading.table.log import create_concurrent_write_error
from lipreading.table.snapshot import Table
from lipreading.table.transaction import TableWriter
from lipreading.text.collation import sort_alphabetically
from lipreading.utils.concurrency import MAX_COMPUTE_THREADS
from lipreading.utils.operating_system import require_posix
from lipreading.utils.runtime import defer_garbage_collection

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Within these limits, this process finishes the work before Spark would have started.
_MAX_LOCAL_CLIPS = 200
_MAX_LOCAL_READ_BYTES = 2**25
_MAX_LOCAL_SHARD_REWRITES = 16


class _ExecutionResult(NamedTuple):
    task_statistics: ChangeSet
    final_plan: Plan  # It differs from the executed plan only if the selection was provisional.


def run_job(
    stage: Stage,
    source: Location,
    table: Table,
    config: JobConfig,
    options: PersistedOptions,
    *,
    selector: ClipSelector | None = None,
    exclude: str | None = None,
    readmit: str | None = None,
    requested_labels: Mapping[str, str] | None = None,
    on_progress: ProgressCallback | None = None,
    session: SparkSession | None = None,
) -> JobResult:
    """Run `stage` on the clips of `source` that `table` lacks or has outdated rows for, and commit the new rows.

    Args:
        stage: Converts clips to rows. The caller has already applied `options.stage_options` to it.
        source: A corpus directory, a manifest or an alignment table.
        table: The output table, which need not exist yet.
        config: The execution options.
        options: The result of `resolve_options`, which is stored with every commit.
        selector: Chooses the labels to process, and assigns partitions. The default selects every listed clip.
        exclude: The path of a file of clip ids to delete, and to skip in later jobs.
        readmit: The path of a file of clip ids to stop excluding.
        requested_labels: Labels by id, which override those of `source` in later jobs too. An empty one undoes that.
        on_progress: Called on the driver whenever more clips are committed.
        session: The Spark session to use. By default, Spark is started only if the job needs it.
    """
    if not config.dry_run:
        require_posix()
    with defer_garbage_collection():
        exclusions = Exclusions.from_files(exclude, readmit)
        corpus = stage.open_corpus(source, options.label_config)
    planner = Planner(
        stage=stage,
        corpus=corpus,
        table=table,
        config=config,
        label_config=options.label_config,
        selector=selector or ClipSelector(),
        exclusions=exclusions,
        corrections=Corrections.read(table, requested_labels or {}, options.label_config),
        resumed_sources=read_provisional_sources(table, str(corpus.root)),
    )
    commit_metadata = {"source": str(corpus.root), **options.to_json(), **corpus.commit_metadata}
    # Other jobs find the videos of a source table through its last commit, so that must name their current location.
    has_moved = table.is_job_source and table.log.commit_metadata[-1:] != [commit_metadata]
    writer = TableWriter(table, commit_metadata)
    try:
        has_new_metadata = options.has_changed or has_moved
        job = _Job(planner, writer, commit_metadata, has_new_metadata=has_new_metadata, on_progress=on_progress)
        return job.run(session)
    except LipreadingError, FileNotFoundError:
        # A job that takes over the table deletes this job's staged files, which surfaces as various errors.
        if writer.is_superseded():
            raise create_concurrent_write_error(table.job_name, table.display_name) from None
        raise
    finally:
        if not config.dry_run:
            writer.remove_empty_directories()


class _Job:
    def __init__(
        self,
        planner: Planner,
        writer: TableWriter,
        commit_metadata: dict[str, Any],
        *,
        has_new_metadata: bool,
        on_progress: ProgressCallback | None,
    ) -> None:
        self._planner = planner
        self._config = planner.config
        self._writer = writer
        self._commit_metadata = commit_metadata
        self._has_new_metadata = has_new_metadata
        self._on_progress = on_progress

    def run(self, session: SparkSession | None) -> JobResult:
        table = self._writer.table
        with ExitStack() as stack:
            if self._config.dry_run:
                table_probe = SharedStorageProbe()
                orphan_files = table.find_orphan_files().copies
            else:
                sentinel_file = stack.enter_context(self._writer.create_sentinel_file())
                table_probe = SharedStorageProbe(sentinel_file, table.argument_name)
                orphan_files = self._writer.recover()

            @cache
            def get_spark_backend() -> ExecutionBackend:
                from lipreading.engine.backends.spark.backend import open_spark_backend

                return stack.enter_context(open_spark_backend(self._config.master, session))

            local_plan = None if _is_spark_requested(self._config, session) else self._planner.plan_locally(table_probe)
            plan = local_plan or self._planner.plan(get_spark_backend(), table_probe)
            execution = _ExecutionResult(ChangeSet(), plan)
            if self._config.dry_run:
                plan = self._check_replacements(LocalBackend() if local_plan else get_spark_backend(), plan)
            elif self._has_changes(plan):
                backend = LocalBackend() if local_plan and _fits_local_backend(plan) else get_spark_backend()
                # With one corpus directory no conflict is possible, and the tasks count the replaced rows.
                if set(table.source_roots) - {str(self._planner.corpus.root)}:
                    plan = self._check_replacements(backend, plan)
                execution = self._execute_plan(backend, plan, table_probe)
        return self._build_result(plan, execution, len(orphan_files))

    def _check_replacements(self, backend: ExecutionBackend, plan: Plan) -> Plan:
        root = self._planner.corpus.root
        diff = check_replacements(backend, plan.diff, self._writer.table, root, self._config)
        return replace(plan, diff=diff)

    def _has_changes(self, plan: Plan) -> bool:
        return bool(
            plan.diff.work_units
            or plan.diff.edits
            or plan.diff.new_excluded_clips
            or plan.diff.new_corrections
            or plan.diff.undone_correction_ids
            or plan.corruption.has_corruption
            or plan.exclusions.has_changed
            or self._has_new_metadata
            or self._planner.resumed_sources
            or self._writer.list_stale_staging_directories()
            or plan_final_compaction(self._writer.table.list_shards())
        )

    def _execute_plan(self, backend: ExecutionBackend, plan: Plan, table_probe: SharedStorageProbe) -> _ExecutionResult:
        writer = self._writer
        stage = self._planner.stage
        corpus = self._planner.corpus
        writer.acquire_ownership()
        provisional_sources = self._planner.resumed_sources
        if plan.selection.is_provisional and self._planner.label_config.min_clips > 1:
            provisional_sources = self._planner.list_provisional_sources(plan)
        if provisional_sources:
            commit_provisional_sources(writer.table, self._commit_metadata, provisional_sources)
        if plan.corruption.corrupt_data_shards:
            writer.quarantine_shards(plan.corruption.corrupt_data_shards)
        if plan.diff.new_excluded_clips:
            commit_excluded_clips(writer.table, self._commit_metadata, plan.diff.new_excluded_clips)
        if plan.diff.new_corrections:
            commit_corrections(writer.table, self._commit_metadata, plan.diff.new_corrections)
        if plan.exclusions.has_changed:
            # This precedes any deletion, so that a job resumed after a crash neither restores nor keeps such a row.
            plan.exclusions.commit(writer)
        with backend.distribute_files(stage.artifacts if plan.diff.work_units else {}) as resolve_artifacts:
            context = TaskContext(
                stage=stage,
                resolve_artifacts=resolve_artifacts,
                corpus_root=corpus.root,
                corpus_probe=create_corpus_probe(corpus),
                table_probe=table_probe,
                staging=writer.staging,
                decode_timeout_seconds=self._config.hang_seconds,
                excluded_ids=backend.broadcast(plan.exclusions.ids),
                corrected_labels=backend.broadcast(self._planner.corrections.get_labels_by_id()),
                partitioner=backend.broadcast(plan.selection.partitioner),
            )
            task_statistics = execute_diff(
                backend,
                writer,
                plan.diff,
                context=context,
                corrupt_index_shards=plan.corruption.corrupt_index_shards,
                on_progress=self._on_progress,
            )
        final_plan = plan
        if plan.selection.is_provisional:
            final_plan = self._planner.plan_withdrawal(backend, table_probe, plan)
            execute_diff(
                backend, writer, CorpusDiff(edits=final_plan.diff.edits), context=context, corrupt_index_shards=[]
            )
            metrics = task_statistics.metrics
            metrics.withdrawn_count = final_plan.diff.metrics.withdrawn_count
            metrics.written_row_count = max(0, metrics.written_row_count - metrics.withdrawn_count)
        if provisional_sources:
            commit_provisional_sources(writer.table, self._commit_metadata, frozenset())
        if plan.diff.undone_correction_ids:
            # This follows the edits, since only its correction knows the original label of an unlisted row.
            commit_undone_corrections(writer.table, self._commit_metadata, plan.diff.undone_correction_ids)
        writer.finish()
        return _ExecutionResult(task_statistics, final_plan)

    def _build_result(self, plan: Plan, execution: _ExecutionResult, orphan_file_count: int) -> JobResult:
        totals = ChangeSet()
        totals.merge_statistics(plan.diff)
        totals.merge_statistics(execution.task_statistics)
        if self._config.dry_run:  # Every video with work counts as done, unless it is missing.
            for unit in plan.diff.work_units:
                source = unit.source
                totals.changed_sources.add(source)
                if unit.fingerprint is not None:
                    totals.usable_sources.add(source)
        corrected_ids = self._planner.corrections.get_labels_by_id().keys() - plan.diff.undone_correction_ids
        return JobResult(
            metrics=totals.metrics,
            videos=VideoCounts(
                done_count=len(totals.changed_sources & totals.usable_sources),
                rejected_count=len(totals.changed_sources - totals.usable_sources),
                skipped_count=totals.metrics.listed_video_count - len(totals.changed_sources),
            ),
            replaced_row_count=len(totals.superseded_ids),
            corrupt_shard_count=len(plan.corruption.corrupt_data_shards),
            orphan_file_count=orphan_file_count,
            ignored_video_example=plan.diff.ignored_video_example,
            empty_directories=sort_alphabetically(plan.diff.empty_directories),
            mismatched_directories=execution.final_plan.mismatched_directories,
            dropped_labels=execution.final_plan.selection.dropped_labels,
            replaced_corrected_ids=sorted(totals.superseded_ids.intersection(corrected_ids)),
            unknown_ids=plan.exclusions.list_unknown_entries(totals.matched_excluded_ids),
        )


def _is_spark_requested(config: JobConfig, session: SparkSession | None) -> bool:
    """Return whether the caller chose Spark, through `config`, `session`, spark-submit or an active context."""
    if config.master or session is not None or is_spark_submit():
        return True
    if sys.modules.get("pyspark") is None:  # There is no active context, and importing PySpark is slow.
        return False
    from lipreading.engine.backends.spark.internals import get_active_context

    return get_active_context() is not None


def _fits_local_backend(plan: Plan) -> bool:
    units = plan.diff.work_units
    rewritten_paths = {edit.shard_path for edit in plan.diff.edits}
    rewritten_paths.update(path for unit in units for path in unit.shard_paths)
    read_bytes = 0
    if len(units) > MAX_COMPUTE_THREADS:  # More cores cannot speed up fewer videos, however large they are.
        read_bytes = sum(get_fingerprint_size(unit.fingerprint) or 0 for unit in units)
    return (
        plan.diff.clip_count <= _MAX_LOCAL_CLIPS
        and read_bytes <= _MAX_LOCAL_READ_BYTES
        and len(rewritten_paths) + len(plan.corruption.corrupt_index_shards) <= _MAX_LOCAL_SHARD_REWRITES
    )
