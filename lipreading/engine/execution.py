"""The driver's event loop: it submits tasks, and passes their results to the committer."""

from functools import partial

from lipreading.engine.backends.base import ExecutionBackend
from lipreading.engine.committer import Committer
from lipreading.engine.config import ProgressCallback
from lipreading.engine.planning.plan import CorpusDiff
from lipreading.engine.planning.records import ChangeSet
from lipreading.engine.scheduler import TaskScheduler, TaskSpec
from lipreading.engine.task import TaskContext, TaskResult, run_task
from lipreading.table.shard import Shard
from lipreading.table.transaction import TableWriter

_POLL_INTERVAL_SECONDS = 0.25  # New executors are noticed within this time.


def execute_diff(
    backend: ExecutionBackend,
    writer: TableWriter,
    diff: CorpusDiff,
    *,
    context: TaskContext,
    corrupt_index_shards: list[Shard],
    on_progress: ProgressCallback | None = None,
) -> ChangeSet:
    """Commit the edits and the work of `diff`, and rewrite `corrupt_index_shards`. Return the task statistics."""
    scheduler = TaskScheduler(diff.work_units)
    task_statistics = ChangeSet()
    total_clip_count = diff.clip_count
    reported_clip_count = None

    def handle_result(task: TaskSpec, result: TaskResult) -> None:
        scheduler.record_completion(task, result.remaining_units, result.elapsed_seconds)
        task_statistics.merge_statistics(result.changes)
        completed_count = task.clip_count - sum(unit.clip_count for unit in result.remaining_units)
        committer.add_task_result(result.shards, result.changes.edits, completed_count)

    with backend.create_task_pool() as task_pool, Committer(task_pool, writer) as committer:
        committer.add_planned_edits(diff.edits, corrupt_index_shards)
        while True:
            # The committer runs first, so that its rewrites precede new tasks in Spark's queue.
            is_committing = committer.advance(expects_more_results=not scheduler.is_done)
            if on_progress is not None and total_clip_count and reported_clip_count != committer.committed_clip_count:
                reported_clip_count = committer.committed_clip_count
                on_progress(reported_clip_count, total_clip_count)
            if scheduler.is_done and not is_committing:
                return task_statistics
            if not committer.has_backpressure:
                tasks = scheduler.schedule_tasks(backend.slot_count, backend.has_dynamic_allocation)
                task_pool.submit(partial(run_task, context), tasks, handle_result)
            task_pool.process_results(_POLL_INTERVAL_SECONDS)
