"""Heads map a backbone's features to class logits, per clip or per frame. They keep the stream axis."""

from enum import Enum

import numpy as np
from keras import layers, ops

from trainer.models.layers import Tensor

# Every head names its last layer, which has one output per class, with one of these.
FRAME_CLASSIFIER_NAME = "frame_logits"
CLIP_CLASSIFIER_NAME = "clip_logits"
AUDIO_CLASSIFIER_NAME = "audio_logits"  # The head of the auxiliary loss.
HIDDEN_LAYER_NAMES = ("hidden1", "hidden2")  # Those of `build_fully_connected_head`.

_CENTER_PRIOR_WIDTH = 0.23  # A fraction of the frame count.


class OutputLevel(Enum):
    """Selects whether a model outputs one class distribution per clip or one per frame."""

    CLIP = "clip"
    FRAME = "frame"


def build_center_weighted_head(features: Tensor, class_count: int) -> Tensor:
    """Pool per-frame logits with log-sum-exp, under a Gaussian prior on the center frame.

    Mean pooling would let the adjacent words outweigh a short word.
    """
    frame_count = features.shape[-2]
    distances = (np.arange(frame_count)[:, None] - frame_count // 2) / (_CENTER_PRIOR_WIDTH * frame_count)
    frame_logits = layers.Dense(class_count, name=FRAME_CLASSIFIER_NAME)(features)
    add_log_prior = layers.Rescaling(1.0, (-(distances**2)).tolist(), dtype="float32")
    return ops.logsumexp(add_log_prior(frame_logits), axis=-2)


def build_mean_pooling_head(features: Tensor, class_count: int) -> Tensor:
    return layers.Dense(class_count, name=CLIP_CLASSIFIER_NAME)(ops.mean(features, axis=-2))


def build_mean_pooling_dropout_head(features: Tensor, class_count: int, dropout: float) -> Tensor:
    classifier = layers.Dense(class_count, name=CLIP_CLASSIFIER_NAME)
    return classifier(layers.Dropout(dropout)(ops.mean(features, axis=-2)))


def build_fully_connected_head(features: Tensor, class_count: int) -> Tensor:
    """Apply the head of Rochford 2019. It is the only head whose weight shapes depend on the frame count."""
    x = layers.Flatten(name="flatten")(features)
    for name, unit_count in zip(HIDDEN_LAYER_NAMES, (1024, 512), strict=True):
        dropout = layers.Dropout(0.5)
        x = dropout(layers.Dense(unit_count, activation="relu", name=name)(x))
    return layers.Dense(class_count, name=CLIP_CLASSIFIER_NAME)(x)


def build_frame_head(features: Tensor, class_count: int, name: str = FRAME_CLASSIFIER_NAME) -> Tensor:
    """Return logits of shape (clips, streams, frames, classes). The weight shapes match those of the pooling heads."""
    streams = features if len(features.shape) == 4 else ops.expand_dims(features, 1)
    return layers.Dense(class_count, name=name)(streams)


def apply_softmax(logits: Tensor, name: str = "probabilities") -> Tensor:
    """Return the softmax of `logits`, in float32 under every dtype policy."""
    return layers.Softmax(dtype="float32", name=name)(logits)
