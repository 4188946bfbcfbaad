"""Tests of the training step, with and without XLA, and in float16."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lipreading.datasets.cubes import Dataset
from tests.support.commands import CHECKOUT, build_environment, run_json
from tests.trainer.helpers import plan_test_run
from trainer.config.recipe import Recipe
from trainer.data.clip_dataset import ClipDataset
from trainer.data.loader import DataShardSpec, TrainingDataLoader
from trainer.distributed.communicator import Communicator
from trainer.distributed.devices import select_devices
from trainer.models.builder import build_inference_model
from trainer.runtime.backend import keras
from trainer.tasks.registry import get_task
from trainer.training.replicas import ReplicaGroup

ALL_FEATURES = {"recipe": "new-faces", "lighting": 0.2, "time_mask": 1, "audio_weights": True, "word_boundaries": True}
# Runs a float16 step on two devices, with a batch that overflows only on the second device.
OVERFLOW_SCRIPT = """
import sys
import numpy as np
from trainer.runtime.backend import tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from tests.trainer.training.test_step import create_replicas, iter_first_epoch, plan_test_run

dataset, run_directory, model_name = sys.argv[1:]
run = plan_test_run(dataset, run_directory, model=model_name, batch_size=8, audio_weights=True)
replicas, loader = create_replicas(run.config, dataset, "float16")
batches = next(replicas.prefetch_to_devices(iter_first_epoch(loader)))
assert [[tensor.device[-5:] for tensor in packed] for packed in batches] == [["CPU:0"] * 2, ["CPU:1"] * 2]

def read_variables():
    return [[variable.numpy().copy() for variable in step.checkpoint_variables] for step in replicas.train_steps]

def detect_updates(batches):
    before = read_variables()
    replicas.run_step(batches)
    after = read_variables()
    np.testing.assert_equal(*after)
    assert np.isfinite(replicas.pop_metric_sums()).all()
    return [any((old != new).any() for old, new in zip(*pair) if old.ndim) for pair in zip(before, after)]

