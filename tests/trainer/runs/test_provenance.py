"""Tests of the commands and versions that a run records."""

import shlex

from lipreading.storage.location import Location
from tests.trainer.helpers import plan_test_run
from trainer.cli.train import train as train_command
from trainer.comparison.groups import group_runs
from trainer.config.options import TrainConfig
from trainer.runs.provenance import record_command


def test_recorded_command_parses_to_same_config_without_credentials(dataset, tmp_path):
    config = TrainConfig(
        model_options={"name": "it's"},
        flip=False,
        seed=0,
        test_speakers=["a b", "c"],
        xla=True,
        recipe="default",
        learning_rate=1e-5,
    )
    run = plan_test_run(dataset, tmp_path)
    record_command(run, "s3://key:secret@bucket/data", config, "the CPU")
    [entry] = run.result.provenance["commands"]
    parameters = train_command.make_context("train", shlex.split(entry["command"])[2:]).params
    assert parameters.pop("dataset") == "s3://bucket/data"
    assert TrainConfig(**{name: parameters[name] for name in parameters.keys() - {"run", "as_json"}}) == config


def test_run_json_omits_credentials_of_word_list_url(dataset, tmp_path):
    url = "memory://user:secret@host/words.txt"
    Location.parse(url).backend.filesystem.pipe_file(url, b"a\nb")
    run = plan_test_run(dataset, tmp_path, words=f"@{url}")
    assert run.config.vocabulary.words == ("a", "b")
    assert "secret" not in str(run.to_json())


def test_runs_of_edited_model_file_form_separate_groups(dataset, tmp_path):
    model_file = tmp_path / "custom.py"
    runs = {}
    for seed, source in enumerate(["units = 1", "units = 1", "units = 2"]):
        model_file.write_text(source)
        run = plan_test_run(dataset, tmp_path, model=f"{model_file}:build", seed=seed)
        record_command(run, dataset, TrainConfig(), "the CPU")
        run.result.is_finished = True
        runs[str(seed)] = run
    groups, _ = group_runs(runs)
    assert [list(group.runs) for group in groups] == [["0", "1"], ["2"]]
    assert " file=" in groups[0].name
