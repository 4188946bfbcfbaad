"""Every stored format and `--json` output keeps its keys, types, names and fingerprints.

The literal expectations are in stored_formats.json. A failure means that existing datasets, runs or scripts would
break: a renamed column is written as null, and a changed fingerprint makes `extract` process every video again.
"""

import json
from pathlib import Path

import pytest

from tests.compatibility.snapshot import create_snapshot

EXPECTED = json.loads(Path(__file__).with_name("stored_formats.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("stored-formats").resolve()


@pytest.fixture(scope="module")
def snapshot(directory):
    return create_snapshot(directory)


@pytest.mark.parametrize("category", EXPECTED)
def test_scenario_outputs_match_snapshot(snapshot, category):
    assert snapshot[category].keys() == EXPECTED[category].keys()


@pytest.mark.parametrize("command", EXPECTED["command_output"])
def test_command_prints_the_released_json_keys_and_types(snapshot, command):
    assert snapshot["command_output"][command] == EXPECTED["command_output"][command]


@pytest.mark.parametrize("name", EXPECTED["file_names"])
def test_directory_has_the_released_file_names(snapshot, name):
    assert snapshot["file_names"][name] == EXPECTED["file_names"][name]


@pytest.mark.parametrize("name", EXPECTED["json_keys"])
def test_json_file_has_the_released_keys_and_types(snapshot, name):
    assert snapshot["json_keys"][name] == EXPECTED["json_keys"][name]


@pytest.mark.parametrize("name", EXPECTED["json_values"])
def test_metadata_and_log_notes_have_the_released_values(snapshot, name):
    assert snapshot["json_values"][name] == EXPECTED["json_values"][name]


@pytest.mark.parametrize("name", EXPECTED["parquet_columns"])
def test_parquet_files_have_the_released_columns_and_no_new_nulls(snapshot, name):
    assert snapshot["parquet_columns"][name] == EXPECTED["parquet_columns"][name]


@pytest.mark.parametrize("name", EXPECTED["fingerprints"])
def test_rows_have_the_released_ids_splits_and_fingerprints(snapshot, name):
    assert snapshot["fingerprints"][name] == EXPECTED["fingerprints"][name]


@pytest.mark.parametrize("name", EXPECTED["csv_columns"])
def test_csv_file_has_the_released_columns(snapshot, name):
    assert snapshot["csv_columns"][name] == EXPECTED["csv_columns"][name]


@pytest.mark.parametrize("name", EXPECTED["arrays"])
def test_model_file_has_the_released_tensors_in_order(snapshot, name):
    assert snapshot["arrays"][name] == EXPECTED["arrays"][name]


@pytest.mark.parametrize("run", EXPECTED["training"])
def test_training_has_the_released_tensorboard_tags_and_random_draws(snapshot, run):
    actual = snapshot["training"][run]
    expected = EXPECTED["training"][run]
    assert actual["tags"] == expected["tags"]
    assert actual["first_loss"] == pytest.approx(expected["first_loss"], rel=1e-3)


@pytest.mark.usefixtures("snapshot")
def test_review_page_uses_the_released_local_storage_prefix(directory):
    assert "lipreading-review:" in (directory / "review.html").read_text("utf-8")