assert [detect_updates(batches) for _ in range(12)][-1] == [True, True]
cubes, packed_fields = batches[1]
overflowing_fields = packed_fields.numpy()
overflowing_fields[-12:-2] = 1e9  # The per-clip fields at the end of the vector.
loss_scale = replicas.train_steps[0].loss_scale.numpy()
assert detect_updates((batches[0], (cubes, tf.constant(overflowing_fields)))) == [False, False]
assert [step.loss_scale.numpy() for step in replicas.train_steps] == [loss_scale / 2] * 2
assert detect_updates(batches) == [True, True]
"""


def create_replicas(config, dataset, precision="float32", simulate_gpu=False):
    """Return the replicas and the loader of a run. With `simulate_gpu`, use XLA and the GPU rewrites on the CPU."""
    devices = select_devices(Communicator(), precision, use_xla=simulate_gpu)
    if simulate_gpu:
        devices = replace(devices, is_cpu=False)
    task = get_task(config.task_type)
    clips = ClipDataset(Dataset.open(dataset), "train", config.vocabulary)
    shard_spec = DataShardSpec(device_count=len(devices.device_names))
    loader = TrainingDataLoader(clips, task.create_collator(clips, config.recipe), config.recipe, 0, shard_spec)
    keras.utils.set_random_seed(0)
    replicas = ReplicaGroup(config, task, devices, loader)
    replicas.restore_variables(replicas.get_variable_values(), 0)
    return replicas, loader


def iter_first_epoch(loader):
    return loader.iter_packed_batches(loader.plan_epoch(0))


def test_step_compiled_for_gpu_matches_uncompiled_step(dataset, tmp_path):
    run = plan_test_run(dataset, tmp_path, model_options={"width": 16}, batch_size=10, warmup=0, **ALL_FEATURES)

    def train_one_epoch(simulate_gpu):
        replicas, loader = create_replicas(run.config, dataset, simulate_gpu=simulate_gpu)
        for layer in replicas.model.layers:
            if isinstance(layer, keras.layers.Dropout):
                layer.rate = 0  # XLA draws different dropout masks.
        initial_weights = np.concatenate(replicas.model.get_weights(), axis=None)
        for batches in iter_first_epoch(loader):
            replicas.run_step(batches)
        return np.concatenate(replicas.model.get_weights(), axis=None) - initial_weights, replicas.pop_metric_sums()

    expected_update, expected_sums = train_one_epoch(simulate_gpu=False)
    actual_update, actual_sums = train_one_epoch(simulate_gpu=True)
    assert actual_sums == pytest.approx(expected_sums, rel=1e-2)
    assert np.linalg.norm(actual_update - expected_update) < 0.02 * np.linalg.norm(expected_update)


def test_train_compiles_each_step_function_once(dataset, tmp_path):
    """The 48 clips form batches of 10 and of 9, and the learning rate changes at every step."""
    options = "--xla --epochs 8 --batch-size 10 --model-option width=16 --precision float16 --checkpoint-seconds 1"
    options += " --model motion-tcn --optimizer muon --learning-rate 3e-3"
    environment = {"XLA_FLAGS": f"{os.environ['XLA_FLAGS']} --xla_dump_to={tmp_path / 'xla'} --xla_dump_hlo_as_text"}
    assert run_json("train", dataset, tmp_path / "run", *options.split(), env=environment)["val_top1"] == 1
    module_names = [file.name for file in (tmp_path / "xla").glob("*before_optimizations.txt")]
    for function_name in ("prepare_examples", "compute_gradients", "apply_gradients"):
        assert sum(function_name in module_name for module_name in module_names) == 1


def test_prefetch_to_devices_keeps_order_and_bounds_read_ahead(dataset, linear_model, tmp_path):
    run = plan_test_run(dataset, tmp_path, model=linear_model, batch_size=2)
    replicas, loader = create_replicas(run.config, dataset)
    steps = list(iter_first_epoch(loader))
    requested_steps = []

    def iter_recorded_steps():
        for batches in steps:
            requested_steps.append(batches)
            yield batches

    prefetched_steps = replicas.prefetch_to_devices(iter_recorded_steps())
    for index, ([actual], [expected]) in enumerate(zip(prefetched_steps, steps, strict=True)):
        assert len(requested_steps) == min(index + 3, len(steps))
        assert all(np.array_equal(*pair) for pair in zip(actual, expected, strict=True))


def test_overflow_on_one_device_skips_step_on_both(dataset, linear_model, tmp_path):
    command = [sys.executable, "-c", OVERFLOW_SCRIPT, dataset, tmp_path, linear_model]
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment(), cwd=CHECKOUT)
    assert process.returncode == 0, process.stderr


def test_streams_train_independently_and_inference_model_averages_them(dataset, tmp_path):
    run = plan_test_run(dataset, tmp_path, batch_size=6, model_options={"width": 64})
    replicas, loader = create_replicas(replace(run.config, recipe=Recipe(batch_size=6, optimizer="muon")), dataset)
    [packed] = next(iter_first_epoch(loader))
    for _ in range(50):
        replicas.run_step((packed,))
    batch = loader.unpack_batch(packed)
    inputs = batch["cube"].numpy()[..., None].astype(np.float32)
    stream_probabilities = replicas.model(inputs).numpy()
    assert (batch["class_ids"].numpy() == stream_probabilities.argmax(axis=-1).T).all()
    geometric_mean = np.sqrt(stream_probabilities.prod(axis=1))
    expected = geometric_mean / geometric_mean.sum(1, keepdims=True)
    assert build_inference_model(replicas.model, False)(inputs).numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_step_applies_mean_gradient_without_padding_clips(dataset, linear_model, optimizer, tmp_path):
    run = plan_test_run(dataset, tmp_path, model=linear_model)
    recipe = Recipe(batch_size=10, optimizer=optimizer, learning_rate=0.1)
    replicas, loader = create_replicas(replace(run.config, recipe=recipe), dataset)
    *_, [packed] = iter_first_epoch(loader)
    replicas.run_step((packed,))
    batch = loader.unpack_batch(packed)
    assert batch["sample_weight"].numpy().tolist() == [1] * 9 + [0]
    logit_gradients = 1 / 3 - np.eye(3)[batch["class_ids"][:9]]
    gradient = (batch["cube"].numpy()[:9].reshape(9, -1) / 255 - 0.4).T @ logit_gradients / 9
    expected = -0.1 * (gradient if optimizer == "sgd" else gradient / (np.abs(gradient) + 3.2e-6))
    assert replicas.model.get_weights()[0] == pytest.approx(expected, abs=1e-6 if optimizer == "sgd" else 2e-3)
    assert replicas.pop_metric_sums()[0] == pytest.approx(9 * np.log(3), rel=1e-5)
    assert replicas.pop_metric_sums() == (0, 0)
