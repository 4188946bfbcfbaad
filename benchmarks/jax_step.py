"""Times the training step with Keras's JAX backend on JAX's default device. It needs neither TensorFlow nor data.

python -m benchmarks.jax_step [MODEL] [--shape 11x60x100] [--precision bfloat16] [--batch-size 64] [--baseline]
python -m benchmarks.jax_step --sentences timed|untimed --shape 75x60x100 [--long-run]

The host launches hundreds of small kernels per step, so use an idle machine. Busy cores can halve the throughput.
"""

import argparse
import os
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, repeat
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import keras

    from trainer.config.recipe import Recipe
    from trainer.tasks.base import Task

_CLASS_COUNT = 500
_ROUND_COUNT = 5
_FRAMES_PER_WORD = 8
_PREFETCHED_BATCHES = 2

type Batch = dict[str, Any]
# Maps the values of all variables and a batch to their new values. The last value starts with the accumulated loss.
type StepFunction = Callable[[list[Any], Batch], list[Any]]


def main() -> None:
    os.environ["KERAS_BACKEND"] = "jax"
    import jax
    import keras

    from lipreading.config import TaskType
    from trainer.models.builder import build_model
    from trainer.models.presets import PRESETS
    from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
    from trainer.tasks.registry import get_task

    options = _parse_arguments()
    frame_count, height, width = map(int, options.shape.split("x"))
    task = get_task(TaskType.TRANSCRIPTION if options.sentences else TaskType.CLASSIFICATION)
    recipe = task.adjust_recipe(PRESETS[options.model].recipes["default"])
    batch_size = options.batch_size or recipe.batch_size
    keras.utils.set_random_seed(0)
    model = build_model(
        options.model,
        (frame_count, height, width, 1),
        _CLASS_COUNT,
        {},
        output_level=task.get_output_level(),
        dtype_policy=options.precision if options.precision == "float32" else f"mixed_{options.precision}",
    )
    if options.baseline:
        run_step, values = _build_baseline_step(model, recipe, options.precision)
    else:
        on_gpu = jax.default_backend() == "gpu"
        if on_gpu:
            target = RewriteTarget.GPU_XLA_LONG_RUN if options.long_run else RewriteTarget.GPU_XLA
            config = SimpleNamespace(model_name=options.model, task_type=task.task_type, flip_tta=False)
            model = rewrite_model(model, target, config)
        run_step, values = _build_train_step(model, recipe, task, options.precision, on_gpu)
    host_batch = _generate_batch((batch_size, frame_count, height, width))
    if options.sentences:
        host_batch |= _generate_sentence_fields(batch_size, frame_count, is_aligned=options.sentences == "timed")
    batch, values = jax.device_put((host_batch, [np.array(value) for value in values]))

    compile_start_time = time.monotonic()
    compiled_step = jax.jit(run_step, donate_argnums=0)
    values = jax.block_until_ready(compiled_step(values, batch))
    compile_seconds = time.monotonic() - compile_start_time
    initial_loss = float(values[-1][0]) / batch_size

    def measure_throughput(batches: Iterator[Batch]) -> str:
        nonlocal values
        rates = []
        for _ in range(_ROUND_COUNT):
            start_time = time.monotonic()
            for _ in range(options.steps):
                values = compiled_step(values, next(batches))
            jax.block_until_ready(values)
            rates.append(options.steps * batch_size / (time.monotonic() - start_time))
        return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"

    host_cubes = host_batch["cube"]
    resident_rate = measure_throughput(repeat(batch))
    synchronous_rate = measure_throughput(batch | {"cube": jax.device_put(cubes)} for cubes in repeat(host_cubes))
    prefetched_rate = measure_throughput(batch | {"cube": cubes} for cubes in _prefetch_to_device(host_cubes))
    accumulated_loss = float(values[-1][0])
    final_loss = (float(compiled_step(values, batch)[-1][0]) - accumulated_loss) / batch_size
    title = f"{options.model}, baseline" if options.baseline else options.model
    print(
        f"{title}, {batch_size} clips, {options.precision}, {jax.devices()[0].device_kind}: "
        f"{resident_rate} clips per second, {synchronous_rate} with a transfer before each step, "
        f"and {prefetched_rate} with prefetching. {compile_seconds:.0f} s to compile. "
        f"The loss on the repeated batch went from {initial_loss:.2f} to {final_loss:.2f}."
    )


