"""Tests of `evaluate` on a small run. tests/integration covers the reports."""

import pytest

from lipreading.errors import InvalidArgumentError
from tests.support.commands import run_json_in_process
from tests.support.datasets import generate_word_rows, write_dataset
from trainer import api


def test_evaluate_abstains_on_still_lips_with_two_word_vocabulary(custom_models_file, tmp_path):
    still_rows = [row | {"lip_movement": 0.0} for row in generate_word_rows("ab", 2, "test", seed=1)]
    dataset = write_dataset(tmp_path / "dataset", [list(generate_word_rows("ab", 8, "train")), still_rows])
    run_json_in_process("train", dataset, tmp_path / "run", "--model", f"{custom_models_file}:linear", "--epochs", 3)
    assert run_json_in_process("evaluate", tmp_path / "run", dataset)["sure"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "split: expected one of train, val, test, got 'dev'"),
        ({"listen_seconds": -1}, "listen_seconds: expected a number >= 0, got -1"),
        ({"listen_seconds": float("inf")}, "listen_seconds: expected at most .*, got inf"),
    ],
)
def test_evaluate_raises_for_invalid_option(options, message, tmp_path):
    with pytest.raises(InvalidArgumentError, match=message):
        api.evaluate(tmp_path / "run", tmp_path / "dataset", **options)
