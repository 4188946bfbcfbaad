"""Tests of the commands in a process that lacks the POSIX signals and modules, as on Windows."""

import subprocess
import sys

import pytest

from tests.support.commands import build_environment, write_video
from tests.support.datasets import write_word_dataset

SCRIPT = """
import signal
import sys

for name in ("SIGBUS", "SIGPROF", "SIGKILL", "ITIMER_PROF", "setitimer"):
    delattr(signal, name)
sys.modules["resource"] = None

import lipreading.api
import lipreading.stages.isolated_extraction
from lipreading.cli.main import main

main()
"""


def run_without_posix(*arguments):
    command = [sys.executable, "-c", SCRIPT, *map(str, arguments)]
    return subprocess.run(command, env=build_environment(), capture_output=True, text=True)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "videos" / "open").mkdir(parents=True)
    write_video(tmp_path / "videos" / "open" / "1.mp4")
    return tmp_path / "videos"


def test_extract_names_supported_systems_and_writes_nothing(corpus, tmp_path):
    process = run_without_posix("extract", corpus, tmp_path / "dataset")
    assert process.returncode == 1
    assert "require Linux or macOS" in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "dataset").exists()


def test_commands_without_decoder_process_succeed(corpus, tmp_path):
    dataset = write_word_dataset(tmp_path / "words")
    for arguments in [
        ("extract", corpus, tmp_path / "dataset", "--dry-run"),
        ("status", dataset),
        ("review", dataset, "--out", tmp_path / "review.html"),
    ]:
        process = run_without_posix(*arguments)
        assert process.returncode == 0, process.stderr
