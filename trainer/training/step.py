"""One device's part of a training step: augmentation, gradients and the update. It runs on any Keras backend."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from trainer.config.recipe import Recipe
from trainer.models.inputs import ModelInputs, get_frame_count
from trainer.models.layers import Tensor
from trainer.models.weights import find_classifier_indices
from trainer.tasks.objective import Objective
from trainer.training.optimizers import create_optimizer

# Keras has no backend-independent gradient function. This one takes a function that returns (loss, auxiliary output)
# and its argument, and returns (gradients, auxiliary output), like `jax.grad` with `has_aux`.
type GradientFunction = Callable[[Callable[[list[Tensor]], tuple[Tensor, Any]], list[Tensor]], tuple[list[Tensor], Any]]

# Dynamic loss scaling for float16, with the defaults of `keras.optimizers.LossScaleOptimizer`.
_INITIAL_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH_STEPS = 2000


class ReplicaOutput(NamedTuple):
    """Holds one device's terms of a step. Their sum over all devices is the input of `TrainStep.apply_gradients`."""

    gradients: list[Tensor]
    moving_stat_deltas: list[Tensor]
    metric_sums: Tensor  # The loss and the correct count, each summed over the clips.


class TrainStep:
    """Trains one copy of `model` on `objective`, with the optimizer of `recipe`."""

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        objective: Objective,
        compute_dtype: str,
        differentiate: GradientFunction,
        on_gpu: bool = False,
    ) -> None:
        self.model = model
        # Each other sequence length has its own model, which is called statelessly with the weights of `model`.
        self.models_by_frame_count = {get_frame_count(model.input): model}
        self._recipe = recipe
        self._objective = objective
        self._differentiate = differentiate
        self._optimizer = create_optimizer(recipe, compute_dtype, on_gpu)
        self._optimizer.build(model.trainable_variables)
        self._damped_variables = _list_encoder_variables(model) if recipe.encoder_rate != 1 else []
        self._moving_stats = [variable for variable in model.non_trainable_variables if _is_float(variable)]
        self._uses_loss_scaling = compute_dtype == "float16"
        initial_loss_scale = _INITIAL_LOSS_SCALE if self._uses_loss_scaling else 1.0
        self.loss_scale = keras.Variable(initial_loss_scale, dtype="float32", trainable=False)
        self.metric_sums = keras.Variable(np.zeros(2, np.float32), trainable=False)  # Accumulated on the device.

    @property
    def checkpoint_variables(self) -> list[keras.Variable]:
        """The variables that a checkpoint stores. They do not depend on the precision or the device count."""
        return [*self.model.weights, *self._optimizer.variables]

    @property
    def variables(self) -> list[keras.Variable]:
        """Every variable that a step modifies."""
        return [*self.model.variables, *self._optimizer.variables, self.loss_scale, self.metric_sums]

    def seed_dropout(self, seed: tuple[int, ...], global_step: int) -> None:
        """Set each seed generator to a key from `seed` and the counter `global_step`, so resuming is deterministic."""
        weight_ids = {id(variable) for variable in self.model.weights}
        rng = np.random.default_rng(seed)
        for variable in self.model.variables:
            if id(variable) not in weight_ids:
                variable.assign(np.array([rng.integers(2**30), global_step]))

    def prepare_examples(self, batch: Mapping[str, Tensor]) -> tuple[ModelInputs, Any]:
        """Return the augmented model inputs of `batch`, and their targets."""
        return self._objective.prepare_examples(batch, self.model.outputs[0].shape[-1])

    def compute_gradients(
        self, inputs: ModelInputs, targets: Any, sample_weight: Tensor, global_batch_size: Tensor
    ) -> ReplicaOutput:
        """Return this device's terms of the mean over `global_batch_size` clips. Padding has a `sample_weight` of 0."""
        batch_fraction = ops.sum(sample_weight) / global_batch_size
        non_trainable_variables = self.model.non_trainable_variables
        old_values = [ops.copy(variable.value) for variable in non_trainable_variables]

        def compute_scaled_loss(weights: list[Tensor]) -> tuple[Tensor, Any]:
            outputs, updated_values, layer_losses = self.models_by_frame_count[get_frame_count(inputs)].stateless_call(
                weights, old_values, inputs, training=True, return_losses=True
            )
            loss_sum, correct_sum = self._objective.compute_loss(outputs, targets, sample_weight)
            loss = loss_sum / global_batch_size + batch_fraction * self._compute_regularization(weights, layer_losses)
            return loss * self.loss_scale.value, (updated_values, ops.stack([loss_sum, correct_sum]))

        weights = [ops.copy(variable.value) for variable in self.model.trainable_variables]
        gradients, (new_values, metric_sums) = self._differentiate(compute_scaled_loss, weights)
        moving_stat_deltas = []
        for variable, old_value, new_value in zip(non_trainable_variables, old_values, new_values, strict=True):
            if _is_float(variable):  # Batch normalization statistics, which the all-reduce averages over the devices.
                moving_stat_deltas.append(batch_fraction * (new_value - old_value))
            else:  # Random seed state, which is local to each device.
                variable.assign(new_value)
        return ReplicaOutput(gradients, moving_stat_deltas, metric_sums)

    def apply_gradients(self, total: ReplicaOutput, learning_rate: Tensor) -> None:
        """Update the variables with `total`. It is the same on all devices, so they all skip a step that overflows."""
        self._optimizer.learning_rate.assign(learning_rate)
        if self._uses_loss_scaling:
            self._update_with_loss_scaling(total)
        else:
            self._update_variables(total.gradients, total.moving_stat_deltas)
            self.metric_sums.assign_add(total.metric_sums)

    def _update_with_loss_scaling(self, total: ReplicaOutput) -> None:
        loss_scale = ops.copy(self.loss_scale.value)
        old_values = [ops.copy(variable.value) for variable in self.checkpoint_variables]
        tensors = (*total.gradients, *total.moving_stat_deltas)
        is_finite = ops.all(ops.stack([ops.all(ops.isfinite(tensor)) for tensor in tensors]))
        # An overflow at a scale of 1 is a divergence. It is applied, so that the trainer detects a NaN loss.
        is_applied = ops.logical_or(is_finite, loss_scale <= 1)
        self._update_variables([gradient / loss_scale for gradient in total.gradients], total.moving_stat_deltas)
        for variable, old_value in zip(self.checkpoint_variables, old_values, strict=True):
            # A conditional branch would make a GPU wait for the host.
            variable.assign(ops.where(is_applied, variable.value, old_value))
        is_growth_step = ops.equal(self._optimizer.iterations.value % _LOSS_SCALE_GROWTH_STEPS, 0)
        self.loss_scale.assign(loss_scale * ops.where(is_applied, ops.where(is_growth_step, 2.0, 1.0), 0.5))
        is_counted = ops.logical_or(is_applied, ops.isfinite(total.metric_sums))
        self.metric_sums.assign_add(ops.where(is_counted, total.metric_sums, 0.0))

    def _update_variables(self, gradients: list[Tensor], moving_stat_deltas: list[Tensor]) -> None:
        old_values = [ops.copy(variable.value) for variable in self._damped_variables]
        self._optimizer.apply(gradients, self.model.trainable_variables)
        # Keras's optimizers have one learning rate, and their updates are proportional to it.
        for variable, old_value in zip(self._damped_variables, old_values, strict=True):
            variable.assign(old_value + self._recipe.encoder_rate * (variable.value - old_value))
        for variable, delta in zip(self._moving_stats, moving_stat_deltas, strict=True):
            variable.assign_add(delta)

    def _compute_regularization(self, weights: list[Tensor], layer_losses: list[Tensor]) -> Any:
        penalties = [ops.cast(layer_loss, "float32") for layer_loss in layer_losses]
        # The published recipes add an L2 penalty to the loss. Keras's `weight_decay` would be decoupled, as in AdamW.
        if self._recipe.weight_decay and self._recipe.optimizer in ("adam", "sgd"):
            penalties += [self._recipe.weight_decay / 2 * ops.sum(ops.square(weight)) for weight in weights]
        return sum(penalties, 0.0)


def _list_encoder_variables(model: keras.Model) -> list[keras.Variable]:
    classifier_indices = find_classifier_indices(model.trainable_variables)
    return [variable for index, variable in enumerate(model.trainable_variables) if index not in classifier_indices]


def _is_float(variable: keras.Variable) -> bool:
    return bool(keras.backend.is_float_dtype(variable.dtype))
