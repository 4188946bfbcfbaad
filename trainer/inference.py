"""Loads a run's Keras model, and exposes it as a `lipreading.inference.model.Model`."""

import itertools
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

# The backend configures TensorFlow, so it must precede every module that imports Keras.
from trainer.runtime.backend import keras, tf

# isort: split
from lipreading.config import Modality
from lipreading.errors import CorruptDataError, IncompatibleError, get_first_line
from lipreading.inference.inputs import CUBE, Inputs, fill_missing_audio
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import PROBABILITIES
from lipreading.storage.location import Location
from trainer.models.builder import disable_cudnn
from trainer.models.embeddings import create_embedding_function, get_embedding_size
from trainer.models.inputs import ModelInputs, get_modality, pack_model_inputs
from trainer.models.presets import PRESETS
from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
from trainer.models.serialization import load_untrusted_model
from trainer.runs.run import Run

type PredictFunction = Callable[[Inputs], np.ndarray]  # Maps named inputs to probabilities.

# Tracing costs about as much as six eager calls, but an eager call keeps every layer's output in memory.
_MAX_EAGER_CALLS = 3
_MAX_EAGER_PIXELS = 2**22


class RunModel:
    """Runs the model of a trained `run` in TensorFlow."""

    def __init__(self, run: Run) -> None:
        self._directory = run.directory
        model = rewrite_model(load_model(run), RewriteTarget.DEFAULT, run.config)
        self.metadata = describe_model(run, model)
        self._model = model
        self._predict = create_predict_function(model)
        self._embed = _create_batch_function(self._call_for_embeddings, get_modality(model), xla=False)
        self._embed_lock = threading.Lock()

    def predict(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {PROBABILITIES: self._predict(inputs)}

    def embed(self, inputs: Inputs) -> np.ndarray:
        if not self.metadata.embedding_size:
            raise IncompatibleError(
                f"{self._directory} has no per-frame embeddings, because its model is not a preset. "
                "Use a run of a built-in --model."
            )
        with self._embed_lock:
            return self._embed(inputs)

    def _call_for_embeddings(self, inputs: ModelInputs) -> tf.Tensor:
        _, embeddings = create_embedding_function(self._model)(inputs)
        return embeddings


def describe_model(run: Run, model: keras.Model) -> ModelMetadata:
    """Return the metadata of `run`, with the embedding size of its saved `model`."""
    is_preset = run.config.model_name in PRESETS
    return replace(run.metadata, embedding_size=get_embedding_size(model) if is_preset else None)


def open_run(directory: Location, thread_count: int | None) -> RunModel:
    """Return the model of the run in `directory`. This is the `lipreading.models` entry point."""
    if thread_count:
        with suppress(RuntimeError):  # TensorFlow's thread pools cannot be resized after their first use.
            tf.config.threading.set_intra_op_parallelism_threads(thread_count)
            tf.config.threading.set_inter_op_parallelism_threads(1)
    return RunModel(Run.open_trained(directory))


def load_model(run: Run) -> keras.Model:
    """Return the saved inference model of `run`, without layer rewrites."""
    with run.model_file.download_to_temp() as path:
        try:
            return disable_cudnn(load_untrusted_model(path))
        except (ValueError, TypeError, OSError, zipfile.BadZipFile) as error:
            raise CorruptDataError(f"{run.model_file} cannot be loaded: {get_first_line(error)[:200]}") from error


def create_predict_function(model: keras.Model, xla: bool = False) -> PredictFunction:
    """Return a function that runs `model` on a batch of named inputs, compiled with XLA if `xla` is set.

    One trace serves every batch size, and it avoids the per-call overhead of `keras.Model.predict`.
    """
    return _create_batch_function(lambda inputs: model(inputs, training=False), get_modality(model), xla)


def _create_batch_function(
    forward: Callable[[ModelInputs], tf.Tensor], modality: Modality, xla: bool
) -> PredictFunction:
    call_counter = itertools.count()
    has_gpu = bool(tf.config.get_visible_devices("GPU"))
    traced_functions: dict[tuple[str, ...], Callable[..., tf.Tensor]] = {}

    def call_model(inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return forward(pack_model_inputs(inputs, modality))

    def trace_model(inputs: Inputs) -> Callable[..., tf.Tensor]:
        names = tuple(inputs)
        if names not in traced_functions:
            signature = {
                name: tf.TensorSpec((None, *values.shape[1:]), values.dtype) for name, values in inputs.items()
            }
            function = tf.function(call_model, jit_compile=xla, autograph=False)
            traced_functions[names] = function.get_concrete_function(signature)
        return traced_functions[names]

    def predict(inputs: Inputs) -> np.ndarray:
        inputs = fill_missing_audio(inputs, modality)
        cubes = inputs[CUBE]
        if len(cubes) == 1 and not has_gpu:
            # For a batch of one, TensorFlow 2.22 selects oneDNN's reference convolution, which is 20 times slower.
            return predict({name: values.repeat(2, 0) for name, values in inputs.items()})[:1]
        is_eager = next(call_counter) < _MAX_EAGER_CALLS and not xla and cubes.size <= _MAX_EAGER_PIXELS
        function = call_model if is_eager else trace_model(inputs)
        return np.asarray(function({name: tf.constant(values) for name, values in inputs.items()}))

    return predict
