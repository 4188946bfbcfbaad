"""Runs the program as a user does, and reads datasets as another tool would."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

from lipreading.cli.main import main
from lipreading.synthetic.corpus import write_word_video

CHECKOUT = Path(__file__).parents[2]
INJECTION_LABEL = "=<script>alert($1$)</script>"
ON_SPARK = ["--master", "local[1,4]"]  # By default, a small job runs without Spark.
PROGRAM = [sys.executable, "-m", "lipreading"]


def build_environment(**overrides):
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", **overrides}


def run_command(*arguments, env=None, cwd=None):
    command = [*PROGRAM, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=build_environment(**env or {}), cwd=cwd, timeout=600
    )


def start_command(*arguments, env=None):
    command = [*PROGRAM, *map(str, arguments)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=build_environment(**env or {})
    )


def run_in_process(*arguments):
    """Run a command in the test process, which avoids the import time and reuses an active Spark session."""
    command = ["lipreading", *map(str, arguments)]
    stdout = io.StringIO()
    stderr = io.StringIO()
    with (
        patch("sys.argv", command),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return subprocess.CompletedProcess(command, exit_info.value.code, stdout.getvalue(), stderr.getvalue())


def run_json(*arguments, runner=run_command, **options):
    process = runner(*arguments, "--json", **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def run_expecting_error(*arguments, runner=run_command, **options):
    """Run a command that must fail without a traceback, and return its error message."""
    process = runner(*arguments, **options)
    assert process.returncode != 0, process.stdout
    assert "Traceback" not in process.stderr, process.stderr
    message = process.stderr[process.stderr.index("Error: ") :]
    assert len(message.splitlines()) <= 2, message
    return message


run_json_in_process = partial(run_json, runner=run_in_process)
run_expecting_error_in_process = partial(run_expecting_error, runner=run_in_process)


def extract_and_count(*arguments, **options):
    result = run_json("extract", *arguments, **options)
    return result["extracted"], result["rejected"], result["skipped"]


def wait_until(condition, process=None, timeout=180):
    deadline = time.monotonic() + timeout
    cpu_start = time.thread_time()
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was false for {timeout} s"
        assert process is None or process.poll() is None, process.communicate()
        # An expensive condition is polled less often, so that it does not starve the job.
        time.sleep(min(0.02 + 10 * (time.thread_time() - cpu_start), 0.3))
        cpu_start = time.thread_time()
    return value


def read_rows(dataset, directory="cubes"):
    """Return the rows that a plain Parquet reader sees, without the log, and assert that their ids are unique."""
    rows = []
    for file in sorted((dataset / directory).rglob("*.parquet")):
        split = {"split": file.parent.name.removeprefix("split=")} if directory == "cubes" else {}
        rows += [{**row, **split} for row in pq.ParquetFile(file).read().to_pylist()]
    assert len({row["clip_id"] for row in rows}) == len(rows)
    return rows


def read_rows_by_source(dataset, directory="cubes"):
    return {row["source"]: row for row in read_rows(dataset, directory)}


@cache
def render_video_bytes(word, seed):
    file = io.BytesIO()
    write_word_video(file, word, seed)
    return file.getvalue()


def write_video(path, word="open", seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(render_video_bytes(word, seed))
    return path


def write_manifest(path, rows, header="path,label,split,start,end"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def write_large_corpus(directory, video_count):
    """Write a manifest of `video_count` hard links to one video, and return its path."""
    original = write_video(directory / "videos" / "0.mp4")
    for index in range(1, video_count):
        os.link(original, original.with_name(f"{index}.mp4"))
    rows = [
        (f"videos/{index}.mp4", f"word{index * 4 // video_count}", "train", 0.5, 0.7) for index in range(video_count)
    ]
    return write_manifest(directory / "clips.csv", rows)


def copy_directory(directory, destination):
    return Path(shutil.copytree(directory, destination))
