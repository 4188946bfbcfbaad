"""Tests for option declarations, their validation and the signatures derived from them."""

import inspect
import os
import pydoc
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from lipreading.errors import InvalidArgumentError
from lipreading.utils.options import (
    Choice,
    Config,
    DelimitedText,
    Flag,
    Float,
    Integer,
    OptionalList,
    OptionalPath,
    Text,
    accept_arguments,
    copy_option,
    declare_option,
)


@dataclass(frozen=True, kw_only=True)
class SampleConfig(Config):
    epochs: int | None = declare_option(Integer(1, 100), persisted_as="recipe.epoch_count")
    warmup: float = declare_option(Float(0, 1, max_open=True), default=0.5)
    crop: str | None = declare_option(Choice(["box", "none"]), persisted_as="cube.crop")
    flip: bool | None = declare_option(Flag(), negative_flag="--no-flip", persisted_as="recipe.flip")
    words: OptionalList = declare_option(DelimitedText())
    init_run: OptionalPath = declare_option(Text(), flag="--init")


@dataclass(frozen=True)
class SampleCall(SampleConfig):
    source: str
    callback: object = None


@accept_arguments(SampleCall)
def run_sample(call: SampleCall) -> SampleCall:
    """Return the arguments."""
    return call


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("epochs", "7", 7),
        ("epochs", np.int64(7), 7),
        ("warmup", 0, 0.0),
        ("warmup", "1e-3", 0.001),
        ("warmup", np.float32(0.1), 0.1),
        ("warmup", None, 0.5),
        ("flip", 1, True),
        ("flip", "No", False),
        ("flip", np.True_, True),
        ("words", ("a", 1), "a,1"),
        ("words", "first:100", "first:100"),
        ("init_run", Path("runs/a"), "runs/a"),
    ],
)
def test_config_normalizes_value_idempotently(name, value, expected):
    config = SampleConfig(**{name: value})
    assert getattr(config, name) == expected
    assert type(getattr(config, name)) is type(expected)
    assert replace(config) == config


@pytest.mark.parametrize(
    ("name", "value", "expectation"),
    [
        ("epochs", 2.5, "an integer >= 1 and <= 100"),
        ("epochs", True, "an integer >= 1 and <= 100"),
        ("epochs", 0, "an integer >= 1 and <= 100"),
        ("warmup", 1, "a number >= 0 and < 1"),
        ("warmup", float("nan"), "a number >= 0 and < 1"),
        ("crop", "tight", "one of box, none"),
        ("flip", "perhaps", "True or False"),
        ("init_run", ["a"], "one value"),
    ],
)
def test_config_error_names_option_and_value(name, value, expectation):
    with pytest.raises(InvalidArgumentError) as raised:
        SampleConfig(**{name: value})
    assert str(raised.value) == f"Invalid value for {name}: expected {expectation}, got {value!r}."


def test_get_overrides_returns_specified_options_by_stored_key():
    config = SampleConfig(epochs=3, flip=False, warmup=0.1)
    assert config.get_overrides("recipe") == {"epoch_count": 3, "flip": False}
    assert config.get_overrides("cube") == {}


def test_to_arguments_omits_defaults():
    config = SampleConfig(epochs=3, warmup=0.5, flip=False, words=["a", "b"], init_run="run")
    assert config.to_arguments() == ["--epochs", "3", "--no-flip", "--words", "a,b", "--init", "run"]


def test_copy_option_applies_changes_to_copy_only():
    @dataclass(frozen=True)
    class OtherConfig(Config):
        epochs: int = copy_option(SampleConfig, "epochs", default=5)

    assert OtherConfig().epochs == 5
    assert SampleConfig().epochs is None
    with pytest.raises(InvalidArgumentError, match="epochs"):
        OtherConfig(101)


def test_accept_arguments_passes_positional_arguments_and_validated_options():
    call = run_sample("corpus", print, epochs="3")
    assert (call.source, call.callback) == ("corpus", print)
    assert SampleConfig.from_config(call) == SampleConfig(epochs=3)


def test_accept_arguments_suggests_closest_keyword():
    with pytest.raises(InvalidArgumentError, match=r"run_sample has no option 'epoch'\. Did you mean 'epochs'"):
        run_sample("corpus", epoch=3)


def test_accept_arguments_exposes_typed_keywords_to_help():
    parameters = inspect.signature(run_sample).parameters
    assert list(parameters)[:3] == ["source", "callback", "epochs"]
    assert parameters["epochs"].kind is inspect.Parameter.KEYWORD_ONLY
    assert parameters["init_run"].annotation == str | os.PathLike[str] | None
    help_text = pydoc.render_doc(run_sample, renderer=pydoc.plaintext)
    assert "warmup: float = 0.5" in help_text
    assert "Return the arguments." in help_text
