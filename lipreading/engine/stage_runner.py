"""Runs a stage in a sandbox. Each worker thread keeps its runner between tasks, so that models are loaded once."""

import io
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from lipreading.corpus.clip import Clip
from lipreading.engine.sandbox import Sandbox
from lipreading.engine.stage import ClipResult, Stage
from lipreading.errors import Rejected
from lipreading.storage.location import Location


class StageRunner:
    def __init__(self, stage: Stage, timeout_seconds: float) -> None:
        self.stage = stage
        self.timeout_seconds = timeout_seconds
        self.sandbox = Sandbox(partial(_call_with_file, stage), timeout_seconds=timeout_seconds, initializer=stage.load)

    def process_video(
        self,
        video: Location,
        content: bytes | None,
        clips: list[Clip],
        side_input: Any = None,
        time_budget_seconds: float = 0,
    ) -> list[ClipResult]:
        """Return the results of the first of `clips`, and of as many more as fit in `time_budget_seconds`.

        `content` is the file's bytes if they are already in memory. If it is None, the child opens `video`.
        """
        try:
            return self.sandbox.call(_collect_results, video, content, clips, side_input, time_budget_seconds)
        except Rejected as rejection:
            return [rejection.with_traceback(None)] * len(clips)  # The traceback would keep `content` in memory.

    def is_outdated(self, video: Location, content: bytes | None, clip: Clip) -> bool:
        """Return `Stage.is_outdated`. If the decoder crashes or hangs, the stored row is kept."""
        try:
            return bool(self.sandbox.call(_is_outdated, video, content, clip))
        except Rejected:
            return False


_runners_by_thread_id: dict[int, StageRunner] = {}


def get_stage_runner(stage: Stage, timeout_seconds: float) -> StageRunner:
    """Return this thread's runner for `stage`. The child of a replaced runner exits when its connection closes."""
    thread_id = threading.get_ident()
    runner = _runners_by_thread_id.get(thread_id)
    if runner is None or runner.stage != stage or runner.timeout_seconds != timeout_seconds:
        runner = StageRunner(stage, timeout_seconds)
        _runners_by_thread_id[thread_id] = runner
    return runner


def close_stage_runner(thread_id: int) -> None:
    runner = _runners_by_thread_id.pop(thread_id, None)
    if runner is not None:
        runner.sandbox.close()


def _call_with_file(
    stage: Stage, function: Callable[..., Any], video: Location, content: bytes | None, *arguments: Any
) -> Any:
    with video.open() if content is None else io.BytesIO(content) as file:
        return function(stage, file, video, *arguments)


def _is_outdated(stage: Stage, file: IO[bytes], video: Location, clip: Clip) -> bool:
    return stage.is_outdated(file, video, clip)


def _collect_results(
    stage: Stage, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any, time_budget_seconds: float
) -> list[ClipResult]:
    results = []
    deadline = time.monotonic() + time_budget_seconds
    for result in stage.process_video(file, video, clips, side_input):
        results.append(result)
        if time.monotonic() > deadline:
            break
    return results
