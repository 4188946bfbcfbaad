"""Tests for `--config FILE.toml`."""

import subprocess
import sys

import click
import pytest

from lipreading.api import iter_dataset
from lipreading.cli.main import program
from lipreading.errors import LipreadingError
from tests.support.commands import CHECKOUT, build_environment, run_command, run_expecting_error, write_video

CONTEXT = click.Context(program)


def parse_arguments(command_name, *arguments):
    return program.get_command(CONTEXT, command_name).make_context(command_name, list(arguments)).params


def parse_with_config(command_name, content, directory, *arguments):
    config_path = directory / "job.toml"
    config_path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return parse_arguments(command_name, *arguments, "--config", str(config_path))


@pytest.mark.parametrize("command_name", program.list_commands(CONTEXT))
def test_every_command_reports_misspelled_key(command_name, tmp_path):
    with pytest.raises(LipreadingError, match=rf"job.toml: \[{command_name}\] has no key 'jsno'"):
        parse_with_config(command_name, f"[{command_name}]\njsno = true", tmp_path)


@pytest.mark.parametrize(
    ("command_name", "section", "arguments"),
    [
        ("extract", 'words = ["a", "b"]\nlower-case = true\ngamma = 2', "--words a,b --lower-case --gamma 2"),
        ("extract", "keep_case = true\nprune = false\nsize = [8, 9]\njson = true", "--keep-case --size 8x9 --json"),
        (
            "train",
            'no-flip = true\nmodel-option = {units = 3, act = "relu"}',
            "--no-flip --model-option units=3 --model-option act='relu'",
        ),
        (
            "train",
            'flip = false\nmodel_option = "units=3"\nlearning-rate = 1e-3',
            "--no-flip --model-option units=3 --learning-rate 0.001",
        ),
        ("predict", 'at = 1.5\nduration = "0:01"\ntop = 2', "--at 1.5 --duration 1 --top 2"),
    ],
)
def test_config_section_equals_command_line(command_name, section, arguments, tmp_path):
    content_with_bom_and_crlf = f"\ufeff[{command_name}]\n{section}\n".replace("\n", "\r\n")
    actual = parse_with_config(command_name, content_with_bom_and_crlf, tmp_path, "a", "b")
    assert actual == parse_arguments(command_name, "a", "b", *arguments.split())


def test_config_supplies_arguments_and_command_line_takes_precedence(tmp_path):
    content = '[compare]\nruns = ["a", "b"]\nout = "file.png"\n[preview]\nrows = 3'
    actual = parse_with_config("compare", content, tmp_path, "--out", "override.png")
    assert actual == parse_arguments("compare", "a", "b", "--out", "override.png")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[train]\nepoch = 3", r"\[train\] has no key 'epoch'. Did you mean 'epochs'"),
        ("[extarct]\nframes = 3", r"\[extarct\] is not a command. Did you mean 'extract'"),
        ("frames = 3", "'frames' is in no section"),
        ("[extract]\nframes = 2.5", r"frames in \[extract\]"),
        ('[extract]\nprune = "maybe"', r"prune in \[extract\]"),
        ("[extract]\nkeep-case = true\nlower_case = true", "twice"),
        ("[extract]\nmaster = [1]", "one value"),
        ("[extract]\ncrop = box", "not TOML.*line 2"),
        (bytes(range(1, 256)), "job.toml: the file is not text"),
    ],
)
def test_config_reports_error_in_any_section(content, message, tmp_path):
    with pytest.raises(LipreadingError, match=message):
        parse_with_config("extract", content, tmp_path, "a", "b")


def test_cli_and_job_script_read_same_config_file(tmp_path):
    write_video(tmp_path / "corpus" / "open" / "a.mp4")
    content = '[extract]\nsource = "corpus"\ndataset = "cubes"\nframes = 3\ncrop = "none"\n[status]\njson = true'
    (tmp_path / "job.toml").write_text(content)
    command = [sys.executable, CHECKOUT / "jobs" / "extract.py", "--config", "job.toml"]
    subprocess.run(command, cwd=tmp_path, env=build_environment(), check=True)
    assert [len(row["cube"]) for row in iter_dataset(tmp_path / "cubes")] == [3]
    assert run_command("status", "cubes", "--config", "job.toml", cwd=tmp_path).stdout.startswith('{"cubes": 1')
    assert "absent.toml is not a file" in run_expecting_error("status", "cubes", "--config", "absent.toml")
