"""Tests of run.json, the train state, and the migration of their earlier formats."""

import json
from dataclasses import fields

import pytest

from lipreading.errors import CorruptDataError, UnsupportedFormatError
from lipreading.storage.location import Location
from tests.compatibility.archives import extract_format_archive
from tests.trainer.helpers import read_checkpoint, read_run_json
from trainer.runs.migrations import FORMAT_VERSION, migrate_evaluation_json
from trainer.runs.run import Run
from trainer.runs.train_state import TrainState


def test_run_json_round_trip_preserves_content_and_key_order(reference_run):
    assert json.dumps(Run.open(reference_run).to_json()) == json.dumps(read_run_json(reference_run))


def test_train_state_json_round_trip_preserves_every_field():
    state = TrainState(**{field.name: index + 100 for index, field in enumerate(fields(TrainState))})
    assert TrainState.from_json(state.to_json()) == state


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_old_format_is_migrated_on_open(version, tmp_path):
    _, run_directory = extract_format_archive(version, tmp_path)
    run = Run.open(run_directory)
    assert run.to_json()["format_version"] == 6  # The newest format that a video-only run needs.
    assert Run.from_json(run.directory, run.to_json()) == run
    assert read_checkpoint(run_directory).train_state.history == run.result.history


def test_open_raises_for_newer_format(tmp_path):
    with pytest.raises(UnsupportedFormatError, match=f"format_version {FORMAT_VERSION + 1}"):
        Run.from_json(Location.parse(tmp_path), {"format_version": FORMAT_VERSION + 1})


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 6}'])
def test_open_raises_for_corrupt_run_json(content, tmp_path):
    (tmp_path / "run.json").write_text(content)
    with pytest.raises(CorruptDataError, match=r"run\.json is corrupt"):
        Run.open(tmp_path)


def test_evaluation_without_contamination_check_is_marked_incomplete():
    assert migrate_evaluation_json({})["remembers_training"] is False
    assert migrate_evaluation_json({"remembers_training": True})["remembers_training"] is True
