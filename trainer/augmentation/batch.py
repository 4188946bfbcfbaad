"""Converts a training batch to augmented model inputs, in the same way for every task."""

from collections.abc import Mapping
from typing import NamedTuple

from keras import ops

from lipreading.inference.inputs import AUDIO, CUBE
from trainer.augmentation.audio import add_noise, mix_audio, warp_audio
from trainer.augmentation.mixup import blend_pairs, mix_inputs
from trainer.augmentation.random import RandomStream
from trainer.augmentation.video import augment_video, sample_time_warp
from trainer.config.recipe import Recipe
from trainer.models.inputs import ModelInputs, pack_model_inputs
from trainer.models.layers import Tensor

# The batch fields that have values for each frame, which must follow the temporal augmentation.
_PER_FRAME_FIELDS = (AUDIO, "speech_spans", "audio_units")


class AugmentedBatch(NamedTuple):
    """Holds the model inputs of a batch, and the transforms that its targets must follow."""

    inputs: ModelInputs
    time_warp: Tensor | None  # Shape (clips, frames, frames). None if the batch has no audio or per-frame targets.
    mixup_indices: Tensor
    mixup_lambdas: Tensor | None  # The weight of each primary clip in its target. None without mixup.

    def mix_targets(self, targets: Tensor) -> Tensor:
        """Return the `targets` of the primary clips, each blended with that of its second clip."""
        if self.mixup_lambdas is None:
            return targets
        weights = self.mixup_lambdas[:, *[None] * (len(targets.shape) - 1)]
        return blend_pairs(targets, self.mixup_indices, weights)

    def transform_frame_targets(self, targets: Tensor) -> Tensor:
        """Return `targets`, of shape (clips, frames, classes), for the frames of `inputs`."""
        return self.mix_targets(self.time_warp @ targets)


def augment_batch(batch: Mapping[str, Tensor], recipe: Recipe) -> AugmentedBatch:
    """Apply the augmentation and the mixup of `recipe` to `batch`."""
    random_stream = RandomStream(batch["uniform_samples"])
    is_oversampled = batch["is_oversampled"]
    time_warp = None
    masked_time_warp = None
    if any(name in batch for name in _PER_FRAME_FIELDS):
        time_warp, masked_time_warp = sample_time_warp(
            batch[CUBE].shape[1], recipe, random_stream, is_oversampled, batch.get("speech_spans")
        )
    cubes = augment_video(batch[CUBE], recipe, random_stream, is_oversampled, masked_time_warp)
    inputs = pack_model_inputs({**batch, CUBE: cubes})
    mixup_indices = batch["mixup_indices"]
    mixup_lambdas = None
    if recipe.mixup:
        inputs, mixup_lambdas = mix_inputs(inputs, mixup_indices, batch["mixup_lambdas"], recipe, random_stream)
    if recipe.modality.uses_audio:
        audio = warp_audio(ops.cast(batch[AUDIO], "float32"), time_warp)
        if mixup_lambdas is not None:
            audio = mix_audio(audio, mixup_indices, mixup_lambdas)
        audio = add_noise(audio, RandomStream(batch["audio_uniform_samples"][: audio.shape[0]]))
        inputs = {CUBE: inputs, AUDIO: audio} if recipe.modality.uses_video else {AUDIO: audio}
    return AugmentedBatch(inputs, time_warp, mixup_indices, mixup_lambdas)
