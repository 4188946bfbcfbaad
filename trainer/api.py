"""The Python API of the trainer: training, evaluation, export, inference and a tf.data input pipeline.

TensorFlow is imported by the first call that needs it.
"""

# ruff: noqa: E402
from trainer.runtime.environment import prepare_tensorflow

# This precedes the imports so that it can report a missing library, and because the caller may build a Keras model
# before calling any function of this module.
prepare_tensorflow()

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from lipreading.config import SAMPLES_PER_FRAME
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.inference.predictor import LipReader
from lipreading.inference.results import Prediction
from lipreading.storage.location import PathLike
from lipreading.utils.options import accept_arguments
from trainer.config.options import TrainConfig
from trainer.config.pretrain_options import PretrainConfig
from trainer.data.clip_dataset import ClipDataset
from trainer.data.sampler import DistributedBatchSampler
from trainer.data.vocabulary import read_train_labels
from trainer.evaluation.config import EvaluateConfig
from trainer.evaluation.job import evaluate_run
from trainer.export.job import Exported, export_run
from trainer.runs.run import Run
from trainer.tasks.classification.results import Evaluation
from trainer.tasks.registry import get_task
from trainer.tasks.transcription.results import SentenceEvaluation
from trainer.training.callbacks import Callbacks, Stopped
from trainer.training.job import run_pretraining, run_training
from trainer.training.results import Pretrained, Trained

if TYPE_CHECKING:
    from trainer.runtime.backend import tf

__all__ = [
    "Evaluation",
    "Exported",
    "LipReader",
    "Prediction",
    "Pretrained",
    "SentenceEvaluation",
    "Stopped",
    "Trained",
    "evaluate",
    "export",
    "make_feed",
    "pretrain",
    "train",
    "training_words",
]


@dataclass(frozen=True)
class _TrainArguments(TrainConfig):
    dataset: PathLike
    run: PathLike
    on_epoch: Callable[[dict[str, Any]], None] | None = None


@accept_arguments(_TrainArguments)
def train(arguments: _TrainArguments) -> Trained:
    """Train on `dataset` into the directory `run`, or resume that run, as `lipreading train` does.

    The command's options are keywords, such as `batch_size=32`. `on_epoch` receives the metrics of each epoch.
    On SIGINT or SIGTERM, this function saves a checkpoint and raises `Stopped`.
    """
    callbacks = _create_callbacks(arguments.on_epoch)
    return run_training(arguments.dataset, arguments.run, TrainConfig.from_config(arguments), callbacks)


@dataclass(frozen=True)
class _PretrainArguments(PretrainConfig):
    dataset: PathLike
    run: PathLike
    on_epoch: Callable[[dict[str, Any]], None] | None = None


@accept_arguments(_PretrainArguments)
def pretrain(arguments: _PretrainArguments) -> Pretrained:
    """Pretrain an encoder on the audio of `dataset` into the directory `run`, as `lipreading pretrain` does.

    The keywords, `on_epoch` and resuming work as in `train`. Pass `run` as the `init` of `train`.
    """
    callbacks = _create_callbacks(arguments.on_epoch)
    return run_pretraining(arguments.dataset, arguments.run, PretrainConfig.from_config(arguments), callbacks)


def _create_callbacks(on_epoch: Callable[[dict[str, Any]], None] | None) -> Callbacks:
    callbacks = Callbacks(on_message=logging.getLogger("trainer").info)
    return replace(callbacks, on_epoch=on_epoch) if on_epoch else callbacks


@dataclass(frozen=True)
class _EvaluatePaths:
    run: PathLike
    dataset: PathLike


@dataclass(frozen=True)
class _EvaluateArguments(EvaluateConfig, _EvaluatePaths):
    """Lists `run` and `dataset` before the options, since a dataclass starts with the fields of its last base."""


@accept_arguments(_EvaluateArguments)
def evaluate(arguments: _EvaluateArguments) -> Evaluation | SentenceEvaluation:
    """Evaluate `run` on a split of `dataset`, as `lipreading evaluate` does. The run's task decides the result type."""
    run = Run.open_trained(arguments.run)
    evaluator = get_task(run.config.task_type).create_evaluator()
    result = evaluate_run(run, Dataset.open(arguments.dataset), evaluator, arguments)
    return cast("Evaluation | SentenceEvaluation", result)


def export(run: PathLike, folder: PathLike, *, float16: bool = False) -> Exported:
    """Export `run` as a TFLite model into the directory `folder`, as `lipreading export` does."""
    return export_run(Run.open_trained(run), folder, float16)


def training_words(dataset: PathLike) -> list[str]:
    """Return the sorted labels of the train split of `dataset`, which are the default classes of `make_feed`."""
    return read_train_labels(Dataset.open(dataset))


def make_feed(
    dataset: PathLike,
    split: str = "train",
    words: Sequence[str] | None = None,
    batch_size: int = 32,
    seed: int | None = 0,
    *,
    audio: bool = False,
) -> tf.data.Dataset:
    """Return batches of uint8 cubes of shape (clips, frames, height, width, 1), with each label's index in `words`.

    Each epoch streams every clip of `words` in `split` once, in an order that depends on `seed` and the epoch index.
    With `seed=None`, every epoch is in stored order. With `audio`, the inputs are a dictionary: `cube`, and
    `audio`, the int16 waveforms of shape (clips, frames, 640).
    """
    from trainer.data.loader import create_prefetched_dataset
    from trainer.runtime.backend import tf

    opened_dataset = Dataset.open(dataset)
    opened_dataset.require_labels("make_feed")
    if audio:
        opened_dataset.require_audio("audio=True")
    settings = opened_dataset.settings
    if settings.is_variable_length:
        raise InvalidInputError(
            f"{opened_dataset.location} holds sentences, which differ in length. Read them with `iter_dataset`."
        )
    vocabulary = get_task(settings.task_type).build_loader_vocabulary(opened_dataset, words)
    clips = ClipDataset(opened_dataset, split, vocabulary)
    sampler = DistributedBatchSampler(clips, batch_size, seed)
    epoch_counter = itertools.count()

    def generate_batches() -> Iterator[tuple[Any, np.ndarray]]:
        batches = sampler.plan_epoch(next(epoch_counter))
        for inputs, rows in zip(clips.iter_input_batches(batches, audio), batches, strict=True):
            cubes = inputs[CUBE][..., np.newaxis]
            yield inputs | {CUBE: cubes} if audio else cubes, clips.class_ids[rows]

    cube_spec = tf.TensorSpec((None, *settings.shape, 1), tf.uint8)
    audio_spec = tf.TensorSpec((None, settings.frames, SAMPLES_PER_FRAME), tf.int16)
    signature = ({CUBE: cube_spec, AUDIO: audio_spec} if audio else cube_spec, tf.TensorSpec((None,), tf.int32))
    set_cardinality = tf.data.experimental.assert_cardinality(sampler.step_count)
    return create_prefetched_dataset(generate_batches, signature).apply(set_cardinality)
