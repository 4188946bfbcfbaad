"""Finds the per-frame features of a preset in its graph, so that saved models of every release have embeddings."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import layers, ops

from trainer.models.inputs import ModelInputs, get_frame_count
from trainer.models.keras_internals import get_producer, override_call
from trainer.models.layers import Tensor


def find_frame_features(model: keras.Model) -> Tensor:
    """Return the symbolic output of the backbone of the preset `model`: (clips, [streams,] frames, features)."""
    return _find_head(model).input


def get_embedding_size(model: keras.Model) -> int:
    """Return the number of features per frame of the preset `model`, over all its streams."""
    *stream_counts, _, feature_count = find_frame_features(model).shape[1:]
    return int(math.prod(stream_counts) * feature_count)


def create_embedding_function(model: keras.Model) -> Callable[[ModelInputs], tuple[Tensor, Tensor]]:
    """Return a function from the inputs of the preset `model` to its outputs and embeddings, in one forward pass.

    The embeddings have the shape (clips, frames, `get_embedding_size`), and are averaged over the views of flip TTA.
    The function is meant to be traced: it modifies the head of `model` while it runs, so it is not thread-safe.
    """
    head = _find_head(model)
    frame_count = get_frame_count(model.input)

    def call_model(inputs: ModelInputs) -> tuple[Tensor, Tensor]:
        views = []
        call_head = head.call

        def record_features(features: Tensor, **options: object) -> Tensor:
            views.append(features)
            return call_head(features, **options)

        override_call(head, record_features)
        try:
            outputs = model(inputs, training=False)
        finally:
            override_call(head, call_head)
        embeddings = _concatenate_streams(sum(views[1:], views[0]) / len(views), frame_count)
        if outputs.shape[0] == 1 and embeddings.shape[0] == 2:  # An export runs both views as one batch.
            embeddings = ops.mean(embeddings, axis=0, keepdims=True)
        return outputs, embeddings

    return call_model


def _find_head(model: keras.Model) -> keras.Operation:
    """Return the first operation after the backbone. Inference models contain the training model as a layer."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            return _find_head(layer)
    head = get_producer(model.outputs[0])
    while not isinstance(head, layers.Dense):  # The classifier is the last Dense layer before the output.
        head = get_producer(head.input)
    # Before its classifier, a head can have dropout, a mean over the frames, and layers that read flattened frames.
    while len(head.input.shape) == 2 or type(get_producer(head.input)).__name__ in ("Dropout", "Mean"):
        head = get_producer(head.input)
    return head


def _concatenate_streams(features: Tensor, frame_count: int) -> Tensor:
    """Return `features` with the shape (clips, `frame_count`, features of all streams)."""
    if len(features.shape) == 4:
        features = ops.concatenate(ops.unstack(features, axis=1), axis=-1)
    missing_count = frame_count - features.shape[1]
    if not missing_count:
        return features
    # Unpadded convolutions remove frames at both ends, which get the nearest remaining features.
    return ops.take(features, np.clip(np.arange(frame_count) - missing_count // 2, 0, features.shape[1] - 1), axis=1)
