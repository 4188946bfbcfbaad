"""The training loop. It replaces `keras.Model.fit`, which cannot resume within an epoch on another world size."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lipreading.errors import CorruptDataError, IncompatibleError, LipreadingError
from trainer.data.audio_units import AudioUnits
from trainer.data.clip_dataset import ShardsReplacedError
from trainer.data.loader import DataShardSpec, EpochPlan, PackedBatch, TrainingDataLoader
from trainer.distributed.devices import DeviceContext
from trainer.inference import load_model
from trainer.models.builder import build_inference_model
from trainer.models.custom import validate_serializable
from trainer.models.presets import PRESETS
from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
from trainer.models.weights import transfer_weights
from trainer.runs.checkpoint import CHECKPOINT_FILENAME, Checkpoint, load_checkpoint
from trainer.runs.migrations import reconstruct_consumed_mask
from trainer.runs.run import Run
from trainer.runs.train_state import TrainState
from trainer.runs.writer import RunWriter
from trainer.runtime.backend import keras
from trainer.tasks.audio_prediction.collator import AudioUnitCollator
from trainer.tasks.registry import get_task
from trainer.training.calibration import calibrate_run
from trainer.training.callbacks import Callbacks, Stopped
from trainer.training.checkpoint_manager import CheckpointManager
from trainer.training.dataset_changes import ShardMonitor
from trainer.training.lineage_tracking import list_contamination_warnings, record_training_clips
from trainer.training.messages import CHANCE_LEVEL_WARNING, format_epoch_summary, format_start_messages
from trainer.training.model_selection import select_best_epoch
from trainer.training.ood import fit_run_ood_detector
from trainer.training.replicas import ReplicaGroup
from trainer.training.training_data import TrainingData

# Reading the metrics makes the host wait for the devices, which then idle until the host sends the next step.
_SYNC_INTERVAL_SECONDS = 0.5


class Trainer:
    """Trains `run` on `data`. Every rank calls `restore`, `fit` and `finalize` in order. Only the chief saves."""

    def __init__(
        self,
        run: Run,
        data: TrainingData,
        devices: DeviceContext,
        writer: RunWriter,
        callbacks: Callbacks,
        checkpoint_seconds: float,
    ) -> None:
        self.state = TrainState()
        self._run = run
        self._data = data
        self._devices = devices
        self._communicator = devices.communicator
        self._writer = writer
        self._callbacks = callbacks
        self._best_weights: list[np.ndarray] = []
        self._consumed_mask = np.zeros(len(data.train_clips.class_ids), bool)  # Rows trained on in the current epoch.
        self._stop_signal = 0
        self._shard_monitor = ShardMonitor(data)

        config = run.config
        self._recipe = config.recipe
        self._task = get_task(config.task_type)
        shard_spec = DataShardSpec(self._communicator.rank, self._communicator.world_size, len(devices.device_names))
        collator = self._task.create_collator(data.train_clips, config.recipe)
        if config.audio_codebook:
            collator = AudioUnitCollator(collator, AudioUnits(data.train_clips, config.audio_codebook))
        self._loader = TrainingDataLoader(data.train_clips, collator, config.recipe, config.seed, shard_spec)
        keras.utils.set_random_seed(config.seed)
        self._replicas = ReplicaGroup(config, self._task, devices, self._loader)
        # Validation and the saved model use float32, so that the model runs on any machine.
        float32_model = rewrite_model(self._task.build_model(config), RewriteTarget.DEFAULT, config)
        self._inference_model = build_inference_model(float32_model, config.flip_tta)
        run.result.parameter_count = sum(math.prod(weight.shape) for weight in self._inference_model.trainable_weights)
        self._validator = self._task.get_validator_class()(
            run, data.val_clips, self._inference_model, devices, self._loader.device_batch_size
        )
        self._checkpoints = CheckpointManager(run, writer, self._inference_model, checkpoint_seconds)

    def restore(self) -> None:
        """Load the run's checkpoint or its initial weights, and update the run directory for the current clips."""
        self._restore_checkpoint()
        data = self._data
        is_new_run = not self.state.has_started
        if is_new_run:
            self._verify_shards()
        self._checkpoints.reset_timer()
        if self.state.step and not data.change_summary:
            self._consumed_mask = self._load_consumed_mask()
        if self._communicator.is_chief:
            self._writer.acquire_ownership(self._run)
            if is_new_run:
                self._run.save()  # A directory with other files but no run.json would be rejected on restart.
            # The lineage must be saved before any step, and before the manifest that it may be built from is replaced.
            lineage = record_training_clips(self._run, data, is_new_run)
            for warning in list_contamination_warnings(self._run, lineage, data.val_clips):
                self._callbacks.on_message(warning)
        if data.change_summary and not is_new_run:
            self._callbacks.on_message(f"The clips have changed: {data.change_summary}.")
            self._switch_to_changed_clips()
        if self._communicator.is_chief:
            self._save_data_identity(is_new_run)

    def fit(self) -> None:
        """Train until the last epoch or until early stopping. Raise `Stopped` after `request_stop`."""
        clip_count = len(self._data.train_clips)
        for message in format_start_messages(
            self._run, self._task, self.state, clip_count, self._devices.description, self._validator.has_enough_samples
        ):
            self._callbacks.on_message(message)
        while self.state.completed_epoch_count < self._recipe.epochs and not self._should_stop_early():
            self._train_epoch()
            self._finish_epoch(on_batch_end=self._synchronize_ranks)
            if self._checkpoints.is_save_within_budget:
                self._save_checkpoint()

    def finalize(self) -> None:
        """Calibrate the best weights, fit the out-of-distribution detector, and save the finished run."""
        self._save_checkpoint()
        run = self._run
        has_enough_val_samples = self._validator.has_enough_samples
        predictions = None
        if has_enough_val_samples:
            # Other ranks may lack the best weights after a restart, and pass only arrays of the right shapes.
            weights = self._best_weights if self._communicator.is_chief else self._inference_model.get_weights()
            uncalibrated = self._validator.collect_predictions(self._communicator.broadcast_arrays(weights))
            predictions = calibrate_run(run, uncalibrated)
        run.result.history = self.state.history
        run.result.best_epoch = self.state.best_epoch
        run.result.is_finished = True
        if self._communicator.is_chief:
            if self._task.uses_labels:
                fit_run_ood_detector(run, self._task, self._data, predictions)
            self._checkpoints.save_model(self._best_weights)
            self._checkpoints.wait_for_save()
        stop_signal = self._communicator.all_gather(self._stop_signal).max()
        if stop_signal:
            raise Stopped(int(stop_signal))  # The run is complete, but the caller must not start further work.
        val_clips = self._data.val_clips if has_enough_val_samples else None
        if self._task.is_at_chance_level(run.result, self._data.train_clips, val_clips):
            self._callbacks.on_message(CHANCE_LEVEL_WARNING)

    def request_stop(self, signal_number: int) -> None:
        """Make all ranks save and raise `Stopped` at the next synchronization. A signal handler may call this."""
        self._stop_signal = max(self._stop_signal, signal_number)

    def _restore_checkpoint(self) -> None:
        """Load the checkpoint on the chief, and broadcast its state and variables to all ranks."""
        variables = self._replicas.get_variable_values()

        def load_on_chief() -> dict[str, Any]:
            nonlocal variables
            checkpoint = load_checkpoint(self._run.directory) or self._create_initial_checkpoint()
            if [array.shape for array in variables] != [array.shape for array in checkpoint.variables]:
                raise IncompatibleError(
                    f"The weight shapes of {self._run.config.model_name} have changed since {self._run.directory} "
                    "was started. Use a new directory."
                )
            variables = checkpoint.variables
            self._best_weights = checkpoint.best_weights
            return checkpoint.train_state.to_json()

        self.state = TrainState.from_json(self._communicator.broadcast_result(load_on_chief))
        self._replicas.restore_variables(self._communicator.broadcast_arrays(variables), self._global_step)
        if self.state.target_epoch_count != self._recipe.epochs:  # A new --epochs resets early stopping.
            self.state.target_epoch_count = self._recipe.epochs
            self.state.epochs_without_improvement = 0

    def _create_initial_checkpoint(self) -> Checkpoint:
        config = self._run.config
        if self._run.result.history:
            raise CorruptDataError(
                f"{self._run.directory} has no checkpoint: {CHECKPOINT_FILENAME} is missing. "
                f"Train into a new directory with --init {self._run.directory}."
            )
        if config.model_name not in PRESETS:
            validate_serializable(self._inference_model, config.model_name)
        if config.init_run:
            init_run = Run.open_trained(config.init_run)
            transfer_weights(
                load_model(init_run),
                self._replicas.model,
                init_run.config.vocabulary.classes,
                config.vocabulary.classes,
                str(init_run.directory),
            )
        return Checkpoint(TrainState(), self._replicas.get_variable_values(), best_weights=[])

    def _verify_shards(self) -> None:
        self._data.train_clips.verify_shards(self._communicator.rank, self._communicator.world_size)
        if not self._run.config.fold:  # The splits of a fold share the same shards.
            self._data.val_clips.verify_shards(self._communicator.rank, self._communicator.world_size)

    def _load_consumed_mask(self) -> np.ndarray:
        if self.state.consumed_bitmap:
            return self._data.manifest.decode_mask(self.state.consumed_bitmap)
        return reconstruct_consumed_mask(self._data.train_clips, self._run.config, self.state)

    def _switch_to_changed_clips(self) -> None:
        """End a partial epoch early, so that the next epoch starts on the changed clips."""
        state = self.state
        if self._data.has_val_changed:
            state.stale_epoch_count = state.completed_epoch_count
            state.epochs_without_improvement = 0
        if state.step and state.completed_epoch_count < self._recipe.epochs:
            self._finish_epoch(on_batch_end=lambda: None)
        state.reset_epoch()

    def _save_data_identity(self, is_new_run: bool) -> None:
        """Save the fingerprint and the manifest of the current clips."""
        data = self._data
        # In this order, a crash cannot leave a checkpoint whose bitmap refers to other clips than the manifest's.
        if not is_new_run and not data.is_manifest_current:
            self._save_checkpoint()
            self._checkpoints.wait_for_save()
        self._run.config = replace(self._run.config, data_fingerprint=data.fingerprint)
        self._run.save()
        if not data.is_manifest_current:
            data.manifest.save(self._run.directory)

    @property
    def _global_step(self) -> int:
        return self.state.completed_epoch_count * self._loader.steps_per_epoch + self.state.step

    def _should_stop_early(self) -> bool:
        return 0 < self._recipe.patience <= self.state.epochs_without_improvement

    def _train_epoch(self) -> None:
        state = self.state
        steps_per_epoch = self._loader.steps_per_epoch
        plan = self._loader.plan_epoch(state.completed_epoch_count, state.step, self._consumed_mask)
        last_sync_time = time.monotonic()
        steps_since_sync = 0
        steps_per_sync = 1
        for batches in self._replicas.prefetch_to_devices(self._iter_timed_batches(plan)):
            self._replicas.run_step(batches)
            rows = plan.get_step_rows(state.step)
            self._consumed_mask[rows] = True
            state.step += 1
            state.clip_count += len(rows)
            steps_since_sync += 1
            if steps_since_sync == steps_per_sync or state.step == steps_per_epoch:
                self._accumulate_metrics()
                now = time.monotonic()
                elapsed_seconds = now - last_sync_time
                last_sync_time = now
                state.train_seconds += elapsed_seconds
                self._report_progress()
                interval_seconds = min(_SYNC_INTERVAL_SECONDS, self._checkpoints.interval_seconds)
                steps_per_interval = math.ceil(interval_seconds * steps_since_sync / elapsed_seconds)
                steps_per_sync = self._synchronize_ranks(max(steps_per_interval, 1))
                steps_since_sync = 0
        if state.step != steps_per_epoch:
            raise LipreadingError(
                f"The data loader ended epoch {plan.epoch_index + 1} after {state.step:,} of {steps_per_epoch:,} steps."
            )

    def _iter_timed_batches(self, plan: EpochPlan) -> Iterator[tuple[PackedBatch, ...]]:
        """Yield the batches of `plan`, and add the time spent waiting for the loader to the state.

        The copy to a device is not timed, because it queues behind earlier steps and so measures compute time.
        """
        request_time = time.monotonic()
        for batches in self._loader.iter_packed_batches(plan):
            self.state.data_wait_seconds += time.monotonic() - request_time
            yield batches
            request_time = time.monotonic()

    def _accumulate_metrics(self) -> None:
        loss_sum, correct_sum = self._replicas.pop_metric_sums()
        if not math.isfinite(loss_sum):
            raise self._create_divergence_error()
        self.state.loss_sum += loss_sum
        self.state.correct_sum += correct_sum

    def _report_progress(self) -> None:
        state = self.state
        epoch_count = self._recipe.epochs
        status = (
            f"epoch {state.completed_epoch_count + 1} of {epoch_count}, loss {state.loss_sum / state.clip_count:.3f}"
        )
        self._callbacks.on_step(self._global_step, epoch_count * self._loader.steps_per_epoch, status)

    def _synchronize_ranks(self, proposed_step_count: int = 1) -> int:
        """Save a checkpoint if one is due, and stop if any rank has received a signal or has lost a shard.

        Return the number of steps until the next call, which is the largest `proposed_step_count` of any rank.
        """
        local_values = (self._stop_signal, self._shard_monitor.poll_removed_shards(), proposed_step_count)
        stop_signal, has_removed_shards, step_count = self._communicator.all_gather(*local_values).max(axis=0)
        if stop_signal or has_removed_shards:
            self._save_checkpoint()
            self._checkpoints.wait_for_save()
            self._communicator.barrier()  # The scheduler may terminate all workers when the first one exits.
            if stop_signal:
                raise Stopped(int(stop_signal))
            raise ShardsReplacedError.from_location(self._data.train_clips.dataset.location)
        if self._checkpoints.is_save_due:
            self._save_checkpoint()
        return int(step_count)

    def _finish_epoch(self, on_batch_end: Callable[[], object]) -> None:
        """Validate the current weights, append the epoch to the history, and keep the weights if they are the best."""
        state = self.state
        start_time = time.monotonic()
        weights = self._replicas.model.get_weights()
        val_loss, metric_value = self._validator.evaluate_weights(weights, on_batch_end)
        if metric_value is not None and math.isnan(metric_value):
            raise self._create_divergence_error()
        state.finish_epoch(
            val_loss=val_loss,
            val_metrics=self._task.metric.to_history_entries(metric_value),
            learning_rate=self._recipe.get_learning_rate((state.completed_epoch_count + 1) / self._recipe.epochs),
            val_seconds=time.monotonic() - start_time,
        )
        self._consumed_mask[:] = False
        if self._is_latest_epoch_best():
            state.best_epoch = state.completed_epoch_count
            self._best_weights = weights
        self._callbacks.on_epoch_summary(format_epoch_summary(state.history[-1], self._task))
        self._callbacks.on_epoch(state.history[-1])

    def _is_latest_epoch_best(self) -> bool:
        if not self._validator.has_enough_samples:
            return True
        scores = self.state.val_scores
        best_epoch = select_best_epoch(scores, self._validator.target_count, self._run.config.prefers_later_epochs)
        return best_epoch == len(scores)

    def _save_checkpoint(self) -> None:
        """Start saving a snapshot of the current state. Do nothing on a rank other than the chief."""
        if not self._communicator.is_chief:
            return
        self._checkpoints.wait_for_save()  # Otherwise two snapshots of the variables would be in memory.
        variables = self._replicas.get_variable_values()
        if not all(np.isfinite(array).all() for array in variables):
            raise self._create_divergence_error()
        snapshot = copy.deepcopy(self.state)
        snapshot.consumed_bitmap = self._data.manifest.encode_mask(self._consumed_mask)
        result = self._run.result
        has_new_best_epoch = snapshot.best_epoch != result.best_epoch
        result.history = snapshot.history
        result.best_epoch = snapshot.best_epoch
        if has_new_best_epoch:
            result.calibration = None  # It was fitted to the previous weights.
        checkpoint = Checkpoint(snapshot, variables, self._best_weights)
        self._checkpoints.save_checkpoint(checkpoint, include_model=has_new_best_epoch)

    def _create_divergence_error(self) -> LipreadingError:
        return LipreadingError(
            f"The loss became NaN in epoch {self.state.completed_epoch_count + 1}. No later checkpoint was saved.\n"
            f"Train into a new directory with a --learning-rate below {self._recipe.learning_rate:g}, "
            "or with --precision float32."
        )
