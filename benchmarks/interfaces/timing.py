"""Timers for a command, a script or a single call. Each runs its workload in a subprocess and returns seconds."""

import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

type Timer = Callable[[], float]
type Workload = Callable[[], object]

_MAX_REPEATED_SECONDS = 4


class TimerPair(NamedTuple):
    subject: Timer
    baseline: Timer


class BenchmarkCase(NamedTuple):
    interface: str
    input_description: str
    baseline_description: str
    prepare: Callable[[], TimerPair]  # Generates the inputs, so it is called only for selected cases.


def create_command_timer(*arguments: object, output_directory: Path | None = None) -> Timer:
    """Return a timer of the command `lipreading *arguments`. It first deletes `output_directory`."""

    def measure_seconds() -> float:
        if output_directory:
            shutil.rmtree(output_directory, ignore_errors=True)
        seconds, _ = _run_module("lipreading", *arguments)
        return seconds

    return measure_seconds


def create_script_timer(*steps: Workload) -> Timer:
    """Return a timer of a whole Python process that runs `steps` in order."""

    def measure_seconds() -> float:
        seconds, _ = _run_module(__name__, request=partial(_run_steps, steps))
        return seconds

    return measure_seconds


def create_call_timer(prepare: Callable[..., Workload], *arguments: object, **options: object) -> Timer:
    """Return a timer of the workload that `prepare(*arguments, **options)` returns, excluding that preparation."""

    @cache  # The subprocess already repeats the measurement.
    def measure_seconds() -> float:
        _, stdout = _run_module(__name__, request=partial(_print_seconds, partial(prepare, *arguments, **options)))
        return float(stdout.split()[-1])

    return measure_seconds


def measure_median_seconds(timer: Timer) -> float:
    """Return the median of three runs of `timer`, or the first run alone if it exceeds `_MAX_REPEATED_SECONDS`."""
    first_seconds = timer()
    if first_seconds > _MAX_REPEATED_SECONDS:
        return first_seconds
    return sorted([first_seconds, timer(), timer()])[1]


def _run_module(module: str, *arguments: object, request: object = None) -> tuple[float, bytes]:
    """Run `python -m module` with the pickled `request` on stdin. Return the wall time in seconds, and stdout."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    start_time = time.monotonic()
    process = subprocess.run(command, input=pickle.dumps(request), capture_output=True)
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stderr.decode()}")
    return time.monotonic() - start_time, process.stdout


def _run_steps(steps: tuple[Workload, ...]) -> None:
    for step in steps:
        step()


def _print_seconds(prepare: Callable[[], Workload]) -> None:
    workload = prepare()

    def measure_seconds() -> float:
        start_time = time.monotonic()
        workload()
        return time.monotonic() - start_time

    print(measure_median_seconds(measure_seconds))


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer)()
