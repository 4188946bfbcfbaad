"""Converts a run's model to TFLite, and verifies that LiteRT reproduces its probabilities."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from ai_edge_litert.tools import flatbuffer_utils

# The backend configures TensorFlow, so it must precede every module that imports Keras.
from trainer.runtime.backend import keras, tf

# isort: split
from lipreading.errors import IncompatibleError, get_first_line
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.inference.metadata import ModelMetadata
from lipreading.utils.litert import create_interpreter
from lipreading.utils.runtime import suppress_native_logs
from trainer.inference import describe_model, load_model
from trainer.models.embeddings import create_embedding_function
from trainer.models.inputs import to_model_inputs, to_named_inputs
from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
from trainer.runs.run import Run

_MAX_PROBABILITY_DIFFERENCE = 1e-3
_MAX_FLOAT16_DIFFERENCE = 2e-2
_PROBABILITIES_OUTPUT = "output_0"
_EMBEDDINGS_OUTPUT = "output_1"


class ConvertedModel(NamedTuple):
    flatbuffer: bytes
    metadata: ModelMetadata
    test_inputs: dict[str, np.ndarray]
    expected_output: np.ndarray  # Computed by the saved Keras model, before its layers are rewritten.
    max_difference: float


def convert_run(run: Run, float16: bool = False) -> ConvertedModel:
    """Return the TFLite model of `run`, which stores its weights in half precision if `float16` is set.

    Raise `IncompatibleError` if it cannot be converted, or its output differs.
    """
    model_name = run.config.model_name
    calibration = run.result.calibration
    temperature = calibration.temperature if calibration else None
    with tf.device("CPU"):  # A GPU multiplies float32 at reduced precision, which would fail the verification.
        model = load_model(run)
        metadata = describe_model(run, model)
        test_inputs = {
            name: _GENERATORS[name](tensor.shape[1:]) for name, tensor in to_named_inputs(model.input).items()
        }
        expected_output = model(to_model_inputs(test_inputs)).numpy()
        model = rewrite_model(model, RewriteTarget.LITERT, run.config, temperature)
        flatbuffer = _convert_model(model, model_name, bool(metadata.embedding_size), float16)
    if metadata.embedding_size:
        flatbuffer = _remove_embeddings_from_signature(flatbuffer)
    max_difference = float(np.abs(_run_interpreter(flatbuffer, test_inputs) - expected_output).max())
    tolerance = _MAX_FLOAT16_DIFFERENCE if float16 else _MAX_PROBABILITY_DIFFERENCE
    if not max_difference <= tolerance:  # The negation also catches NaN.
        raise IncompatibleError(
            f"Model {model_name} converts to TFLite, but its probabilities then differ by {max_difference:.3g}; "
            f"the tolerance is {tolerance:g}."
        )
    return ConvertedModel(flatbuffer, metadata, test_inputs, expected_output, max_difference)


def _convert_model(model: keras.Model, model_name: str, with_embeddings: bool, float16: bool) -> bytes:
    def serve(**tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        inputs = to_model_inputs(tensors)
        if not with_embeddings:
            return {_PROBABILITIES_OUTPUT: model(inputs, training=False)}
        probabilities, embeddings = create_embedding_function(model)(inputs)
        return {_PROBABILITIES_OUTPUT: probabilities, _EMBEDDINGS_OUTPUT: embeddings}

    # `keras.Model.export` would trace the model several times, and each layer separately too.
    specs = {
        name: tf.TensorSpec((1, *tensor.shape[1:]), name=name) for name, tensor in to_named_inputs(model.input).items()
    }
    concrete_function = tf.function(serve, autograph=False).get_concrete_function(**specs)
    trackable = tf.Module()
    trackable.tracked = [variable.value for variable in model.variables]
    with suppress_native_logs():
        try:
            converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete_function], trackable)
            if float16:
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter.target_spec.supported_types = [tf.float16]
            return bytes(converter.convert())
        except Exception as error:  # The converter's exception class is not public.
            operations = sorted(set(re.findall(r"'tf\.(\w+)' op", str(error))))
            reason = f"TFLite does not support {', '.join(operations)}" if operations else get_first_line(error)[:200]
            raise IncompatibleError(
                f"Model {model_name} cannot be converted: {reason}.\nThe default model can be exported."
            ) from error


def _remove_embeddings_from_signature(flatbuffer: bytes) -> bytes:
    """Make the embeddings the second output of the graph, and the probabilities the only output of the signature.

    A program that reads the first or the only output then works with every export.
    """
    model: Any = flatbuffer_utils.read_model_from_bytearray(bytearray(flatbuffer))
    [signature] = model.signatureDefs
    outputs = {output.name.decode(): output for output in signature.outputs}
    graph = model.subgraphs[signature.subgraphIndex]
    graph.outputs = [outputs[name].tensorIndex for name in (_PROBABILITIES_OUTPUT, _EMBEDDINGS_OUTPUT)]
    signature.outputs = [outputs[_PROBABILITIES_OUTPUT]]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _run_interpreter(flatbuffer: bytes, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the output of `flatbuffer` for `inputs` in LiteRT, the runtime that loads exports."""
    [output] = create_interpreter(flatbuffer, thread_count=1).get_signature_runner()(**inputs).values()
    return np.asarray(output)


def _generate_test_pixels(shape: tuple[int, ...]) -> np.ndarray:
    """Return a batch of one clip of smooth noise. Exports are distributed, so they must not contain a real face."""
    frame_count, height, width, channel_count = shape
    noise = np.random.default_rng(0).integers(60, 200, (frame_count, 6, 10, channel_count), np.uint8)
    return np.stack([cv2.resize(frame, (width, height)) for frame in noise]).reshape(1, *shape).astype(np.float32)


def _generate_test_audio(shape: tuple[int, ...]) -> np.ndarray:
    """Return a batch of one waveform of noise, whose amplitude varies between frames."""
    rng = np.random.default_rng(0)
    return (rng.uniform(100, 3000, (1, shape[0], 1)) * rng.standard_normal(shape)).round().astype(np.float32)


_GENERATORS = {CUBE: _generate_test_pixels, AUDIO: _generate_test_audio}
