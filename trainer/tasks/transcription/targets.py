"""The training objective of sentence transcription: a cross-entropy against a target distribution for each frame.

A sentence with word timestamps has fixed frame targets. Any other sentence is trained by CTC, whose gradient equals
that of a cross-entropy against the frame posteriors. The posteriors are computed from the streams' joint prediction:
streams that align independently emit a token at different frames, and the blank then dominates their average.
"""

from collections.abc import Mapping
from functools import partial

from keras import ops

from trainer.augmentation.batch import AugmentedBatch
from trainer.models.layers import Tensor
from trainer.tasks.objective import Objective, compute_cross_entropy

_LOG_ZERO = -1e9  # A finite substitute for log(0).


class TranscriptionObjective(Objective):
    """Trains on aligned frame labels where they exist, and by CTC elsewhere."""

    def build_targets(
        self, batch: Mapping[str, Tensor], augmented: AugmentedBatch, class_count: int
    ) -> dict[str, Tensor]:
        """Return the `targets` of `compute_frame_targets`."""
        # An unaligned clip has the class ID -1 in every frame, so its aligned targets are all zero.
        aligned_targets = augmented.transform_frame_targets(ops.one_hot(batch["class_ids"], class_count))
        is_unaligned = ops.cast(batch["class_ids"][:, 0] < 0, "float32")
        ctc_weights = [is_unaligned]
        ctc_states = batch.get("ctc_states")  # Absent if every sentence of the split is aligned.
        lambdas = augmented.mixup_lambdas
        if lambdas is not None:
            mixup_indices = augmented.mixup_indices
            clip_count = mixup_indices.shape[0]
            ctc_weights = [lambdas * is_unaligned[:clip_count], (1 - lambdas) * ops.take(is_unaligned, mixup_indices)]
            if ctc_states is not None:
                ctc_states = ops.concatenate([ctc_states[:clip_count], ops.take(ctc_states, mixup_indices, axis=0)])
        targets = {"aligned_targets": aligned_targets, "ctc_weights": ops.stack(ctc_weights)}
        if ctc_states is not None:
            targets["ctc_states"] = ctc_states
        return targets

    def compute_loss(
        self, outputs: Tensor, targets: Mapping[str, Tensor], sample_weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        get_targets = partial(compute_frame_targets, targets)
        return compute_cross_entropy(outputs, get_targets, sample_weight, self.recipe.label_smoothing)


def compute_frame_targets(targets: Mapping[str, Tensor], logits: Tensor) -> Tensor:
    """Return the target distribution of each frame, with the shape of `logits`: (clips, frames, classes).

    `targets` holds `aligned_targets` of that shape, `ctc_weights` of shape (transcripts per clip, clips), and
    optionally `ctc_states` with one row per transcript. With mixup, each clip has two transcripts.
    """
    if "ctc_states" not in targets:
        return targets["aligned_targets"]
    ctc_states = targets["ctc_states"]
    transcripts_per_clip = targets["ctc_weights"].shape[0]
    scores = ops.log_softmax(ops.stop_gradient(logits))
    # Dividing by the class prior keeps the blank from taking all but one frame of each token, which greatly reduces the
    # amount of training data needed.
    scores -= ops.log(ops.mean(ops.exp(scores), axis=(0, 1)) + 1e-6)
    state_classes = ops.one_hot(ctc_states, logits.shape[-1])
    emissions = ops.einsum("nfc,nsc->fns", ops.tile(scores, (transcripts_per_clip, 1, 1)), state_classes)
    posteriors = ops.einsum("fns,nsc->nfc", _compute_state_posteriors(emissions, ctc_states), state_classes)
    posteriors = ops.reshape(posteriors, (transcripts_per_clip, *logits.shape))
    return targets["aligned_targets"] + ops.sum(targets["ctc_weights"][:, :, None, None] * posteriors, axis=0)


def _compute_state_posteriors(emissions: Tensor, states: Tensor) -> Tensor:
    """Return the posterior of each CTC state by the forward-backward algorithm, with both passes in one scan.

    `emissions` and the result have the shape (frames, transcripts, states). In `states`, -1 is padding. TensorFlow's
    CTC is not used, because its graph optimizer fails once a process has traced it for a second sequence length.
    """
    transcript_count = states.shape[0]
    emissions = ops.where(states >= 0, emissions, _LOG_ZERO)
    bidirectional_states = ops.concatenate([states, ops.flip(states, 1)])
    # A path may skip the blank between two different tokens.
    can_skip = ops.not_equal(bidirectional_states, _shift_states(bidirectional_states, 2, -1))
    is_initial = ops.cumsum(ops.cast(bidirectional_states >= 0, "int32"), axis=1) <= 2

    def advance_frame(incoming: Tensor, frame_emissions: Tensor) -> tuple[Tensor, Tensor]:
        current = incoming + frame_emissions
        skipped = ops.where(can_skip, _shift_states(current, 2, _LOG_ZERO), _LOG_ZERO)
        return ops.logsumexp(ops.stack([current, _shift_states(current, 1, _LOG_ZERO), skipped]), axis=0), incoming

    bidirectional_emissions = ops.concatenate([emissions, ops.flip(ops.flip(emissions, 0), 2)], axis=1)
    _, path_scores = ops.scan(advance_frame, ops.where(is_initial, 0.0, _LOG_ZERO), bidirectional_emissions)
    forward_scores = path_scores[:, :transcript_count] + emissions
    backward_scores = ops.flip(ops.flip(path_scores[:, transcript_count:], 0), 2)
    return ops.softmax(forward_scores + backward_scores)


def _shift_states(values: Tensor, offset: int, fill_value: float) -> Tensor:
    return ops.pad(values, ((0, 0), (offset, 0)), constant_values=fill_value)[:, :-offset]
