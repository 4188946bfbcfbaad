"""The training data loader. Batches have a few static shapes, so the training step is rarely compiled."""

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipreading.config import SAMPLES_PER_FRAME
from lipreading.errors import InvalidArgumentError
from lipreading.inference.inputs import AUDIO, CUBE
from trainer.runtime.backend import tf  # Configures Keras, so it precedes the imports that load Keras.

# isort: split
from trainer.augmentation.random import AUDIO_UNIFORM_SAMPLES_PER_CLIP, UNIFORM_SAMPLES_PER_CLIP
from trainer.config.recipe import Recipe
from trainer.data.clip_dataset import ClipDataset
from trainer.data.collator import Batch, Collator
from trainer.data.oversampling import SpeakerOversampler
from trainer.runtime.allocator import retain_freed_memory

_PREFETCHED_STEPS = 3

# The cubes, and all other tensors in one float32 vector. Each array costs a transfer to tf.data and one to the device.
type PackedBatch = tuple[Any, Any]


@dataclass(frozen=True)
class DataShardSpec:
    """Identifies the part of each global batch that this process loads."""

    rank: int = 0
    world_size: int = 1
    device_count: int = 1  # Per rank.


@dataclass(frozen=True)
class EpochPlan:
    """Lists the rows of the remaining steps of an epoch."""

    epoch_index: int
    first_step: int
    rank_batches: list[list[np.ndarray]]  # Indexed by rank, and then by step relative to `first_step`.

    def get_step_rows(self, step: int) -> np.ndarray:
        """Return the rows of all ranks at `step`."""
        return np.concatenate([batches[step - self.first_step] for batches in self.rank_batches])


class _DeviceBatch(NamedTuple):
    clip_indices: np.ndarray  # Indices into the step's rows, followed by its oversampled rows.
    fields: Batch  # All tensors except the stored cubes and audio.


