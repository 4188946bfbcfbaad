"""Divides the work into tasks, so that every slot is busy and all slots finish at about the same time."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass

from lipreading.engine.planning.plan import VideoWorkUnit

# These two apply until the throughput is measured. Short tasks report errors and progress early.
_INITIAL_TASK_SECONDS = 3.0
_INITIAL_CLIPS_PER_SECOND = 300.0  # An overestimate is cheap, because a task returns the clips that it does not reach.
_MIN_TASK_SECONDS = 0.5
_MAX_THROTTLE_SECONDS = 4.5
_MAX_TASK_SECONDS = 20.0
_TIME_BUDGET_FACTOR = 1.2  # A task stops after this multiple of its expected duration.
_MAX_CLIPS_PER_TASK = 20_000
_MAX_REWRITTEN_SHARDS_PER_TASK = 8
_MAX_TASKS_PER_SECOND = 100  # The driver can commit this many without delay.
_PENDING_TASKS_PER_SLOT = 2
_PENDING_TASKS_PER_SLOT_TO_SCALE_UP = 8


@dataclass(frozen=True, eq=False)
class TaskSpec:
    """The input of one task."""

    work_units: list[VideoWorkUnit]
    clip_count: int
    time_budget_seconds: float  # After this time, the task returns its remaining work.


class TaskScheduler:
    def __init__(self, work_units: list[VideoWorkUnit]) -> None:
        # A task stays in one partition if it can, and so writes one large shard instead of several small ones.
        self._queues_by_partition = defaultdict[str | None, deque[VideoWorkUnit]](deque)
        for unit in sorted(work_units, key=lambda unit: unit.sort_key):
            self._queues_by_partition[unit.partition].append(unit)
        self._queued_clip_count = sum(unit.clip_count for unit in work_units)
        self._pending_tasks: set[TaskSpec] = set()
        # These sums decay exponentially. Their ratio is the recent throughput of one slot.
        self._recent_clip_count = 0.0
        self._recent_seconds = 0.0
        self._slot_count = 1
        # Rows that replace others are committed after a shard rewrite, which queues behind the pending tasks.
        self._has_replacements = any(unit.shard_paths for unit in work_units)

    @property
    def is_done(self) -> bool:
        return not self._queued_clip_count and not self._pending_tasks

    def schedule_tasks(self, slot_count: int, has_dynamic_allocation: bool = False) -> list[TaskSpec]:
        """Return the tasks to submit now. With `has_dynamic_allocation`, a longer backlog requests more executors."""
        self._slot_count = slot_count
        clips_per_second = self._recent_clip_count / self._recent_seconds if self._recent_clip_count else None
        should_scale_up = has_dynamic_allocation and clips_per_second and not self._has_replacements
        tasks_per_slot = _PENDING_TASKS_PER_SLOT_TO_SCALE_UP if should_scale_up else _PENDING_TASKS_PER_SLOT
        capacity = slot_count * tasks_per_slot - len(self._pending_tasks)
        if capacity < slot_count / 4:  # Tasks are batched, because each Spark job costs the driver a thread and time.
            return []
        if clips_per_second:
            tasks = self._create_adaptive_tasks(capacity, clips_per_second)
        else:
            tasks = self._create_initial_tasks(capacity)
        self._pending_tasks.update(tasks)
        return tasks

    def record_completion(self, task: TaskSpec, remaining_units: list[VideoWorkUnit], elapsed_seconds: float) -> None:
        """Requeue the `remaining_units` of `task`, and update the throughput with its `elapsed_seconds`."""
        self._pending_tasks.remove(task)
        remaining_clip_count = sum(unit.clip_count for unit in remaining_units)
        self._queued_clip_count += remaining_clip_count
        for unit in reversed(remaining_units):
            self._queues_by_partition[unit.partition].appendleft(unit)
        decay = 1 - 1 / (2 * self._slot_count)
        self._recent_clip_count = decay * self._recent_clip_count + task.clip_count - remaining_clip_count
        self._recent_seconds = decay * self._recent_seconds + max(elapsed_seconds, 1e-3)

    def _create_initial_tasks(self, max_task_count: int) -> list[TaskSpec]:
        tasks: list[TaskSpec] = []
        clip_count = min(self._queued_clip_count / max_task_count, _INITIAL_CLIPS_PER_SECOND * _INITIAL_TASK_SECONDS)
        while self._queued_clip_count and len(tasks) < max_task_count:
            tasks.append(self._dequeue_task(math.ceil(clip_count), _INITIAL_TASK_SECONDS))
        return tasks

    def _create_adaptive_tasks(self, max_task_count: int, clips_per_second: float) -> list[TaskSpec]:
        tasks: list[TaskSpec] = []
        expected_requeue_count = sum(
            max(0, task.clip_count - clips_per_second * task.time_budget_seconds) for task in self._pending_tasks
        )
        while self._queued_clip_count and len(tasks) < max_task_count:
            seconds = self._get_task_seconds((self._queued_clip_count + expected_requeue_count) / clips_per_second)
            clip_count = min(clips_per_second * seconds, _MAX_CLIPS_PER_TASK)
            tasks.append(self._dequeue_task(math.ceil(clip_count), _TIME_BUDGET_FACTOR * seconds))
        return tasks

    def _get_task_seconds(self, remaining_seconds: float) -> float:
        """Return one slot's fraction of `remaining_seconds`, within limits, so that tasks get shorter near the end."""
        min_seconds = _MIN_TASK_SECONDS + min(self._slot_count / _MAX_TASKS_PER_SECOND, _MAX_THROTTLE_SECONDS)
        max_seconds = _MAX_TASK_SECONDS / 2 if self._has_replacements else _MAX_TASK_SECONDS
        return min(max(remaining_seconds / self._slot_count, min_seconds), max_seconds)

    def _dequeue_task(self, target_clip_count: int, time_budget_seconds: float) -> TaskSpec:
        units = []
        clip_count = 0
        shard_paths: set[str] = set()
        queue = deque[VideoWorkUnit]()
        while (
            clip_count < min(target_clip_count, self._queued_clip_count)
            and len(shard_paths) < _MAX_REWRITTEN_SHARDS_PER_TASK
        ):
            if not queue:
                nonempty_queues = filter(None, self._queues_by_partition.values())
                queue = min(nonempty_queues, key=lambda candidate: candidate[0].sort_key)
            unit = queue.popleft()
            needed_count = target_clip_count - clip_count
            if unit.clip_count > needed_count and unit.is_splittable:
                queue.appendleft(unit._replace(pickled_items=unit.pickled_items[needed_count:]))
                unit = unit._replace(pickled_items=unit.pickled_items[:needed_count])
            units.append(unit)
            clip_count += unit.clip_count
            shard_paths.update(unit.shard_paths)
        self._queued_clip_count -= clip_count
        return TaskSpec(units, clip_count, time_budget_seconds)
