"""Tests that train one run with several worker processes on loopback."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.support.commands import build_environment, run_json_in_process, wait_until
from tests.support.datasets import SMALL_SETTINGS, write_dataset, write_word_dataset
from tests.trainer.helpers import (
    TWO_DEVICES_SCRIPT,
    assert_same_state,
    count_saved_steps,
    create_tf_configs,
    read_checkpoint,
    read_epoch_clip_counts,
    read_run_json,
    wait_for_workers,
)

# Each clip has its own nonzero pixel. With a small learning rate, that pixel's weight counts the steps on the clip.
COUNTING_MODEL_SOURCE = """
import keras

def build(shape, classes):
    dense = keras.layers.Dense(classes, use_bias=False, kernel_initializer="zeros")
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), dense])
"""
# A worker uses all its GPUs but only one CPU. This patch makes it use both virtual CPUs, as it would two GPUs.
USE_BOTH_CPUS_SCRIPT = """
import trainer.runtime.backend
from tensorflow.python.distribute.collective_all_reduce_strategy import CollectiveAllReduceExtended as Extended
Extended._initialize_local_devices = lambda _, resolver, task: (tuple(f"{task}/device:CPU:{n}" for n in (0, 1)), "CPU")
"""
NO_AUGMENTATION = "--mixup 0 --shift 0 --no-flip --warp 0 --lighting 0 --stretch 0 --label-smoothing 0"
BASE_OPTIONS = [*NO_AUGMENTATION.split(), "--precision", "float32"]


def start_two_device_worker(arguments, environment, cwd=None):
    command = [sys.executable, "-c", USE_BOTH_CPUS_SCRIPT + TWO_DEVICES_SCRIPT, "train", *arguments, "--distributed"]
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=build_environment(**environment),
        cwd=cwd,
    )


def test_train_uses_each_clip_once_per_epoch_across_crashes_and_world_sizes(worker_launcher, tmp_path):
    clip_count = 60
    epoch_count = 20
    steps_per_epoch = 12
    run_directory = tmp_path / "run"
    cubes = np.eye(clip_count, SMALL_SETTINGS.cube_bytes).reshape(clip_count, *SMALL_SETTINGS.shape)
    rows = [{"label": "ab"[index % 2], "split": "train", "cube": cube} for index, cube in enumerate(cubes)]
    dataset = write_dataset(tmp_path / "dataset", [rows[start : start + 10] for start in range(0, clip_count, 10)])
    model_file = tmp_path / "model.py"
    model_file.write_text(COUNTING_MODEL_SOURCE)
    options = "--batch-size 5 --optimizer sgd --learning-rate 1e-4 --schedule constant --warmup 0"
    arguments = [dataset, run_directory, "--model", f"{model_file}:build", "--epochs", epoch_count]
    arguments += [*options.split(), *BASE_OPTIONS]
    saved_steps = [0]

    def has_advanced_into_an_epoch():
        step = count_saved_steps(run_directory, steps_per_epoch)
        return step > saved_steps[-1] + 3 and step % steps_per_epoch in (1, 2, 3)

    interruptions = [(2, 1, signal.SIGKILL), (2, 0, signal.SIGKILL), (3, 2, signal.SIGTERM)]
    for world_size, signaled_rank, signal_number in interruptions:
        workers = worker_launcher(create_tf_configs(world_size), *arguments, "--checkpoint-seconds", 0)
        wait_until(has_advanced_into_an_epoch, workers[0])
        workers[signaled_rank].send_signal(signal_number)
        exit_codes, _, messages = wait_for_workers(workers)
        if signal_number == signal.SIGTERM:
            assert exit_codes == [143] * 3
            assert all("saved" in message for message in messages)
        else:
            assert exit_codes[1 - signaled_rank] == 1
            assert "Another worker has stopped" in messages[1 - signaled_rank]
        saved_steps.append(count_saved_steps(run_directory, steps_per_epoch))
    assert saved_steps[-1] < epoch_count * steps_per_epoch
    assert any(step % steps_per_epoch for step in saved_steps)
    assert run_json_in_process("train", *arguments)["epochs"] == epoch_count
    use_counts = np.abs(read_checkpoint(run_directory).variables[0][:clip_count, 0]) / (1e-4 * 0.5 / 5)
    assert use_counts == pytest.approx(epoch_count, abs=0.05)
    assert read_epoch_clip_counts(run_directory) == [clip_count] * epoch_count


def test_two_slurm_workers_match_one_worker_and_only_chief_writes(linear_model, tmp_path):
    dataset = write_word_dataset(tmp_path / "dataset", "abcde", 5)
    # With one step per epoch, the global batch is the same for any world size. Its uneven split tests the weighting.
    options = ["--model", linear_model, "--epochs", "5", "--batch-size", "25", *BASE_OPTIONS]
    expected_run = tmp_path / "single"
    expected_result = run_json_in_process("train", dataset, expected_run, *options)
    workers = []
    for rank in range(2):
        environment = {
            "SLURM_STEP_NODELIST": "127.0.0.[1-2]",
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_JOB_ID": str(os.getpid()),
            "SLURM_PROCID": str(rank),
        }
        node_directory = tmp_path / f"node{rank}"
        node_directory.mkdir()
        workers.append(start_two_device_worker([dataset, "run", *options, "--json"], environment, node_directory))
    try:
        exit_codes, outputs, messages = wait_for_workers(workers)
    finally:
        for worker in workers:
            worker.kill()
    assert exit_codes == [0, 0], messages
    assert "on 4 CPUs of 2 workers" in messages[0]
    assert [json.loads(output)["val_top1"] for output in outputs] == [expected_result["val_top1"]] * 2
    chief_run = tmp_path / "node0" / "run"
    assert_same_state(chief_run, expected_run, 1e-4)
    for key in ("calibration", "known_faces"):
        assert read_run_json(chief_run)[key] == read_run_json(expected_run)[key]
    assert not any((tmp_path / "node1").iterdir())


def test_planning_error_on_chief_is_raised_on_all_workers(worker_launcher, dataset, reference_run):
    workers = worker_launcher(create_tf_configs(2, "chief"), dataset, reference_run, "--seed", 1)
    exit_codes, _, messages = wait_for_workers(workers)
    assert exit_codes == [1, 1]
    assert all("--seed 0, not 1" in message for message in messages)


def test_train_fails_when_workers_have_different_runs(worker_launcher, dataset, tmp_path):
    workers = []
    for rank, environment in enumerate(create_tf_configs(2)):
        workers += worker_launcher([environment], dataset, tmp_path / f"seed-{rank}")
    exit_codes, _, messages = wait_for_workers(workers)
    assert exit_codes == [1, 1]
    assert all("different runs" in message for message in messages)


def test_train_fails_when_workers_have_different_device_counts(worker_launcher, dataset, tmp_path):
    first_environment, second_environment = create_tf_configs(2)
    two_device_worker = start_two_device_worker([dataset, tmp_path], second_environment)
    try:
        [one_device_worker] = worker_launcher([first_environment], dataset, tmp_path)
        exit_codes, _, messages = wait_for_workers([one_device_worker, two_device_worker])
    finally:
        two_device_worker.kill()
    assert exit_codes == [1, 1]
    assert all("same kind and number of devices" in message for message in messages)
