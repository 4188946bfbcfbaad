"""Commits staged shards while other tasks run. It also schedules the shard rewrites of edits and of compaction."""

import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

from lipreading.engine.backends.base import TaskPool
from lipreading.engine.planning.records import RowEdit
from lipreading.table.compaction import RowEdits, plan_final_compaction, plan_incremental_compaction, rewrite_shards
from lipreading.table.shard import Shard
from lipreading.table.shard_writer import StagingArea
from lipreading.table.transaction import TableWriter

_COMMIT_INTERVAL_SECONDS = 2.0  # One commit then covers many tasks, which keeps the log short.
_BACKPRESSURE_SECONDS = 10.0


@dataclass(eq=False)
class _Transaction:
    """Changes that must be committed atomically. One commit may contain several transactions."""

    added: list[Shard] = field(default_factory=list)
    removed: list[Shard] = field(default_factory=list)
    clip_count: int = 0  # The listed clips that it completes.
    edits: dict[str, RowEdits] = field(default_factory=dict)  # By the shard's path at planning time.
    pending_rewrite_count: int = 0


class _Rewrite(NamedTuple):
    shards: list[Shard]
    edits: RowEdits
    planned_path: str | None  # The shard's path at planning time, or None for compaction.


class Committer:
    """Moves each transaction through four states: waiting for earlier edits, rewriting, ready, and committing."""

    def __init__(self, task_pool: TaskPool, writer: TableWriter) -> None:
        self.committed_clip_count = 0
        self._task_pool = task_pool
        self._writer = writer
        # Edits name a shard by its path at planning time, but a rewrite moves its rows to new shards.
        self._current_shards_by_path = {shard.path: [shard] for shard in writer.table.list_shards()}
        self._initial_shards = set(writer.table.list_shards())
        self._compactable_shards: set[Shard] = set()  # Committed by this job, and not the target of any edit.
        self._waiting = _Transaction()
        self._rewriting: dict[str, _Transaction] = {}  # By the path of the first shard of a rewrite.
        self._ready: list[_Transaction] = []
        self._committing: list[_Transaction] = []
        self._commit_executor = ThreadPoolExecutor(1)
        self._commit_future: Future[None] | None = None
        self._commit_start_time = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        """Commit the transactions that are ready, so that a failed job keeps its finished work."""
        with self._commit_executor, suppress(Exception):
            self._finish_commit()
            self._start_commit()
            self._finish_commit()

    def add_planned_edits(self, edits: list[RowEdit], corrupt_index_shards: list[Shard]) -> None:
        """Start a transaction for each shard of `edits` and `corrupt_index_shards`, before any task result."""
        edits_by_path: dict[str, RowEdits] = {shard.path: {} for shard in corrupt_index_shards}
        _add_edits(edits_by_path, edits)
        self._start_edits([_Transaction(edits={path: row_edits}) for path, row_edits in edits_by_path.items()])

    def add_task_result(self, shards: list[Shard], edits: list[RowEdit], clip_count: int) -> None:
        """Queue the new `shards` of a task, to be committed atomically with the `edits` that delete replaced rows."""
        if not edits:
            self._ready.append(_Transaction(added=shards, clip_count=clip_count))
            return
        self._waiting.added += shards
        self._waiting.clip_count += clip_count
        _add_edits(self._waiting.edits, edits)

    def advance(self, expects_more_results: bool) -> bool:
        """Start every rewrite and commit that can start, without blocking. Return whether any is unfinished."""
        if self._commit_future and self._commit_future.done():
            self._finish_commit()
            if expects_more_results:
                self._start_compaction(plan_incremental_compaction(self._compactable_shards))
        in_progress = [*self._rewriting.values(), *self._ready, *self._committing]
        if self._waiting.edits and not any(transaction.edits for transaction in in_progress):
            self._start_edits([self._waiting])
            self._waiting = _Transaction()
        is_due = time.monotonic() >= self._commit_start_time + _COMMIT_INTERVAL_SECONDS
        is_batch_complete = not expects_more_results and not self._rewriting
        if not self._commit_future and (is_due or is_batch_complete):
            self._start_commit()
        if not expects_more_results and not self._is_busy:
            shards = self._writer.table.list_shards()
            self._start_compaction(plan_final_compaction(shards, set(shards) - self._initial_shards))
        return self._is_busy

    @property
    def has_backpressure(self) -> bool:
        """Whether the current commit is slow. More tasks would then only add to the work that a crash loses."""
        return bool(self._commit_future) and time.monotonic() > self._commit_start_time + _BACKPRESSURE_SECONDS

    @property
    def _is_busy(self) -> bool:
        return bool(self._rewriting or self._ready or self._commit_future)

    def _start_commit(self) -> None:
        if not self._ready:
            return
        self._committing = self._ready
        self._ready = []
        added = [shard for transaction in self._committing for shard in transaction.added]
        removed = [shard for transaction in self._committing for shard in transaction.removed]
        self._commit_start_time = time.monotonic()
        self._commit_future = self._commit_executor.submit(self._writer.commit, added, removed)
        self._commit_future.add_done_callback(lambda _: self._task_pool.interrupt_wait())

    def _finish_commit(self) -> None:
        if not self._commit_future:
            return
        self._commit_future.result()  # After a failure, the future stays set and blocks all further commits.
        edit_targets = {
            shard
            for transaction in self._committing
            for path in transaction.edits
            for shard in self._current_shards_by_path[path]
        }
        for transaction in self._committing:
            self.committed_clip_count += transaction.clip_count
            self._compactable_shards.update(set(transaction.added) - edit_targets)
        self._commit_future = None
        self._committing = []

    def _start_edits(self, transactions: list[_Transaction]) -> None:
        rewrites = [
            (transaction, _Rewrite(self._current_shards_by_path[path], edits, path))
            for transaction in transactions
            for path, edits in transaction.edits.items()
            if self._current_shards_by_path[path]
        ]
        self._start_rewrites(rewrites)
        self._ready += [transaction for transaction in transactions if not transaction.pending_rewrite_count]

    def _start_compaction(self, shard_groups: list[list[Shard]]) -> None:
        self._compactable_shards.difference_update(*shard_groups)
        self._start_rewrites([(_Transaction(), _Rewrite(shards, {}, None)) for shards in shard_groups])

    def _start_rewrites(self, rewrites: list[tuple[_Transaction, _Rewrite]]) -> None:
        for transaction, rewrite in rewrites:
            transaction.removed += rewrite.shards
            transaction.pending_rewrite_count += 1
            self._rewriting[rewrite.shards[0].path] = transaction
        self._task_pool.submit(
            partial(_run_rewrite, self._writer.staging), [rewrite for _, rewrite in rewrites], self._finish_rewrite
        )

    def _finish_rewrite(self, rewrite: _Rewrite, new_shards: list[Shard]) -> None:
        transaction = self._rewriting.pop(rewrite.shards[0].path)
        transaction.added += new_shards
        transaction.pending_rewrite_count -= 1
        if rewrite.planned_path:
            self._current_shards_by_path[rewrite.planned_path] = new_shards
        if not transaction.pending_rewrite_count:
            self._ready.append(transaction)


def _add_edits(edits_by_path: dict[str, RowEdits], edits: list[RowEdit]) -> None:
    """Add `edits` to `edits_by_path`. The edits of one row are merged, and a deletion takes precedence."""
    for shard_path, clip_id, new_values in edits:
        shard_edits = edits_by_path.setdefault(shard_path, {})
        earlier_values = shard_edits.get(clip_id, {})
        shard_edits[clip_id] = None if earlier_values is None or new_values is None else earlier_values | new_values


def _run_rewrite(staging: StagingArea, rewrite: _Rewrite) -> list[Shard]:
    return rewrite_shards(staging, rewrite.shards, rewrite.edits)
