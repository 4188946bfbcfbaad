"""Tests of `lipreading train`: its options, interruptions and errors."""

import errno
import fcntl
import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from lipreading.errors import ConcurrentWriteError
from tests.support.commands import (
    build_environment,
    copy_directory,
    run_expecting_error,
    run_expecting_error_in_process,
    run_in_process,
    run_json_in_process,
    start_command,
    wait_until,
)
from tests.support.datasets import generate_word_rows, write_dataset
from tests.trainer.helpers import (
    TWO_DEVICES_SCRIPT,
    assert_same_state,
    count_saved_steps,
    read_epoch_clip_counts,
    read_run_json,
)
from trainer import api
from trainer.runs.run import Run


def train_on_two_devices(*arguments):
    command = [sys.executable, "-c", TWO_DEVICES_SCRIPT, "train", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment())
    assert process.returncode == 0, process.stderr
    return process


def test_train_resumes_after_each_signal_to_same_weights(dataset, deterministic_options, reference_run, tmp_path):
    run_directory = tmp_path / "run"
    saved_steps = [0]
    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        # With a checkpoint at every step, the signal usually arrives during a save.
        process = start_command("train", dataset, run_directory, *deterministic_options, "--checkpoint-seconds", 0)
        wait_until(lambda: count_saved_steps(run_directory) > saved_steps[-1] + 3, process)
        if signal_number == signal.SIGTERM:
            process.send_signal(signal.SIGSTOP)
            assert "Another process" in run_expecting_error("train", dataset, run_directory)
            process.send_signal(signal.SIGCONT)
        process.send_signal(signal_number)
        _, stderr = process.communicate()
        if signal_number != signal.SIGKILL:
            assert process.returncode == 128 + signal_number
            assert "saved" in stderr
        saved_steps.append(count_saved_steps(run_directory))
    assert saved_steps[-1] < 96
    assert any(step % 16 for step in saved_steps)
    assert run_json_in_process("train", dataset, run_directory, *deterministic_options)["epochs"] == 6
    assert_same_state(run_directory, reference_run, 1e-6)
    assert read_epoch_clip_counts(run_directory) == [48] * 6


def test_train_on_two_devices_matches_one_device(dataset, deterministic_options, reference_run, tmp_path):
    assert "on 2 CPUs" in train_on_two_devices(dataset, tmp_path / "run", *deterministic_options).stderr
    assert_same_state(tmp_path / "run", reference_run, 1e-3)


def test_default_model_trains_on_two_devices_with_all_inputs_in_float16(dataset, tmp_path):
    options = "--epochs 4 --batch-size 8 --model-option width=32 --mixup 0.1 --time-mask 1 --gaussian-weights 4"
    options += " --audio-weights --word-boundaries --words a,c --precision float16 --json"
    process = train_on_two_devices(dataset, tmp_path / "run", *options.split())
    assert json.loads(process.stdout)["val_top1"] == 1
    metrics = run_json_in_process("evaluate", tmp_path / "run", dataset)
    assert metrics["uses"] == ["audio weights", "word boundaries"]
    assert (metrics["clips"], metrics["unknown_words"], metrics["top1"]) == (12, 1, pytest.approx(2 / 3))


def test_finished_run_is_unchanged_unless_epochs_increase(dataset, deterministic_options, reference_run, tmp_path):
    run_directory = copy_directory(reference_run, tmp_path / "run")
    model_bytes = (run_directory / "model.keras").read_bytes()
    assert run_json_in_process("train", dataset, run_directory, *deterministic_options)["epochs"] == 6
    message = run_expecting_error_in_process("train", dataset, run_directory, "--seed", 1, "--batch-size", 4)
    assert "--seed 0, not 1; --batch-size 3, not 4" in message
    larger_dataset = copy_directory(dataset, tmp_path / "larger")
    write_dataset(larger_dataset, [list(generate_word_rows("a", 1, "train"))])
    assert "not those that" in run_expecting_error_in_process("train", larger_dataset, run_directory)
    assert (run_directory / "model.keras").read_bytes() == model_bytes
    assert run_json_in_process("train", dataset, run_directory, *deterministic_options, "--epochs", 7)["epochs"] == 7
    assert read_run_json(run_directory)["history"][:6] == read_run_json(reference_run)["history"]
    assert any((run_directory / "tensorboard").glob("events.*"))


def test_later_process_acquires_ownership_when_flock_is_unsupported(dataset, linear_model, tmp_path, monkeypatch):
    def raise_not_implemented(file, operation):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_not_implemented)
    options = {"model": linear_model, "epochs": 3}
    with pytest.raises(ConcurrentWriteError, match="has acquired ownership"):
        api.train(dataset, tmp_path, lambda _: api.train(dataset, tmp_path, **options), **options)
    assert Run.open_trained(tmp_path).result.is_finished


def test_train_stops_early_and_warns_at_chance_level(linear_model, tmp_path):
    black_cube = np.zeros((5, 32, 32))
    rows = [{"label": word, "split": split, "cube": black_cube} for word in "ab" for split in ("train", "val")]
    options = ["--model", linear_model, "--optimizer", "sgd", "--momentum", 0.9, "--patience", 2, "--json"]
    process = run_in_process("train", write_dataset(tmp_path / "dataset", [rows * 4]), tmp_path / "run", *options)
    assert json.loads(process.stdout)["epochs"] == 3
    assert "ended at chance" in process.stderr


def test_train_reports_cause_of_each_error(dataset, custom_models_file, linear_model, tmp_path):
    def get_train_error(*arguments):
        return run_expecting_error_in_process("train", *arguments)

    run_directory = tmp_path / "run"
    diverging_options = ["--model", linear_model, "--learning-rate", 1e38, "--batch-size", 2]
    assert "NaN" in get_train_error(dataset, tmp_path / "diverged", *diverging_options)
    assert "--frames 29 --size 96x96" in get_train_error(dataset, run_directory, "--model", "resnet18-gru")
    lambda_model = f"{custom_models_file}:with_lambda"
    assert "cannot be loaded from a .keras file" in get_train_error(dataset, run_directory, "--model", lambda_model)
    assert "not a run" in get_train_error(dataset, dataset)
    assert "a path or an s3:// URL" in get_train_error(dataset, "memory://run")
    corrupt_dataset = copy_directory(dataset, tmp_path / "corrupt")
    shard_file = next((corrupt_dataset / "cubes" / "split=train").iterdir())
    shard_file.write_bytes(shard_file.read_bytes().replace(b"0-0-1", b"0-0-7", 1))
    assert "--repair" in get_train_error(corrupt_dataset, run_directory)
