"""Everything that a release stored opens intact, gives the same predictions, and can be extended."""

import json
from pathlib import Path

import pytest

from tests.compatibility import store
from tests.compatibility.archives import extract_archive
from tests.support.commands import run_json_in_process
from trainer import api
from trainer.runs.run import Run

FORMAT_VERSIONS = {
    "0.2.0": {
        "words/_words_table.json": 1,
        "extracted/_dataset.json": 2,
        "sentences/_dataset.json": 3,
        "predictions/_predictions_table.json": 1,
        "events/_predictions_table.json": 1,
        "transcripts/_predictions_table.json": 2,
        "run/run.json": 6,
        "sentence-run/run.json": 6,
        "export/model.json": 2,
        "sentence-export/model.json": 3,
    }
}


@pytest.fixture(params=FORMAT_VERSIONS)
def expected_outputs(request, tmp_path, monkeypatch):
    """The outputs that a release recorded. Its files are extracted into the working directory."""
    extract_archive(f"release-{request.param}", tmp_path)
    monkeypatch.chdir(tmp_path)
    for path, version in FORMAT_VERSIONS[request.param].items():
        assert json.loads(Path(path).read_text())["format_version"] == version
    return json.loads(Path("answers.json").read_text())


def test_released_tables_keep_their_rows_and_accept_new_ones(expected_outputs):
    for name in store.TABLES:
        assert expected_outputs[name]["clips"]
        assert run_json_in_process("status", name, "--clips", "--verify")["clips"] == expected_outputs[name]["clips"]
    store.write_annotated_video("second", seed=1)
    assert store.run_jobs() == [2, 2, 1, 1, 1]  # `align` also reprocesses the talk whose sync was not measured.
    for name in store.TABLES:
        current_clips = run_json_in_process("status", name, "--clips")["clips"]
        assert all(clip in current_clips for clip in expected_outputs[name]["clips"])


def test_released_models_keep_their_predictions_and_runs_can_be_extended(expected_outputs):
    for name in store.DATASETS_BY_MODEL:
        assert store.compute_probabilities(name) == pytest.approx(expected_outputs[name], abs=1e-4)
    assert run_json_in_process("compare", "run")["results"] == expected_outputs["compare"]["results"]
    for name in ("run", "sentence-run"):
        original_history = Run.open(name).result.history
        dataset = store.DATASETS_BY_MODEL[name]
        assert api.evaluate(name, dataset).seen_in_training == 0
        api.train(dataset, name, epochs=13)
        assert Run.open(name).result.history[:-1] == original_history
