"""Tests of `compare` on synthetic run directories with known predictions."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from lipreading.errors import CorruptDataError, InvalidArgumentError
from lipreading.storage.location import Location
from lipreading.utils.tabular import save_csv
from tests.support.commands import INJECTION_LABEL
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, SMALL_SETTINGS
from trainer.cli.compare import compare
from trainer.comparison.markup import format_latex_table
from trainer.config.recipe import Recipe
from trainer.data.folds import Fold
from trainer.data.vocabulary import Vocabulary
from trainer.runs.config import RunConfig
from trainer.runs.result import RunResult
from trainer.runs.run import Run

EVALUATION_NAME = "data-test-abc123"
BASE_CONFIG = RunConfig(
    model_name="net",
    recipe_name="default",
    recipe=Recipe(),
    cube_settings=SMALL_SETTINGS,
    vocabulary=Vocabulary(("a", "b")),
    data_fingerprint="f" * 32,
)


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_run(
    name,
    correct_count=None,
    *,
    evaluation_name=EVALUATION_NAME,
    clip_ids=range(40),
    speaker_count=2,
    train_clip_count=100,
    is_finished=True,
    **config_changes,
):
    """Write a run that is correct on the first `correct_count` of `clip_ids`, and return `name`.

    Each video has two clips. A sentence has 4 words, and an incorrect one has 2 errors.
    """
    config = replace(BASE_CONFIG, **config_changes)
    has_sentences = config.cube_settings.is_variable_length
    record = {"epoch": 1, "clips": train_clip_count, "seconds": 6, "loss": 1, "top1": 0.5, "val_top1": 0.7}
    record |= {"val_wer": 0.3, "val_loss": None} if has_sentences else {"val_loss": 1}
    run = Run(Location.parse(name), config, RunResult(history=[record], best_epoch=1, is_finished=is_finished))
    run.save()
    if correct_count is None:
        return name
    directory = run.directory / "evaluations" / evaluation_name
    accuracy = correct_count / len(clip_ids)
    metrics = {"split": "test", "epoch": 1, "remembers_training": True}
    metrics |= {"wer": (1 - accuracy) / 2} if has_sentences else {"top1": accuracy}
    (directory / "figures.json").write_bytes(json.dumps(metrics).encode())
    rows = []
    for index, clip_id in enumerate(clip_ids):
        is_correct = index < correct_count
        speaker = f"s{clip_id // 2 % speaker_count}"
        rows.append([f"{clip_id:03}", f"video,\n{clip_id // 2}", speaker, int(is_correct), 4, 0 if is_correct else 2])
    np.random.default_rng(correct_count).shuffle(rows)
    with (directory / "predictions.csv").write_atomically() as temp_path:
        save_csv(temp_path, ["clip_id", "source", "speaker", "correct", "words", "word_errors"], rows)
    return name


def invoke_compare(*arguments):
    return CliRunner().invoke(compare, arguments, catch_exceptions=False)


def run_compare_json(*arguments):
    return json.loads(invoke_compare(*arguments, "--json").stdout)


def select_test_results(output):
    return [result for result in output["results"] if not result["evaluation"].startswith("val")]


def test_compare_aggregates_seeds_and_tests_against_first_group():
    runs = [write_run(f"a{seed}", count, seed=seed) for seed, count in enumerate([10, 12, 14])]
    runs += [write_run(f"b{seed}", count, seed=seed, recipe=Recipe(mixup=0.2)) for seed, count in enumerate([36, 38])]
    runs += [write_run("c", 12, model_name="other")]
    first, second, third = select_test_results(run_compare_json(*runs))
    assert (first["group"], second["group"], third["group"]) == ("net mixup=0", "net mixup=0.2", "other")
    assert (first["runs"], first["test"]) == (3, None)
    assert (first["mean"], first["sd"]) == pytest.approx((0.3, 0.05))
    test = second["test"]
    assert test["difference"] == pytest.approx(0.625)
    assert test["interval"][0] > 0
    assert test["p_holm"] == 2 * test["p"] < 0.01
    assert (test["against"], test["unit"], test["units"], test["covers_seeds"]) == ("net mixup=0", "video", 20, True)
    assert (third["sd"], third["test"]["p"], third["test"]["covers_seeds"]) == (None, 1, False)
    text = invoke_compare(*runs).output
    assert "30.0 ± 5.0" in text
    assert "+62.5" in text
    assert "several --seed" in text


@pytest.mark.parametrize(
    ("config_changes", "expected_name"),
    [
        ({"recipe": Recipe(epochs=60)}, "net epochs=60"),
        ({"cube_settings": replace(SMALL_SETTINGS, frames=3), "frame_count": 3}, "net frames=3"),
        ({"model_options": {"units": 8}}, "net model.units=8"),
        ({"data_fingerprint": "e" * 32}, "net data=eeeeee"),
        ({"vocabulary": Vocabulary(("a", "c"))}, "net words=2 (b)"),
        ({"init_run": "/earlier"}, "net init=/earlier"),
        ({"test_speakers": ["s1"]}, "net in folds"),
        ({"model_name": "/home/models.py:net"}, "models.py:net"),
        ({"cube_settings": replace(SMALL_SETTINGS, gamma=2), "data_fingerprint": "e" * 32}, "net gamma=2"),
        ({"recipe_name": "published", "recipe": Recipe(epochs=9, flip=True)}, "net recipe=published"),
    ],
)
def test_compare_creates_new_group_when_setting_differs(config_changes, expected_name):
    output = run_compare_json(write_run("a"), write_run("b", seed=1, **config_changes))
    assert output["groups"][1] == {"group": expected_name, "runs": ["b"]}


def write_fold_run(name, fold_index, correct_count, model_name="net", seed=0, epochs=None, weight_decay=None):
    """Write a run whose epoch count and weight decay follow from the size of its fold, unless they are specified."""
    clip_count = 320 * (fold_index + 1)
    recipe = Recipe(epochs=12, min_steps=300, weight_decay=1, decay_steps=100)
    recipe = replace(recipe, epochs=epochs or recipe.get_epoch_count(clip_count))
    recipe = replace(recipe, weight_decay=weight_decay or recipe.get_scaled_weight_decay(clip_count))
    test_speakers = [str(fold_index)]
    return write_run(
        name,
        correct_count,
        evaluation_name=EVALUATION_NAME + Fold(test_speakers, None).get_name_suffix("test"),
        clip_ids=range(40 * fold_index, 40 * fold_index + 40),
        speaker_count=6,
        train_clip_count=clip_count,
        model_name=model_name,
        seed=seed,
        recipe=recipe,
        test_speakers=test_speakers,
    )


def test_compare_groups_folds_with_derived_epochs_and_weight_decay():
    output = run_compare_json(
        write_fold_run("a0", 0, 8),
        write_fold_run("a0-seed1", 0, 12, seed=1),
        write_fold_run("a1", 1, 20),
        write_fold_run("a2", 2, 30),
        write_fold_run("b0", 0, 14, "other"),
        write_fold_run("b1", 1, 28, "other"),
    )
    first, second = select_test_results(output)
    assert (first["evaluation"], first["runs"], first["folds"]) == (f"{EVALUATION_NAME}-folds", 4, 3)
    assert (first["mean"], first["sd"]) == pytest.approx((0.5, 0.25))
    assert second["test"]["difference"] == pytest.approx(0.15)
    assert "the 80 that they share" in output["notes"][0]
    assert (second["test"]["unit"], second["test"]["units"]) == ("speaker", 6)
    explicit_runs = [write_fold_run("short", 2, 9, epochs=5), write_fold_run("decayed", 2, 9, weight_decay=0.1)]
    assert len(run_compare_json("a0", "a1", *explicit_runs)["groups"]) == 3


def test_compare_pairs_only_clips_shared_by_all_runs():
    output = run_compare_json(write_run("a", 20), write_run("b", 20, clip_ids=range(10, 40), model_name="tuned"))
    test = select_test_results(output)[1]["test"]
    assert (test["clips"], test["clips_left_out"], test["difference"]) == (30, 10, pytest.approx(1 / 3))
    assert "not all evaluated on the same clips" in output["notes"][0]
    output = run_compare_json("a", write_run("c", 1, clip_ids=range(38, 44), model_name="disjoint"))
    assert select_test_results(output)[1]["test"] is None
    assert "too few for a test" in output["notes"][0]


def test_compare_excludes_duplicate_unfinished_and_unevaluated_runs_from_mean():
    runs = [
        write_run("a", 20),
        write_run("copy", 20),
        write_run("early", 0, seed=1, is_finished=False),
        write_run("unscored", seed=2),
    ]
    output = run_compare_json(*runs)
    assert [(result["runs"], result["mean"]) for result in select_test_results(output)] == [(1, 0.5)]
    assert len(output["runs"]) == 4
    assert all(name in warning for name, warning in zip(runs[1:], output["notes"], strict=True))


def test_compare_warns_when_lineage_is_incomplete(tmp_path):
    runs = [write_run("new", 20), write_run("old", 30, seed=1), write_run("partial", 30, seed=2)]
    for name, extra_keys in (("old", {}), ("partial", {"remembers_training": False})):
        metrics_path = tmp_path / name / "evaluations" / EVALUATION_NAME / "figures.json"
        metrics_path.write_text(json.dumps({"epoch": 1, "top1": 1} | extra_keys))
    [warning] = run_compare_json(*runs)["notes"]
    assert warning.startswith("The metrics of old, partial may include")
    assert "may include" in invoke_compare("old").stderr


def test_compare_reports_wer_for_sentence_runs():
    runs = [
        write_run("a", 20, cube_settings=SMALL_SENTENCE_SETTINGS),
        write_run("b", 36, cube_settings=SMALL_SENTENCE_SETTINGS, model_name="other"),
        write_run("words", 9, evaluation_name="other-test-000000"),
    ]
    output = run_compare_json(*runs)
    assert output["runs"][0]["wer"] == {EVALUATION_NAME: 0.25}
    assert output["runs"][0]["top1"] == {EVALUATION_NAME: 0.75}
    result = select_test_results(output)[1]
    assert (result["measure"], result["test"]["difference"]) == ("wer", pytest.approx(-0.2))
    text = invoke_compare(*runs[:2]).stdout
    assert "30.0% WER" in text
    assert "25.0% WER" in text
    assert "word error" in text


def test_compare_escapes_names_in_every_table_format(tmp_path):
    name = INJECTION_LABEL.replace("/", "") + r" | *a* _b_ `c` [d](e) \ &amp; ~~f~~"
    runs = [write_run("a", 30, model_name=name), write_run("b", 10)]
    for suffix in ("csv", "md", "tex"):
        invoke_compare(*runs, "--table", f"out.{suffix}")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert rows[2]["group"] == rows[3]["against"] == f"'{name}"
    assert float(rows[3]["difference"]) == -0.5
    tokens = MarkdownIt("js-default", {"html": True}).parse((tmp_path / "out.md").read_text("utf-8"))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells.count([("text", name)]) == 2
    latex = (tmp_path / "out.tex").read_text("utf-8")
    assert r"alert(\$1\$)" in latex
    assert "$-$50.0" in latex


def test_format_latex_table_escapes_commands_and_ligatures():
    assert format_latex_table(["[a]--b_%"], [["\\input{x}\n^"]], 1).splitlines()[2:5:2] == [
        r"{[}a{]}-{}-b\_\% \\",
        r"\textbackslash{}input\{x\} \textasciicircum{} \\",
    ]


def test_compare_raises_before_writing_when_input_is_invalid(tmp_path):
    runs = [write_run("a", 30), write_run("b", 10, model_name="other")]
    for table_path, message in [("out.xlsx", r"\.csv, \.md or \.tex"), ("http://127.0.0.1:9/out.csv", "s3:// URL")]:
        with pytest.raises(InvalidArgumentError, match=message):
            invoke_compare(*runs, "--table", table_path)
    (tmp_path / "b" / "evaluations" / EVALUATION_NAME / "predictions.csv").write_text("clip_id\n1\n")
    with pytest.raises(CorruptDataError, match=r"predictions\.csv is missing or corrupt"):
        invoke_compare(*runs, "--table", "out.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_compare_distinguishes_folds_from_seeds_on_another_dataset():
    runs = [write_run(f"a{seed}", 10, seed=seed, test_speakers=["s1"]) for seed in range(3)]
    runs += [write_run("a", 30, test_speakers=["s2"])]
    runs += [write_run(f"b-{speaker}", 20, model_name="other", test_speakers=[speaker]) for speaker in ("s1", "s3")]
    output = run_compare_json(*runs)
    first, second = select_test_results(output)
    assert (first["runs"], first["folds"], first["mean"]) == (4, 2, 0.5)
    assert not second["test"]["covers_seeds"]
    assert "not trained on the same folds" in output["notes"][0]
