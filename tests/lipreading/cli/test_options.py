"""Tests for the Click options that are built from config dataclasses."""

import inspect
from dataclasses import dataclass

import click
import pytest
from click.testing import CliRunner

from lipreading import api
from lipreading.cli.main import program
from lipreading.cli.options import ConfigOption, define_command
from lipreading.utils.options import Config, Flag, Integer, declare_option


@dataclass(frozen=True, kw_only=True)
class SampleConfig(Config):
    epochs: int | None = declare_option(Integer(1), "The epoch count.", default_text="the recipe's")
    flip: bool | None = declare_option(Flag(), "Mirror clips.", negative_flag="--no-flip", section="Augmentation")


@define_command(SampleConfig)
def print_config(**options):
    click.echo(SampleConfig(**options))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [([], SampleConfig()), (["--epochs", "2", "--no-flip"], SampleConfig(epochs=2, flip=False))],
)
def test_command_parses_arguments_into_config(arguments, expected):
    assert CliRunner().invoke(print_config, arguments).output == f"{expected}\n"


def test_command_reports_usage_error_when_value_is_out_of_range():
    assert CliRunner().invoke(print_config, ["--epochs", "0"]).exit_code == 2


def test_help_groups_options_by_section():
    general, augmentation = CliRunner().invoke(print_config, ["--help"]).output.split("\nAugmentation:\n")
    assert "The epoch count. [default: the recipe's] [x>=1]" in " ".join(general.split())
    assert "--flip / --no-flip" in augmentation


@pytest.mark.parametrize(
    ("command_name", "function"), [("extract", api.extract), ("align", api.align), ("predict", api.predict_table)]
)
def test_api_keywords_equal_command_options(command_name, function):
    parameters = inspect.signature(function).parameters.values()
    keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    options = [option.name for option in program.commands[command_name].params if isinstance(option, ConfigOption)]
    assert keywords == options
