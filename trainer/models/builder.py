"""Builds the Keras models for training and for inference."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from lipreading.config import Modality
from lipreading.errors import IncompatibleError, InvalidArgumentError, get_first_line
from trainer.config.recipe import Recipe
from trainer.models.audio_visual import AUDIO_OPTIONS, build_audio_visual_features
from trainer.models.custom import load_custom_model
from trainer.models.heads import OutputLevel, apply_softmax
from trainer.models.inputs import InputShape, copy_model_inputs, create_model_inputs, get_modality, replace_pixels
from trainer.models.keras_internals import iter_layers
from trainer.models.layers import InputShapeError, Tensor
from trainer.models.presets import PRESETS


def build_model(
    name: str,
    input_shape: InputShape,
    class_count: int,
    options: Mapping[str, Any],
    *,
    output_level: OutputLevel = OutputLevel.CLIP,
    modality: Modality = Modality.VIDEO,
    gaussian_sigma: float = 0.0,
    dtype_policy: str = "float32",
) -> keras.Model:
    """Return a newly initialized training model, which maps the inputs of `modality` to each stream's probabilities.

    `name` is a key of `PRESETS` or a `file.py:function` reference, and `options` holds the `--model-option` values.
    A nonzero `gaussian_sigma` (`--gaussian-weights`, in frames) attenuates frames by their distance from the center.
    """
    build = partial(_build_preset_model, modality=modality) if name in PRESETS else load_custom_model
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(dtype_policy)
    try:
        model = build(name, input_shape, class_count, options, output_level)
    finally:
        keras.config.set_dtype_policy(previous_policy)
    if gaussian_sigma:
        model = _add_gaussian_frame_weights(model, input_shape, gaussian_sigma)
    return disable_cudnn(model)


def validate_modality(name: str, recipe: Recipe) -> None:
    """Raise `InvalidArgumentError` unless the model `name` and the other inputs of `recipe` support its modality."""
    modality = recipe.modality
    if not modality.uses_audio:
        return
    supported_names = [key for key, preset in PRESETS.items() if preset.supports_frame_outputs]
    if name not in supported_names:
        raise InvalidArgumentError(
            f"--model {name} does not support --modality {modality}, which needs a preset with per-frame features. "
            f"Choose from {', '.join(supported_names)}."
        )
    # Audio weights would pass the clean audio's loudness to the video streams, whatever the noise.
    conflicts: dict[str, float] = {"--audio-weights": recipe.audio_weights}
    if not modality.uses_video:
        conflicts |= {"--word-boundaries": recipe.word_boundaries, "--gaussian-weights": recipe.gaussian_weights}
    for option, value in conflicts.items():
        if value:
            raise InvalidArgumentError(f"{option} cannot be combined with --modality {modality}. Remove one of them.")


def build_inference_model(model: keras.Model, flip_tta: bool) -> keras.Model:
    """Return a model that outputs the normalized geometric mean of the streams of the training `model`.

    With `flip_tta` (test-time augmentation), the mean also includes the horizontally flipped clip.
    """
    inputs = copy_model_inputs(model)
    streams = split_streams(model(inputs))
    if flip_tta and get_modality(model).uses_video:
        streams += split_streams(model(replace_pixels(inputs, lambda pixels: ops.flip(pixels, 3))))
    elif len(model.output_shape) == 2:
        return model
    return keras.Model(inputs, apply_softmax(average_log_probabilities(streams)), name=model.name)


def add_temperature_scaling(model: keras.Model, temperature: float) -> keras.Model:
    """Return `model` with `temperature` built in, so that every consumer of the saved file gets calibrated outputs."""
    outputs = apply_softmax(average_log_probabilities(model.outputs) / temperature, "calibrated")
    return keras.Model(model.input, outputs, name=model.name)


def disable_cudnn(model: keras.Model) -> keras.Model:
    """Disable the cuDNN kernels of the recurrent layers of `model`, and return it.

    If a GPU is visible, those layers trace to a cuDNN operation, which neither XLA nor TFLite supports.
    """
    for layer in iter_layers(model):
        if hasattr(layer, "use_cudnn"):
            layer.use_cudnn = False
    return model


def split_streams(outputs: Tensor) -> list[Tensor]:
    """Return one tensor per stream of a training model's `outputs`. An output of rank 2 is a single stream."""
    if len(outputs.shape) == 2:
        return [outputs]
    return [outputs[:, stream_index] for stream_index in range(outputs.shape[1])]


def average_log_probabilities(streams: list[Tensor]) -> Tensor:
    """Return the elementwise mean of the logarithms of `streams`, each of which holds probabilities."""
    log_probabilities = [ops.log(ops.maximum(probabilities, 1e-30)) for probabilities in streams]
    return sum(log_probabilities[1:], log_probabilities[0]) / len(log_probabilities)


def _build_preset_model(
    name: str,
    input_shape: InputShape,
    class_count: int,
    overrides: Mapping[str, Any],
    output_level: OutputLevel,
    modality: Modality,
) -> keras.Model:
    preset = PRESETS[name]
    defaults = preset.options | (AUDIO_OPTIONS if modality.uses_audio else {})
    unknown_options = overrides.keys() - defaults.keys()
    if unknown_options:
        valid_options = ", ".join(defaults) or "none"
        raise InvalidArgumentError(
            f"{name} has no --model-option {min(unknown_options)}. Valid options: {valid_options}."
        )
    options = {**defaults, **overrides}
    head = preset.get_head(output_level)
    backbone = partial(preset.backbone, **_select_options(preset.backbone, options))
    inputs = create_model_inputs(input_shape, modality)
    try:
        if modality.uses_audio:
            audio_options = _select_options(build_audio_visual_features, options)
            features = build_audio_visual_features(inputs, backbone, **audio_options)
        else:
            features = backbone(inputs)
        logits = head(features, class_count, **_select_options(head, options))
    except InputShapeError as error:
        cube_shape = "x".join(map(str, input_shape[:3]))
        raise IncompatibleError(
            f"{name} does not support cubes of shape {cube_shape}. Extract a dataset with {error}."
        ) from None
    except (ValueError, TypeError) as error:
        if not overrides:
            raise
        raise InvalidArgumentError(
            f"{name} cannot be built with --model-option {overrides}: {get_first_line(error)}"
        ) from None
    return keras.Model(inputs, apply_softmax(logits), name=name.replace("-", "_"))


def _select_options(function: Callable[..., Tensor], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `options` that are parameters of `function`."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in options.items() if name in parameters}


def _add_gaussian_frame_weights(model: keras.Model, input_shape: InputShape, sigma: float) -> keras.Model:
    frame_count, _, _, channel_count = input_shape
    weights = np.ones((frame_count, 1, 1, channel_count))
    weights[:, 0, 0, 0] = np.exp(-0.5 * ((np.arange(frame_count) - frame_count // 2) / sigma) ** 2)
    inputs = copy_model_inputs(model)
    weighted_inputs = replace_pixels(inputs, layers.Rescaling(weights.tolist(), dtype="float32"))
    return keras.Model(inputs, model(weighted_inputs), name=model.name)
