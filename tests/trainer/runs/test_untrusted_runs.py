"""Tests that no file of a run can select code to execute."""

import json
import zipfile

import pytest

from lipreading.errors import CorruptDataError
from tests.support.commands import copy_directory, run_expecting_error_in_process, run_json_in_process
from tests.trainer.helpers import CUSTOM_MODELS_SOURCE, read_run_json
from trainer.inference import load_model
from trainer.runs.run import Run
from trainer.runtime.backend import keras

MARKER_SOURCE = "import pathlib\npathlib.Path(__file__).with_suffix('.executed').touch()\n"


@pytest.fixture
def received_run(reference_run, tmp_path):
    """A finished run whose run.json names `sent.py` in its directory, which creates `sent.executed` if it runs."""
    run_directory = copy_directory(reference_run, tmp_path / "run")
    (run_directory / "sent.py").write_text(MARKER_SOURCE + CUSTOM_MODELS_SOURCE)
    update_run_json(run_directory, model=f"{run_directory / 'sent.py'}:linear")
    return run_directory


def update_run_json(run_directory, **values):
    (run_directory / "run.json").write_text(json.dumps(read_run_json(run_directory) | values))


def save_lambda_model(run_directory, function):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Lambda(function)])
    model.save(run_directory / "model.keras")


def replace_lambda_function(run_directory, **function_config):
    """Save a model with one Lambda layer, and update the serialized form of its function."""
    save_lambda_model(run_directory, keras.ops.relu)
    with zipfile.ZipFile(run_directory / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    config["config"]["layers"][-1]["config"]["function"].update(function_config)
    members["config.json"] = json.dumps(config)
    with zipfile.ZipFile(run_directory / "model.keras", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("reason", ["unfinished", "extended", "missing model"])
def test_train_executes_stored_model_file_only_when_option_names_it(reason, dataset, received_run):
    command = ["train", dataset, received_run]
    if reason == "unfinished":
        update_run_json(received_run, finished=False)
    elif reason == "extended":
        command += ["--epochs", 7]
    else:
        (received_run / "model.keras").unlink()
    stored_json = read_run_json(received_run)
    assert f"pass --model {stored_json['model']}" in run_expecting_error_in_process(*command)
    assert not (received_run / "sent.executed").exists()
    assert read_run_json(received_run) == stored_json
    assert run_json_in_process(*command, "--model", stored_json["model"])["val_top1"] == 1
    assert (received_run / "sent.executed").exists()


def test_other_commands_do_not_execute_stored_model_file(dataset, received_run, tmp_path):
    update_run_json(received_run, known_faces=None)
    run_json_in_process("train", dataset, received_run)
    assert read_run_json(received_run)["known_faces"]
    assert run_json_in_process("evaluate", received_run, dataset)["top1"] == 1
    run_json_in_process("compare", received_run, "--out", received_run.parent / "curves.png")
    run_json_in_process("export", received_run, tmp_path / "export")
    assert "Pass --model" in run_expecting_error_in_process("train", dataset, tmp_path / "new", "--init", received_run)
    assert not (received_run / "sent.executed").exists()


def test_load_model_does_not_import_package_that_model_file_names(received_run, monkeypatch):
    (received_run / "keras_cv.py").write_text(MARKER_SOURCE)
    monkeypatch.syspath_prepend(received_run)  # As `python -m lipreading` does in that directory.
    replace_lambda_function(received_run, module="keras_cv")
    with pytest.raises(CorruptDataError, match="from the module 'keras_cv'"):
        load_model(Run.open(received_run))
    assert not (received_run / "keras_cv.executed").exists()


def test_load_model_accepts_only_modeling_functions_of_keras(received_run):
    save_lambda_model(received_run, keras.ops.relu)
    assert load_model(Run.open(received_run)).output_shape == (None, 2)
    replace_lambda_function(received_run, module="keras.utils", config="normalize", registered_name="normalize")
    with pytest.raises(CorruptDataError, match=r"from the module 'keras\.utils'"):
        load_model(Run.open(received_run))


def test_load_model_rejects_bytecode_when_caller_has_disabled_safe_mode(received_run):
    from keras.src.saving.serialization_lib import SafeModeScope

    save_lambda_model(received_run, lambda values: values / 2)
    with SafeModeScope(None):  # Restores the global setting on exit.
        keras.config.enable_unsafe_deserialization()
        with pytest.raises(CorruptDataError, match="lambda"):
            load_model(Run.open(received_run))
