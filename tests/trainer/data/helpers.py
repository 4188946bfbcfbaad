"""Builds training data loaders for tests."""

from trainer.config.recipe import Recipe
from trainer.data.clip_dataset import ClipDataset
from trainer.data.loader import DataShardSpec, TrainingDataLoader
from trainer.tasks.registry import get_task


def create_train_loader(dataset, vocabulary, seed, shard_spec=None, **recipe_fields):
    clips = ClipDataset(dataset, "train", vocabulary)
    recipe = Recipe(**recipe_fields)
    collator = get_task(dataset.settings.task_type).create_collator(clips, recipe)
    return TrainingDataLoader(clips, collator, recipe, seed, shard_spec or DataShardSpec())


def read_epoch(loader, *plan_arguments):
    """Return the device batches of every step of `loader.plan_epoch(*plan_arguments)`."""
    return list(loader.iter_batches(loader.plan_epoch(*plan_arguments)))
