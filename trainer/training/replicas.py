"""Runs the training step in TensorFlow, with an independent copy of the model on each local device.

The all-reduce lies between two compiled functions, so XLA never has to compile a collective, on any device setup.
"""

import re
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from lipreading.errors import InvalidArgumentError, get_first_line
from lipreading.utils.concurrency import read_ahead
from trainer.data.audio_units import GROUP_COUNT, UNITS_PER_GROUP
from trainer.data.loader import PackedBatch, TrainingDataLoader
from trainer.distributed.devices import DeviceContext
from trainer.models.audio_head import add_audio_head
from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
from trainer.runs.config import RunConfig
from trainer.runtime.backend import keras, tf
from trainer.tasks.audio_prediction.targets import AuxiliaryAudioObjective
from trainer.tasks.base import Task
from trainer.training.step import TrainStep

_MIN_LONG_RUN_STEPS = 25_000  # From this length, faster steps make up for a few more minutes of compilation.
_DEVICE_PREFETCH_STEPS = 2
_MAX_CAUSE_LENGTH = 300  # Characters of a TensorFlow error that a message quotes.


class ReplicaGroup:
    """Holds one `TrainStep` per local device, and keeps their variables identical."""

    def __init__(self, config: RunConfig, task: Task, devices: DeviceContext, loader: TrainingDataLoader) -> None:
        self._config = config
        self._task = task
        self._devices = devices
        self._loader = loader
        self._is_gpu_xla = devices.use_xla and not devices.is_cpu  # The GPU rewrites are tuned for XLA's output.
        compute_dtype = keras.DTypePolicy(devices.dtype_policy).compute_dtype
        objective = task.create_objective(config.recipe)
        if config.recipe.audio_loss:
            objective = AuxiliaryAudioObjective(objective)
        self.train_steps: list[TrainStep] = []
        task_models = []
        for device_name in devices.device_names:
            with tf.device(device_name):
                task_models.append(self._build_model())
                model = self._add_auxiliary_head(task_models[-1])
                self.train_steps.append(
                    TrainStep(model, config.recipe, objective, compute_dtype, _compute_gradients, self._is_gpu_xla)
                )
        self.model = task_models[0]  # It has the weights of the saved model, without those of an auxiliary head.
        # The step is traced once per frame count. The updates do not depend on it, so they are compiled only once.
        self._traced_step = tf.function(self._build_step_graph, autograph=False)
        self._update_functions = [
            _compile_if_enabled(devices.use_xla, step.apply_gradients) for step in self.train_steps
        ]

    def get_variable_values(self) -> list[np.ndarray]:
        """Return a copy of the model and optimizer variables, in checkpoint order."""
        return [np.array(variable.numpy()) for variable in self.train_steps[0].checkpoint_variables]

    def restore_variables(self, values: list[np.ndarray], global_step: int) -> None:
        """Assign `values` from `get_variable_values` on every device, and seed dropout for `global_step`."""
        for device_index, train_step in enumerate(self.train_steps):
            for variable, value in zip(train_step.checkpoint_variables, values, strict=True):
                variable.assign(value)
            train_step.seed_dropout((self._config.seed, self._devices.communicator.rank, device_index), global_step)

    def prefetch_to_devices(self, steps: Iterable[tuple[PackedBatch, ...]]) -> Generator[tuple[PackedBatch, ...]]:
        """Yield the batches of `steps` on their devices. A thread copies them, so that the devices do not idle."""
        return read_ahead(self._copy_to_devices, steps, thread_count=1, max_depth=_DEVICE_PREFETCH_STEPS)

    def run_step(self, batches: tuple[PackedBatch, ...]) -> None:
        """Train on `batches`, which has one batch per device. On a GPU, this returns before the step has finished."""
        first_cubes, _ = batches[0]
        if first_cubes.shape[1] not in self.train_steps[0].models_by_frame_count:
            self._add_frame_count(first_cubes.shape[1])
        try:
            self._traced_step(batches)
        except tf.errors.ResourceExhaustedError:
            raise InvalidArgumentError(
                f"--batch-size {self._config.recipe.batch_size} does not fit in the memory of "
                f"{self._devices.description}.\nUse more devices, or a smaller --batch-size in a new directory."
            ) from None
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError) as error:
            if not self._devices.use_xla or not re.search("xla|ptx|libdevice", error.message, re.IGNORECASE):
                raise
            cause = get_first_line(error.message)[:_MAX_CAUSE_LENGTH]
            raise InvalidArgumentError(
                f"XLA cannot compile {self._config.model_name}: {cause}\nPass --no-xla."
            ) from error

    def pop_metric_sums(self) -> tuple[float, float]:
        """Wait for the devices, then return and reset the loss sum and the correct count over all devices."""
        metric_sums = self.train_steps[0].metric_sums
        loss_sum, correct_sum = metric_sums.numpy().tolist()
        metric_sums.assign(np.zeros(2, np.float32))
        return loss_sum, correct_sum

    def _copy_to_devices(self, batches: tuple[PackedBatch, ...]) -> tuple[PackedBatch, ...]:
        copies = []
        for device_name, (cubes, packed_fields) in zip(self._devices.device_names, batches, strict=True):
            with tf.device(device_name):
                copies.append((tf.identity(cubes), tf.identity(packed_fields)))
        return tuple(copies)

    def _add_frame_count(self, frame_count: int) -> None:
        with tf.device("CPU"):  # The weights of this model are never used.
            model = self._build_model(frame_count)
        if [weight.shape for weight in model.weights] != [weight.shape for weight in self.model.weights]:
            raise InvalidArgumentError(
                f"--model {self._config.model_name} has different weight shapes for {frame_count} frames. "
                "To train on sentences, its weights must not depend on the frame count."
            )
        with tf.device("CPU"):
            model = self._add_auxiliary_head(model)
        for train_step in self.train_steps:
            train_step.models_by_frame_count[frame_count] = model

    def _add_auxiliary_head(self, model: keras.Model) -> keras.Model:
        if not self._config.recipe.audio_loss:
            return model
        return add_audio_head(model, GROUP_COUNT * UNITS_PER_GROUP)

    def _build_model(self, frame_count: int | None = None) -> keras.Model:
        model = self._task.build_model(self._config, self._devices.dtype_policy, frame_count)
        return rewrite_model(model, self._select_rewrite_target(), self._config)

    def _select_rewrite_target(self) -> RewriteTarget:
        if not self._is_gpu_xla:
            return RewriteTarget.CPU_TRAINING if self._devices.is_cpu else RewriteTarget.DEFAULT
        is_long_run = self._config.recipe.epochs * self._loader.steps_per_epoch >= _MIN_LONG_RUN_STEPS
        return RewriteTarget.GPU_XLA_LONG_RUN if is_long_run else RewriteTarget.GPU_XLA

    def _build_step_graph(self, batches: tuple[PackedBatch, ...]) -> None:
        devices = self._devices
        outputs = []
        learning_rates = []
        for device_name, train_step, packed in zip(devices.device_names, self.train_steps, batches, strict=True):
            with tf.device(device_name):
                # On a CPU, XLA's convolutions are slow, but its augmentation is four times faster.
                prepare_examples = _compile_if_enabled(devices.use_xla or devices.is_cpu, self._prepare_examples)
                *examples, learning_rate = prepare_examples(train_step, packed)
                outputs.append(_compile_if_enabled(devices.use_xla, train_step.compute_gradients)(*examples))
                learning_rates.append(learning_rate)
        totals = devices.all_reduce_sum(outputs)
        for device_name, update, total, learning_rate in zip(
            devices.device_names, self._update_functions, totals, learning_rates, strict=True
        ):
            with tf.device(device_name):
                update(total, learning_rate)

    def _prepare_examples(self, train_step: TrainStep, packed: PackedBatch) -> tuple[Any, ...]:
        """Return the arguments of `TrainStep.compute_gradients` for the batch `packed`, then its learning rate."""
        batch = self._loader.unpack_batch(packed)
        inputs, targets = train_step.prepare_examples(batch)
        return inputs, targets, batch["sample_weight"], batch["global_batch_size"], batch["learning_rate"]


def _compile_if_enabled(use_xla: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False) if use_xla else function


def _compute_gradients(compute_loss: Callable[..., Any], weights: list[tf.Tensor]) -> tuple[list[tf.Tensor], Any]:
    """Return the gradients of `compute_loss` at `weights`, and its auxiliary output."""
    with tf.GradientTape() as tape:
        tape.watch(weights)
        loss, auxiliary_output = compute_loss(weights)
    gradients = tape.gradient(loss, weights, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return [tf.convert_to_tensor(gradient) for gradient in gradients], auxiliary_output
