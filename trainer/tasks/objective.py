"""The training objective of a task. It uses only Keras operations, so it runs on any backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras import ops

from trainer.augmentation.batch import AugmentedBatch, augment_batch
from trainer.config.recipe import Recipe
from trainer.models.builder import average_log_probabilities, split_streams
from trainer.models.inputs import ModelInputs
from trainer.models.layers import Tensor


class Objective(ABC):
    """Computes the model inputs, the targets and the loss of one device's batch."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    def prepare_examples(self, batch: Mapping[str, Tensor], class_count: int) -> tuple[ModelInputs, Any]:
        """Return the augmented model inputs of `batch`, and the targets to pass to `compute_loss`."""
        augmented = augment_batch(batch, self.recipe)
        return augmented.inputs, self.build_targets(batch, augmented, class_count)

    @abstractmethod
    def build_targets(self, batch: Mapping[str, Tensor], augmented: AugmentedBatch, class_count: int) -> Any:
        """Return the targets of the primary clips of `batch`, transformed like the inputs of `augmented`."""

    @abstractmethod
    def compute_loss(self, outputs: Tensor, targets: Any, sample_weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss and the accuracy of the model's `outputs`, each summed over the clips by `sample_weight`."""


def compute_cross_entropy(
    outputs: Tensor, get_targets: Callable[[Tensor], Tensor], sample_weight: Tensor, label_smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the sums of `Objective.compute_loss` for categorical `outputs`, per clip or per frame.

    Each stream has its own cross-entropy, and the accuracy is that of the streams' joint prediction. `get_targets`
    receives the joint logits, and returns soft targets of the same shape.
    """
    streams = split_streams(outputs)
    joint_logits = average_log_probabilities(streams)
    targets = get_targets(joint_logits)
    stream_losses = [
        keras.losses.categorical_crossentropy(targets, stream, label_smoothing=label_smoothing) for stream in streams
    ]
    loss_sum = ops.sum(sample_weight * _average_over_frames(sum(stream_losses))) / len(streams)
    is_correct = ops.cast(ops.argmax(joint_logits, -1) == ops.argmax(targets, -1), "float32")
    return loss_sum, ops.sum(sample_weight * _average_over_frames(is_correct))


def _average_over_frames(values: Tensor) -> Tensor:
    return ops.mean(values, axis=1) if len(values.shape) > 1 else values
