"""The training objective of audio prediction, alone or as an auxiliary loss of another task.

One softmax covers the units of all groups, so the model has the same output as a transcription model. The target of a
frame has equal weight on its unit in each group.
"""

from collections.abc import Mapping
from typing import Any

from keras import ops

from trainer.augmentation.batch import AugmentedBatch
from trainer.data.audio_units import GROUP_COUNT, UNITS_PER_GROUP
from trainer.models.builder import average_log_probabilities, split_streams
from trainer.models.layers import Tensor
from trainer.tasks.audio_prediction.collator import AUDIO_UNITS
from trainer.tasks.objective import Objective


class AudioPredictionObjective(Objective):
    """Minimizes the cross-entropy against the audio units of each frame, averaged over their groups."""

    def build_targets(self, batch: Mapping[str, Tensor], augmented: AugmentedBatch, class_count: int) -> Tensor:
        one_hot_units = ops.one_hot(batch[AUDIO_UNITS], GROUP_COUNT * UNITS_PER_GROUP)
        return augmented.transform_frame_targets(ops.mean(one_hot_units, axis=2))

    def compute_loss(self, outputs: Tensor, targets: Tensor, sample_weight: Tensor) -> tuple[Tensor, Tensor]:
        # The cross-entropy is linear in the log-probabilities, so this is the mean of the streams' separate losses.
        # Each group holds an equal part of the probability, which the factor cancels.
        log_probabilities = average_log_probabilities(split_streams(GROUP_COUNT * outputs))
        losses = -ops.mean(ops.sum(targets * log_probabilities, axis=-1), axis=1)
        grouped_shape = (-1, targets.shape[1] * GROUP_COUNT, UNITS_PER_GROUP)
        predicted_ids = ops.argmax(ops.reshape(log_probabilities, grouped_shape), -1)
        is_correct = ops.equal(predicted_ids, ops.argmax(ops.reshape(targets, grouped_shape), -1))
        accuracies = ops.mean(ops.cast(is_correct, "float32"), axis=1)
        return ops.sum(sample_weight * losses), ops.sum(sample_weight * accuracies)


class AuxiliaryAudioObjective(Objective):
    """Adds the audio prediction loss, weighted by `Recipe.audio_loss`, to `objective`.

    The model has the two outputs of `add_audio_head`. The accuracy is that of `objective`.
    """

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective.recipe)
        self._objective = objective
        self._audio_objective = AudioPredictionObjective(objective.recipe)

    def build_targets(
        self, batch: Mapping[str, Tensor], augmented: AugmentedBatch, class_count: int
    ) -> tuple[Any, Tensor]:
        return (
            self._objective.build_targets(batch, augmented, class_count),
            self._audio_objective.build_targets(batch, augmented, class_count),
        )

    def compute_loss(
        self, outputs: Tensor, targets: tuple[Any, Tensor], sample_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        loss_sum, correct_sum = self._objective.compute_loss(outputs[0], targets[0], sample_weight)
        audio_loss_sum, _ = self._audio_objective.compute_loss(outputs[1], targets[1], sample_weight)
        return loss_sum + self.recipe.audio_loss * audio_loss_sum, correct_sum
