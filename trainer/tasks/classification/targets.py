"""The training objective of word classification."""

from collections.abc import Mapping

from keras import ops

from trainer.augmentation.batch import AugmentedBatch
from trainer.models.layers import Tensor
from trainer.tasks.objective import Objective, compute_cross_entropy


class ClassificationObjective(Objective):
    """Minimizes the cross-entropy against each clip's one-hot label, blended by mixup."""

    def build_targets(self, batch: Mapping[str, Tensor], augmented: AugmentedBatch, class_count: int) -> Tensor:
        return augmented.mix_targets(ops.one_hot(batch["class_ids"], class_count))

    def compute_loss(self, outputs: Tensor, targets: Tensor, sample_weight: Tensor) -> tuple[Tensor, Tensor]:
        return compute_cross_entropy(outputs, lambda _: targets, sample_weight, self.recipe.label_smoothing)
