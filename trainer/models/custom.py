"""Loads and validates a user-defined model, specified as `--model file.py:function`."""

import inspect
import runpy
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from lipreading.errors import InvalidArgumentError, InvalidInputError, NotFoundError, get_first_line
from trainer.models.heads import OutputLevel, apply_softmax
from trainer.models.inputs import InputShape, create_packed_input
from trainer.models.serialization import load_untrusted_model, validate_model_config


def load_custom_model(
    name: str, input_shape: InputShape, class_count: int, options: Mapping[str, Any], output_level: OutputLevel
) -> keras.Model:
    """Call the function that `name` refers to, and return its model, wrapped to output probabilities.

    Exceptions from the user's code propagate unchanged, because debugging them requires the traceback.
    """
    file_path, _, function_name = name.rpartition(":")
    if not Path(file_path).is_file():
        raise NotFoundError(f"The model file {file_path} does not exist. Pass --model FILE.py:FUNCTION.")
    sys.path.append(str(Path(file_path).parent))  # Lets the file import modules from its own directory.
    build = runpy.run_path(file_path).get(function_name)
    if not callable(build):
        raise NotFoundError(f"{file_path} has no function {function_name!r}. Pass --model FILE.py:FUNCTION.")
    try:
        inspect.signature(build).bind(input_shape, class_count, **options)
    except TypeError as error:
        raise InvalidArgumentError(
            f"{name} cannot be called as function(shape, classes, **options): {error}."
        ) from None
    model = build(input_shape, class_count, **options)
    if not isinstance(model, keras.Model):
        raise InvalidInputError(f"{name} returned {type(model).__name__}, not a Keras model.")
    return _wrap_model(model, name, input_shape, class_count, output_level)


def validate_serializable(model: keras.Model, name: str) -> None:
    """Raise `InvalidInputError` unless `model` can be saved and then loaded without custom objects.

    Call this before training, so that the failure does not first appear when the trained model is loaded.
    """
    with tempfile.TemporaryDirectory() as temp_directory:
        model_path = Path(temp_directory, "model.keras")
        try:
            validate_model_config(keras.saving.serialize_keras_object(model))
            model.save(model_path)
            load_untrusted_model(model_path)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise InvalidInputError(
                f"{name} cannot be loaded from a .keras file in safe mode: {get_first_line(error)[:150]}\n"
                "Build it from built-in Keras layers and keras.ops, without Lambda layers or subclasses."
            ) from error


def _wrap_model(
    model: keras.Model, name: str, input_shape: InputShape, class_count: int, output_level: OutputLevel
) -> keras.Model:
    """Validate the input and output shapes of `model`, and return a model with the output format of a preset."""
    pixels = create_packed_input(input_shape)
    try:
        outputs = model(pixels)
    except ValueError as error:
        raise InvalidInputError(
            f"{name} does not accept inputs of shape {input_shape}: {get_first_line(error)}"
        ) from error
    is_per_frame = output_level is OutputLevel.FRAME
    expected_shape = (None, input_shape[0], class_count) if is_per_frame else (None, class_count)
    if getattr(outputs, "shape", None) != expected_shape:
        raise InvalidInputError(
            f"{name} must return one output with {class_count} values per {output_level.value}, got {outputs}."
        )
    if is_per_frame:
        outputs = ops.expand_dims(outputs, 1)  # Adds the stream axis.
    if _has_softmax_output(model, input_shape):
        return keras.Model(pixels, ops.cast(outputs, "float32"))
    return keras.Model(pixels, apply_softmax(outputs))


def _has_softmax_output(model: keras.Model, input_shape: InputShape) -> bool:
    outputs = ops.convert_to_numpy(ops.cast(model(np.full((1, *input_shape), 100, np.float32)), "float32"))
    is_distribution = outputs.min() >= 0 and np.allclose(outputs.sum(-1), 1, rtol=0, atol=0.02)
    return bool(is_distribution) and "softmax" in model.to_json().lower()
