"""Transfers weights between models, by layer name where both models have stable names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import numpy as np

from lipreading.errors import IncompatibleError
from trainer.models.heads import AUDIO_CLASSIFIER_NAME, CLIP_CLASSIFIER_NAME, FRAME_CLASSIFIER_NAME, HIDDEN_LAYER_NAMES
from trainer.models.inputs import get_frame_count

type _NamedWeights = dict[str, list[keras.Variable]]


class _WeightPair(NamedTuple):
    source: keras.Variable
    target: keras.Variable
    is_classifier: bool  # The last axis has one entry per class.


def transfer_weights(
    source_model: keras.Model,
    target_model: keras.Model,
    source_classes: Sequence[str],
    target_classes: Sequence[str],
    source_name: str,
) -> None:
    """Copy the weights of `source_model` into `target_model`, or raise `IncompatibleError` and copy nothing.

    The classifier layer is copied only for the classes that are in both `source_classes` and `target_classes`.
    A stream for an input that the source lacks, and a head that depends on the frame count, keep their weights.
    `source_name` identifies the source in error messages.
    """
    source_weights = get_named_weights(source_model)
    target_weights = get_named_weights(target_model)
    if source_weights is not None and target_weights is not None:
        if _get_input_ranks(source_model) != _get_input_ranks(target_model):
            _drop_unshared_layers(source_weights, target_weights, source_name)
        if get_frame_count(source_model.inputs) != get_frame_count(target_model.inputs):
            _drop_fully_connected_head(source_weights, target_weights)
        pairs = _pair_by_name(source_weights, target_weights, source_name)
    else:
        pairs = _pair_by_position(source_model, target_model, source_name)

    source_class_ids = {label: class_id for class_id, label in enumerate(source_classes)}
    target_columns = [class_id for class_id, label in enumerate(target_classes) if label in source_class_ids]
    source_columns = [source_class_ids[target_classes[class_id]] for class_id in target_columns]
    new_values = []
    for source, target, is_classifier in pairs:
        source_shape = tuple(source.shape)
        target_shape = tuple(target.shape)
        if (
            is_classifier
            and source_shape == (*target_shape[:-1], len(source_classes))
            and target_shape[-1:] == (len(target_classes),)
        ):
            value = np.array(target.numpy())
            value[..., target_columns] = source.numpy()[..., source_columns]
        elif source_shape == target_shape:
            value = source.numpy()
        else:
            raise IncompatibleError(
                f"--init: the model in {source_name} has different weight shapes: {target.path} is {source_shape} "
                f"there and {target_shape} here. Use the same --model-option values and inputs as that run."
            )
        new_values.append(value)
    for pair, value in zip(pairs, new_values, strict=True):
        pair.target.assign(value)


def get_named_weights(model: keras.Model) -> dict[str, list[keras.Variable]] | None:
    """Return the weights of each layer of `model` by layer name, or None if its layer names are not stable.

    Keras generates default names from a process-wide counter. Such names appear in custom models and in runs that
    were saved before presets named their layers. The classifier is always listed under `CLIP_CLASSIFIER_NAME`, so that
    a word model can initialize a sentence model.
    """
    weights: dict[str, list[keras.Variable]] = {}
    for layer in _iter_layers_with_weights(model):
        name = CLIP_CLASSIFIER_NAME if layer.name == FRAME_CLASSIFIER_NAME else layer.name
        if name in weights or _has_generated_name(layer):
            return None
        weights[name] = layer.weights
    return weights if CLIP_CLASSIFIER_NAME in weights else None


def find_classifier_indices(variables: Sequence[keras.Variable]) -> set[int]:
    """Return the indices of the output layers' weights in `variables`, which are in the order of their model."""
    # A custom model's classifier is its last kernel and the bias that follows it.
    last_kernel_index = max(index for index, variable in enumerate(variables) if len(variable.shape) > 1)
    names = {FRAME_CLASSIFIER_NAME, CLIP_CLASSIFIER_NAME, AUDIO_CLASSIFIER_NAME}
    return {
        index
        for index, variable in enumerate(variables)
        if index >= last_kernel_index or not names.isdisjoint(variable.path.split("/"))
    }


def _iter_layers_with_weights(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from _iter_layers_with_weights(layer)
        elif layer.weights:
            yield layer


def _has_generated_name(layer: keras.Layer) -> bool:
    """Return whether the name of `layer` is its class name in snake case, with an optional counter (`conv2d_3`)."""
    return re.sub(r"_\d+$|_", "", layer.name) == type(layer).__name__.lower()


def _get_input_ranks(model: keras.Model) -> set[int]:
    """Return the tensor ranks of the inputs of `model`. They identify its modality, since video and audio differ."""
    return {len(tensor.shape) for tensor in model.inputs}


def _drop_unshared_layers(source_weights: _NamedWeights, target_weights: _NamedWeights, source_name: str) -> None:
    """Remove the layers that only one of two models of different modalities has."""
    for name in source_weights.keys() ^ target_weights.keys():
        source_weights.pop(name, None)
        target_weights.pop(name, None)
    if target_weights.keys() == {CLIP_CLASSIFIER_NAME}:
        raise IncompatibleError(
            f"--init: the model in {source_name} reads none of the inputs of this --modality. Remove one of them."
        )


def _drop_fully_connected_head(source_weights: _NamedWeights, target_weights: _NamedWeights) -> None:
    if HIDDEN_LAYER_NAMES[0] in target_weights:
        for name in (*HIDDEN_LAYER_NAMES, CLIP_CLASSIFIER_NAME):
            source_weights.pop(name, None)
            target_weights.pop(name, None)


def _pair_by_name(source_weights: _NamedWeights, target_weights: _NamedWeights, source_name: str) -> list[_WeightPair]:
    for name in sorted(source_weights.keys() | target_weights.keys()):
        if len(source_weights.get(name, ())) != len(target_weights.get(name, ())):
            raise _create_layer_mismatch_error(source_name, f"layer {name!r} does not match")
    return [
        _WeightPair(source, target, is_classifier=name == CLIP_CLASSIFIER_NAME)
        for name, variables in target_weights.items()
        for source, target in zip(source_weights[name], variables, strict=True)
    ]


def _pair_by_position(source_model: keras.Model, target_model: keras.Model, source_name: str) -> list[_WeightPair]:
    sources = source_model.weights
    targets = target_model.weights
    if len(sources) != len(targets):
        raise _create_layer_mismatch_error(source_name, f"it has {len(sources)} weights, expected {len(targets)}")
    classifier_indices = find_classifier_indices(targets)
    return [
        _WeightPair(source, target, is_classifier=index in classifier_indices)
        for index, (source, target) in enumerate(zip(sources, targets, strict=True))
    ]


def _create_layer_mismatch_error(source_name: str, detail: str) -> IncompatibleError:
    return IncompatibleError(
        f"--init: the model in {source_name} has different layers: {detail}. "
        "Use the same --model and --model-option values as that run."
    )
