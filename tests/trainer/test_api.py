"""Tests of `trainer.api`, including the calls that must not import TensorFlow."""

import inspect
import signal
import subprocess
import sys

import pytest

from tests.support.commands import build_environment
from tests.trainer.helpers import assert_same_state, count_saved_steps
from trainer import api
from trainer.config.options import TrainConfig
from trainer.runs.run import Run

NO_TENSORFLOW_SCRIPT = """
import sys
import pytest
from lipreading.cli.main import program
from trainer import api

dataset, run = sys.argv[1:]
assert api.train(dataset, run).epochs == 6
pytest.raises(Exception, api.train, dataset, run, seed=1).match("--seed 0, not 1")
pytest.raises(Exception, api.train, dataset, "new", words="a,z").match("'z'")
pytest.raises(Exception, api.evaluate, run, dataset, out=f"{run}/run.json").match("is a file")
pytest.raises(Exception, api.export, run, f"{run}/run.json").match("is a file")
program.main(["compare", run], standalone_mode=False)
print([name for name in ("tensorflow", "keras") if name in sys.modules])
"""


def test_api_trains_resumes_exactly_after_sigint_evaluates_and_exports(dataset, tmp_path):
    options = {
        "model": "motion-tcn",
        "model_options": {"width": 16},
        "epochs": 12,
        "batch_size": 8,
        "words": ["a", "c"],
    }
    records = []
    original_handler = signal.getsignal(signal.SIGINT)
    trained = api.train(dataset, tmp_path / "reference", records.append, **options)
    assert (trained.epochs, trained.val_top1, len(records)) == (12, 1, 12)
    assert trained.clips_per_second > 0
    assert 0 < trained.waiting_for_data < 1

    with pytest.raises(api.Stopped):
        api.train(dataset, tmp_path / "run", lambda record: signal.raise_signal(signal.SIGINT), **options)
    assert count_saved_steps(tmp_path / "run", steps_per_epoch=4) == 5
    assert signal.getsignal(signal.SIGINT) is original_handler
    api.train(dataset, tmp_path / "run")
    assert_same_state(tmp_path / "run", tmp_path / "reference", 1e-5)  # This includes the dropout seeds.

    evaluation = api.evaluate(tmp_path / "run", dataset, out=tmp_path / "evaluation")
    assert (evaluation.top1, evaluation.unknown_clips) == (8 / 12, 4)
    assert evaluation.report == str(tmp_path / "evaluation" / "report.html")
    exported = api.export(tmp_path / "run", tmp_path / "export")
    assert exported.bytes == (tmp_path / "export" / "model.tflite").stat().st_size


def test_train_raises_stopped_when_signal_arrives_during_final_save(dataset, custom_models_file, tmp_path):
    model = f"{custom_models_file}:linear"
    with pytest.raises(api.Stopped):
        api.train(dataset, tmp_path, lambda record: signal.raise_signal(signal.SIGTERM), model=model, epochs=1)
    assert Run.open_trained(tmp_path).result.is_finished


def test_finished_run_argument_errors_and_compare_do_not_import_tensorflow(dataset, reference_run, tmp_path):
    command = [sys.executable, "-c", NO_TENSORFLOW_SCRIPT, dataset, reference_run]
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment(), cwd=tmp_path)
    assert process.stdout.endswith("[]\n"), process.stderr


def get_parameter_names(function, kind):
    return [name for name, parameter in inspect.signature(function).parameters.items() if parameter.kind is kind]


def test_signatures_keep_positional_order_and_list_every_option():
    positional = inspect.Parameter.POSITIONAL_OR_KEYWORD
    assert get_parameter_names(api.train, positional) == ["dataset", "run", "on_epoch"]
    assert get_parameter_names(api.train, inspect.Parameter.KEYWORD_ONLY) == list(TrainConfig.get_option_specs())
    expected_names = ["run", "dataset", "split", "out", "listen_seconds", "grammar", "snr"]
    assert get_parameter_names(api.evaluate, positional) == expected_names
