"""Runs a command and measures the time and memory of its process tree."""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from lipreading.cli.output import print_message, print_table

LIPREADING = [sys.executable, "-m", "lipreading"]
_MEDIAPIPE_REQUIREMENT = "mediapipe==0.10.21"
_MEDIAPIPE_ENVIRONMENT = Path(sys.prefix, "mediapipe-peer")
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Measurement:
    wall_seconds: float
    # Machine-wide, so the machine must be idle. Spark never reaps its workers, so no parent has their CPU time.
    cpu_seconds: float
    stdout: str
    peak_megabytes: dict[str, float]  # By role. Requires `watch_memory`.
    process_cpu_seconds: float  # Requires `watch_memory`. It omits each process's last 0.2 s.


class MetricRecorder:
    """Collects named metrics over several rounds, and reports their medians."""

    def __init__(self) -> None:
        self._rounds = defaultdict[str, list[float]](list)

    def record(self, **metrics: float) -> None:
        print_message(", ".join(f"{name} {value:.5g}" for name, value in metrics.items()))
        for name, value in metrics.items():
            self._rounds[name].append(value)

    def report(self, rows: list[tuple[str, str, str | None]]) -> None:
        """Print a table. Each of `rows` has a title, a metric's name, and its baseline's name or None."""
        medians = {name: statistics.median(values) for name, values in self._rounds.items()}
        cells = []
        for title, metric, baseline in rows:
            if metric not in medians:
                continue
            comparison = ["", ""]
            if baseline:
                comparison = [f"{medians[baseline]:,.2f}", f"{medians[metric] / medians[baseline]:.3f}"]
            cells.append([title, f"{medians[metric]:,.2f}", *comparison])
        print_table(["medians", "lipreading", "baseline", "ratio"], cells)


def measure_command(*command: object, env: dict[str, str] | None = None, watch_memory: bool = False) -> Measurement:
    peaks: dict[str, float] = {}
    cpu_seconds_by_pid: dict[int, float] = {}
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start_cpu_seconds = _get_machine_cpu_seconds()
        start_time = time.monotonic()
        process = psutil.Popen(list(map(str, command)), stdout=stdout, stderr=stderr, env=os.environ | (env or {}))
        while watch_memory and process.poll() is None:
            for role, size in _measure_memory(process).items():
                peaks[role] = max(peaks.get(role, 0), size)
            with contextlib.suppress(psutil.NoSuchProcess):
                cpu_seconds_by_pid |= {
                    member.pid: sum(member.cpu_times()[:2]) for member in [process, *process.children(recursive=True)]
                }
            time.sleep(0.2)
        status = process.wait()
        wall_seconds = time.monotonic() - start_time
        time.sleep(0.5)  # The JVM exits shortly after the driver.
        stdout.seek(0)
        stderr.seek(0)
        if status:
            print(stderr.read(), file=sys.stderr)
            raise subprocess.CalledProcessError(status, process.args)
        return Measurement(
            wall_seconds,
            _get_machine_cpu_seconds() - start_cpu_seconds,
            stdout.read(),
            peaks,
            sum(cpu_seconds_by_pid.values()),
        )


def measure_mediapipe_cpu_ms(*arguments: object) -> float:
    script = Path(__file__).with_name("mediapipe_baseline.py")
    return float(measure_command(_install_mediapipe_environment(), script, *arguments).stdout)


def install_from_conda_forge(directory: Path, *packages: str) -> None:
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if not conda:
        raise OSError(f"This needs micromamba, mamba or conda, to install {packages[0]}.")
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run([conda, "create", "--quiet", "--yes", "--prefix", directory, *channel, *packages], check=True)


def _install_mediapipe_environment() -> Path:
    python = _MEDIAPIPE_ENVIRONMENT / "bin" / "python"
    sentinel_file = _MEDIAPIPE_ENVIRONMENT / "ready"
    if not sentinel_file.exists():
        install_from_conda_forge(_MEDIAPIPE_ENVIRONMENT, "python=3.12", "pip")  # MediaPipe has no newer build.
        # Its declared requirements would install JAX and an OpenCV that needs a desktop, and FaceMesh uses neither.
        requirements = ["absl-py", "attrs", "matplotlib", "numpy<2", "opencv-python-headless<4.12", "protobuf<5"]
        for packages in (requirements, ["--no-deps", _MEDIAPIPE_REQUIREMENT]):
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        sentinel_file.touch()
    return python


def _get_machine_cpu_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def _measure_memory(driver: psutil.Process) -> dict[str, float]:
    """Return the RSS in MB of `driver` with its JVM, and of the largest Spark worker with its decoder."""
    sizes = Counter[int]()
    processes = [driver]
    with contextlib.suppress(psutil.NoSuchProcess):
        processes += driver.children(recursive=True)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):  # A process may exit during the scan.
            command_line = " ".join(process.cmdline())
            worker_pid = 0
            if "import serve" in command_line:
                worker_pid = process.ppid()
            elif "daemon pyspark.worker" in command_line:
                worker_pid = process.pid
            sizes[worker_pid] += process.memory_info().rss
    return {"driver": sizes.pop(0, 0) / 1e6, "executor": max(sizes.values(), default=0) / 1e6}
