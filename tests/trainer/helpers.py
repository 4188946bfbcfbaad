"""Helpers for the tests that plan, train or inspect runs."""

import json
import socket

import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from trainer.config.options import TrainConfig
from trainer.data.loader import TrainingDataLoader
from trainer.runs.checkpoint import load_checkpoint
from trainer.tasks.registry import get_task
from trainer.training.run_planner import plan_run

CUSTOM_MODELS_SOURCE = """
import keras

def linear(shape, classes, unused=()):
    return keras.Sequential([
        keras.Input(shape),
        keras.layers.Rescaling(1 / 255, offset=-0.4),
        keras.layers.Flatten(),
        keras.layers.Dense(classes, kernel_initializer="zeros"),
    ])

def recurrent(shape, classes):
    x = pixels = keras.Input(shape)
    for layer in (keras.layers.Rescaling(1 / 255), keras.layers.Reshape((shape[0], -1)), keras.layers.GRU(4)):
        x = layer(x)
    return keras.Model(pixels, keras.layers.Dense(classes)(x))

def with_lambda(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Lambda(lambda x: x / 2), linear(shape, classes)])
"""
# Runs the command line with two virtual CPU devices.
TWO_DEVICES_SCRIPT = """
from trainer.runtime.backend import tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from lipreading.cli.main import main
main()
"""


def plan_test_run(dataset, run_directory, **options):
    return plan_run(TrainConfig(**options), Dataset.open(dataset), Location.parse(run_directory))


def build_run_model(run):
    return get_task(run.config.task_type).build_model(run.config)


def record_batch_rows(monkeypatch):
    """Return a list to which the rows of rank 0's batches are appended at the start of each epoch."""
    batch_rows = []
    iter_batches = TrainingDataLoader.iter_batches

    def iter_recorded_batches(loader, plan):
        batch_rows.extend(plan.rank_batches[0])
        return iter_batches(loader, plan)

    monkeypatch.setattr(TrainingDataLoader, "iter_batches", iter_recorded_batches)
    return batch_rows


def read_checkpoint(run_directory):
    return load_checkpoint(Location.parse(run_directory))


def count_saved_steps(run_directory, steps_per_epoch=16):
    checkpoint = read_checkpoint(run_directory)
    if checkpoint is None:
        return 0
    return checkpoint.train_state.completed_epoch_count * steps_per_epoch + checkpoint.train_state.step


def read_run_json(run_directory):
    return json.loads((run_directory / "run.json").read_text())


def read_epoch_clip_counts(run_directory):
    return [record["clips"] for record in read_run_json(run_directory)["history"]]


def assert_same_state(run_directory, expected_directory, tolerance):
    actual_variables = read_checkpoint(run_directory).variables
    expected_variables = read_checkpoint(expected_directory).variables
    for actual, expected in zip(actual_variables, expected_variables, strict=True):
        assert actual == pytest.approx(expected, abs=tolerance)


def create_tf_configs(world_size, first_job="worker"):
    """Return the environment of each worker of a cluster on free loopback ports."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(world_size)]
    cluster = {}
    tasks = []
    for rank, server_socket in enumerate(sockets):
        job_name = first_job if rank == 0 else "worker"
        addresses = cluster.setdefault(job_name, [])
        tasks.append({"type": job_name, "index": len(addresses)})
        with server_socket:
            addresses.append(f"127.0.0.1:{server_socket.getsockname()[1]}")
    return [{"TF_CONFIG": json.dumps({"cluster": cluster, "task": task})} for task in tasks]


def wait_for_workers(workers):
    """Return the exit codes, the stdout and the stderr of the `workers` processes. Fail on any traceback."""
    outputs = [worker.communicate(timeout=300) for worker in workers]
    assert not any("Traceback" in stderr for _, stderr in outputs), outputs
    return [worker.returncode for worker in workers], *zip(*outputs, strict=True)