def _parse_arguments() -> argparse.Namespace:
    from trainer.models.presets import DEFAULT_MODEL, PRESETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, choices=PRESETS)
    parser.add_argument("--shape", default="11x60x100")
    parser.add_argument("--precision", default="bfloat16", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--batch-size", type=int, help="defaults to the recipe's batch size")
    parser.add_argument("--steps", type=int, default=50, help=f"steps in each of {_ROUND_COUNT} rounds")
    parser.add_argument("--baseline", action="store_true", help="time a baseline without rewrites or augmentation")
    parser.add_argument("--sentences", choices=["timed", "untimed"], help="train on word timestamps, or with CTC")
    parser.add_argument("--long-run", action="store_true", help="unroll a sentence model's GRU, as a long run does")
    return parser.parse_args()


def _prefetch_to_device(cubes: np.ndarray) -> Iterator[Any]:
    """Yield device copies of `cubes`, which a background thread transfers while the steps run."""
    import jax

    with ThreadPoolExecutor(1) as executor:
        transfers = deque(executor.submit(jax.device_put, cubes) for _ in range(_PREFETCHED_BATCHES))
        while True:
            transfers.append(executor.submit(jax.device_put, cubes))
            yield transfers.popleft().result()


def _generate_batch(shape: tuple[int, ...]) -> Batch:
    from trainer.augmentation.random import UNIFORM_SAMPLES_PER_CLIP

    rng = np.random.default_rng(0)
    batch_size = shape[0]
    return {
        "cube": rng.integers(0, 256, shape, np.uint8),
        "class_ids": rng.integers(_CLASS_COUNT, size=batch_size),
        "uniform_samples": rng.random((batch_size, UNIFORM_SAMPLES_PER_CLIP), np.float32),
        "is_oversampled": np.zeros(batch_size, np.float32),
        "sample_weight": np.ones(batch_size, np.float32),
        "mixup_indices": rng.permutation(batch_size),
        "mixup_lambdas": np.ones(batch_size, np.float32),
        "global_batch_size": np.float32(batch_size),
    }


def _generate_sentence_fields(batch_size: int, frame_count: int, is_aligned: bool) -> Batch:
    blank_id = _CLASS_COUNT - 1
    word_count = frame_count // _FRAMES_PER_WORD
    word_ids = np.random.default_rng(0).integers(blank_id, size=(batch_size, word_count))
    speech_spans = np.tile(np.array([3, frame_count - 4], np.float32), (batch_size, 1))
    if is_aligned:
        class_ids = word_ids[:, np.arange(frame_count) * word_count // frame_count]
        return {"speech_spans": speech_spans, "class_ids": class_ids}
    return {
        "speech_spans": speech_spans,
        "class_ids": np.full((batch_size, frame_count), -1),
        "ctc_states": np.insert(word_ids, np.arange(word_count + 1), blank_id, axis=1),
    }


def _build_train_step(
    model: keras.Model, recipe: Recipe, task: Task, precision: str, on_gpu: bool
) -> tuple[StepFunction, list[Any]]:
    """Return the trainer's step as a stateless function, and the initial values of its variables."""
    import jax
    import keras

    from trainer.training.step import TrainStep

    def differentiate(compute_loss: Callable[..., Any], weights: list[Any]) -> Any:
        return jax.grad(compute_loss, has_aux=True)(weights)

    step = TrainStep(model, recipe, task.create_objective(recipe), precision, differentiate, on_gpu)

    def run_step(values: list[Any], batch: Batch) -> list[Any]:
        # `train` compiles the three phases separately, so the barriers prevent fusion across them.
        with keras.StatelessScope(list(zip(step.variables, values, strict=True))) as scope:
            inputs, targets = jax.lax.optimization_barrier(step.prepare_examples(batch))
            output = step.compute_gradients(inputs, targets, batch["sample_weight"], batch["global_batch_size"])
            step.apply_gradients(jax.lax.optimization_barrier(output), recipe.learning_rate)
        return [scope.get_current_value(variable) for variable in step.variables]

    return run_step, [variable.value for variable in step.variables]


def _build_baseline_step(model: keras.Model, recipe: Recipe, precision: str) -> tuple[StepFunction, list[Any]]:
    """Return the step of Keras's guide to JAX training loops with the optimizer of `recipe`, and its initial values."""
    import jax
    import keras

    from trainer.models.builder import split_streams
    from trainer.training.optimizers import create_optimizer

    optimizer = create_optimizer(recipe, precision)
    optimizer.build(model.trainable_variables)
    variable_groups = (model.trainable_variables, model.non_trainable_variables, optimizer.variables)
    group_offsets = np.cumsum([0, *map(len, variable_groups)])

    def compute_loss(weights: list[Any], model_state: list[Any], batch: Batch) -> tuple[Any, Any]:
        pixels = batch["cube"][..., None].astype("float32")
        outputs, model_state = model.stateless_call(weights, model_state, pixels, training=True)
        losses = [
            keras.losses.sparse_categorical_crossentropy(batch["class_ids"], stream)
            for stream in split_streams(outputs)
        ]
        return keras.ops.mean(keras.ops.stack(losses)), model_state

    def run_step(values: list[Any], batch: Batch) -> list[Any]:
        weights, model_state, optimizer_state = (values[start:stop] for start, stop in pairwise(group_offsets))
        (loss, model_state), gradients = jax.value_and_grad(compute_loss, has_aux=True)(weights, model_state, batch)
        weights, optimizer_state = optimizer.stateless_apply(optimizer_state, gradients, weights)
        return [*weights, *model_state, *optimizer_state, values[-1] + loss * batch["global_batch_size"]]

    initial_values = [variable.value for group in variable_groups for variable in group]
    return run_step, [*initial_values, np.zeros(1, np.float32)]


if __name__ == "__main__":
    main()