class TrainingDataLoader:
    """Produces one batch per device and step, through one tf.data pipeline that serves all epochs.

    A batch starts with `device_batch_size` primary clips, followed by clips that are only second clips in mixup.

    - For every clip, it has `cube`, `uniform_samples`, `is_oversampled` and the fields of `collator`.
    - If the recipe's modality uses audio, it also has `audio` and `audio_uniform_samples` for every clip.
    - For every primary clip, it has `sample_weight`, `mixup_indices` and `mixup_lambdas`.
    - For the step, it has `global_batch_size` and `learning_rate`.
    """

    def __init__(
        self, clips: ClipDataset, collator: Collator, recipe: Recipe, seed: int, shard_spec: DataShardSpec
    ) -> None:
        self._clips = clips
        self._collator = collator
        self._recipe = recipe
        self._with_audio = recipe.modality.uses_audio
        self._seed = seed
        self._shard_spec = shard_spec
        self.steps_per_epoch = recipe.get_steps_per_epoch(len(clips))
        min_step_size = len(clips) // self.steps_per_epoch
        if min_step_size < shard_spec.world_size:
            raise InvalidArgumentError(
                f"A batch of {min_step_size} clips is too small for {shard_spec.world_size} workers. "
                "Use fewer workers, or a larger --batch-size."
            )
        self._oversampler = SpeakerOversampler(clips, recipe.rare_speakers, self.steps_per_epoch, shard_spec.world_size)
        total_device_count = shard_spec.world_size * shard_spec.device_count
        self.device_batch_size = math.ceil(len(clips) / (self.steps_per_epoch * total_device_count))
        # A second clip needs an extra entry if it is oversampled, or if it is a primary clip of another device.
        if shard_spec.device_count > 1 and recipe.mixup:
            self._extra_clip_count = self.device_batch_size
        else:
            self._extra_clip_count = min(self._oversampler.max_rows_per_batch, self.device_batch_size)

        self._active_plan: EpochPlan | None = None
        self._generator_error: Exception | None = None
        self._get_template = cache(self._build_template)
        settings = clips.dataset.settings
        frame_count = None if settings.is_variable_length else collator.get_frame_count(clips.rows[:1])
        cube_shape = (self.device_batch_size + self._extra_clip_count, frame_count, settings.height, settings.width)
        device_signature = (tf.TensorSpec(cube_shape, tf.uint8), tf.TensorSpec((None,), tf.float32))
        self._dataset = create_prefetched_dataset(
            self._generate_packed_batches, (device_signature,) * shard_spec.device_count
        )

    def plan_epoch(self, epoch_index: int, first_step: int = 0, consumed_mask: np.ndarray | None = None) -> EpochPlan:
        """Return the rows of each step from `first_step` to the end of the epoch.

        `consumed_mask` marks the rows of the earlier steps, which may have run with other shards or another world size.
        """
        step_count = self.steps_per_epoch - first_step
        if not step_count:
            return EpochPlan(epoch_index, first_step, [])
        rows = self._clips.rows
        if consumed_mask is not None:
            rows = rows[~consumed_mask[rows]]
        seed = (self._seed, epoch_index)
        shuffled_batches = self._clips.plan_shuffled_batches(rows, step_count, self._shard_spec.world_size, seed)
        rank_batches = [self._collator.regroup_batches(batches, first_step, seed) for batches in shuffled_batches]
        return EpochPlan(epoch_index, first_step, rank_batches)

    def iter_packed_batches(self, plan: EpochPlan) -> Iterator[tuple[PackedBatch, ...]]:
        """Yield a prefetched, packed batch for each device at each step of `plan`."""
        self._active_plan = plan
        self._generator_error = None
        yield from self._dataset
        if self._generator_error:
            raise self._generator_error

    def unpack_batch(self, packed_batch: PackedBatch) -> Batch:
        """Restore the named tensors of `packed_batch`. This can run inside a traced function."""
        cubes, flat_fields = packed_batch
        template = self._get_template(cubes.shape[1])
        flat_tensors = tf.split(flat_fields, [array.size for array in template.values()])
        batch = {CUBE: cubes}
        for (name, array), flat_tensor in zip(template.items(), flat_tensors, strict=True):
            batch[name] = tf.cast(tf.reshape(flat_tensor, array.shape), array.dtype)
        return batch

    def iter_batches(self, plan: EpochPlan) -> Generator[tuple[Batch, ...]]:
        """Yield a batch of NumPy arrays for each device at each step of `plan`."""
        if not plan.rank_batches:
            return
        rank = self._shard_spec.rank
        batches = plan.rank_batches[rank]
        oversampling_plan = self._oversampler.plan_epoch(self._seed, plan.epoch_index, self._recipe.epochs, rank)
        oversampled_batches = [
            oversampled_rows[: len(rows)]
            for oversampled_rows, rows in zip(oversampling_plan[plan.first_step :], batches, strict=True)
        ]
        with (
            closing(self._clips.iter_feature_batches(batches, self._with_audio)) as feature_batches,
            closing(self._clips.iter_feature_batches(oversampled_batches, self._with_audio)) as oversampled_features,
        ):
            for step, (rows, oversampled_rows) in enumerate(
                zip(batches, oversampled_batches, strict=True), plan.first_step
            ):
                extra_blobs = next(oversampled_features)
                features = {column: blobs + extra_blobs[column] for column, blobs in next(feature_batches).items()}
                device_batches = self._build_device_batches(rows, oversampled_rows, plan, step)
                yield tuple(self._add_features(device_batch, features) for device_batch in device_batches)

    def _add_features(self, device_batch: _DeviceBatch, features: dict[str, list[pa.BinaryArray]]) -> Batch:
        """Return the fields of `device_batch`, followed by its clips' entries of each column of `features`."""
        batch = dict(device_batch.fields)
        for column, blobs in features.items():
            device_blobs = [blobs[index] for index in device_batch.clip_indices.tolist()]
            batch[column] = self._collator.collate_blobs(device_blobs, column, device_batch.fields)
        return batch

    def _build_template(self, frame_count: int) -> Batch:
        """Return example fields with the order, shapes and dtypes of a batch of `frame_count` frames."""
        rows = self._clips.rows[:1]
        device_batch = self._build_device_batches(rows, rows[:0], EpochPlan(0, 0, [[rows]]), 0, frame_count)[0]
        if not self._with_audio:
            return device_batch.fields
        audio = np.empty((len(device_batch.clip_indices), frame_count, SAMPLES_PER_FRAME), np.int16)
        return device_batch.fields | {AUDIO: audio}

    def _build_device_batches(
        self,
        primary_rows: np.ndarray,
        oversampled_rows: np.ndarray,
        plan: EpochPlan,
        step: int,
        frame_count: int | None = None,
    ) -> list[_DeviceBatch]:
        """Distribute one step's rows over the devices.

        Random numbers are sampled once for the whole rank, so they do not depend on the device count.
        """
        recipe = self._recipe
        rows = np.concatenate([primary_rows, oversampled_rows])
        primary_count = len(primary_rows)
        rng = np.random.default_rng([self._seed, plan.epoch_index, step + 1, self._shard_spec.rank])
        uniform_samples = rng.random((len(rows), UNIFORM_SAMPLES_PER_CLIP), np.float32)
        if recipe.mixup:
            mixup_indices = rng.permutation(primary_count)
            mixup_indices[: len(oversampled_rows)] = np.arange(primary_count, len(rows))
            mixup_lambdas = rng.beta(recipe.mixup, recipe.mixup, primary_count)
        else:
            mixup_indices = np.arange(primary_count)
            mixup_lambdas = np.ones(primary_count)
        clip_fields = self._collator.collate_fields(rows, frame_count or self._collator.get_frame_count(rows), rng)
        if self._with_audio:
            audio_samples = rng.random((len(rows), AUDIO_UNIFORM_SAMPLES_PER_CLIP), np.float32)
            clip_fields = clip_fields | {"audio_uniform_samples": audio_samples}
        progress = (plan.epoch_index + (step + 1) / self.steps_per_epoch) / recipe.epochs
        step_fields = {
            "global_batch_size": np.float32(len(plan.get_step_rows(step))),
            "learning_rate": np.float32(recipe.get_learning_rate(progress)),
        }

        batch_size = self.device_batch_size
        device_batches = []
        for device_index in range(self._shard_spec.device_count):
            # A short batch is padded with repeated clips of weight 0. Zero padding would distort batch normalization.
            padded_indices = device_index + self._shard_spec.device_count * np.arange(batch_size)
            primary_indices = padded_indices % primary_count
            second_indices = mixup_indices[primary_indices]
            batch_positions = np.full(len(rows), -1, np.int32)  # The position of each row in this device's batch.
            batch_positions[primary_indices] = np.arange(batch_size)
            extra_indices = np.unique(second_indices[batch_positions[second_indices] < 0])
            batch_positions[extra_indices] = batch_size + np.arange(len(extra_indices))
            clip_indices = np.zeros(batch_size + self._extra_clip_count, int)
            clip_indices[:batch_size] = primary_indices
            clip_indices[batch_size : batch_size + len(extra_indices)] = extra_indices
            fields = {
                **{name: values[clip_indices] for name, values in clip_fields.items()},
                "uniform_samples": uniform_samples[clip_indices],
                "is_oversampled": (clip_indices >= primary_count).astype(np.float32),
                "sample_weight": (padded_indices < primary_count).astype(np.float32),
                "mixup_indices": batch_positions[second_indices],
                "mixup_lambdas": mixup_lambdas[primary_indices].astype(np.float32),
                **step_fields,
            }
            device_batches.append(_DeviceBatch(clip_indices, fields))
        return device_batches

    def _generate_packed_batches(self) -> Iterator[tuple[PackedBatch, ...]]:
        if self._active_plan is None:
            return
        try:
            for device_batches in self.iter_batches(self._active_plan):
                yield tuple(_pack_batch(batch) for batch in device_batches)
        except Exception as error:
            # tf.data would wrap the exception in an OpError whose message is a traceback, so it is raised later.
            self._generator_error = error


def create_prefetched_dataset(generate_batches: Callable[[], Iterator[Any]], signature: Any) -> tf.data.Dataset:
    """Return a dataset that calls `generate_batches` for each epoch, and prefetches its batches during training."""

    def start_epoch() -> Iterator[Any]:
        retain_freed_memory()
        return generate_batches()

    options = tf.data.Options()
    options.autotune.enabled = False  # An autotuned buffer would make memory usage unpredictable.
    dataset = tf.data.Dataset.from_generator(start_epoch, output_signature=signature)
    return dataset.prefetch(_PREFETCHED_STEPS).with_options(options)


def _pack_batch(batch: Batch) -> PackedBatch:
    fields = [values for name, values in batch.items() if name != CUBE]
    return batch[CUBE], np.concatenate(fields, axis=None, dtype=np.float32)
