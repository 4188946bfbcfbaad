"""Tests of `TrainConfig` and `Recipe`."""

from dataclasses import fields

import click
import pytest

from lipreading.config import Modality
from lipreading.errors import LipreadingError
from trainer import api
from trainer.cli.train import train as train_command
from trainer.config.options import TrainConfig
from trainer.config.recipe import Recipe


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batchsize": 3}, "Did you mean 'batch_size'"),
        ({"epochs": 2.5}, "epochs"),
        ({"warp": 2}, "warp: expected a number >= 0 and < 1, got 2"),
        ({"mixup": float("nan")}, "mixup: expected a number >= 0, got nan"),
        ({"test_speakers": " , "}, "test_speakers: expected at least one speaker"),
        ({"model": "lipnet"}, "no model 'lipnet'"),
        ({"model_options": {"depth": 3}}, "no --model-option depth.* width, dropout"),
        ({"model_options": {"weights": "https://host/w?sig=secret"}}, "weights has a URL with credentials or a query"),
    ],
)
def test_train_raises_for_invalid_keyword(dataset, tmp_path, options, message):
    with pytest.raises(LipreadingError, match=message):
        api.train(dataset, tmp_path, **options)


def test_recipe_options_override_the_key_of_the_same_name():
    specs = TrainConfig.get_option_specs()
    persisted = {name: spec.persisted_as for name, spec in specs.items() if spec.persisted_as}
    assert persisted == {key: f"recipe.{key}" for key in Recipe().to_json().keys() - {"min_steps", "decay_steps"}}


def test_recipe_json_round_trip_preserves_every_field():
    values = {field.name: index + 100 for index, field in enumerate(fields(Recipe))}
    recipe = Recipe(**values | {"modality": Modality.AUDIO})
    assert Recipe.from_json(recipe.to_json()) == recipe


def test_help_lists_augmentation_options_in_separate_section():
    help_text = train_command.get_help(click.Context(train_command))
    section = help_text.split("Augmentation:\n")[1].split("\n\n")[0]
    flags = [line.split()[0] for line in section.splitlines() if line.startswith("  --")]
    assert (flags[0], flags[-1], len(flags)) == ("--mixup", "--time-mask", 14)
