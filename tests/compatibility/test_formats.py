"""Runs and exports in earlier formats still open, give the same predictions, and resume."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lipreading.api import LipreadingError, iter_dataset
from lipreading.inference.backends.registry import open_model
from lipreading.inference.classification import Classifier
from tests.compatibility.archives import extract_format_archive
from tests.support.commands import run_json_in_process, write_video
from tests.support.datasets import compact_dataset, generate_speaker_rows, write_dataset
from tests.trainer.helpers import record_batch_rows
from trainer import api
from trainer.config.recipe import Recipe
from trainer.inference import create_predict_function, load_model
from trainer.runs.run import Run

# An example program from released documentation. Users have copies of it, so it must keep working unchanged.
RELEASED_EXAMPLE = """
import json

from ai_edge_litert.interpreter import Interpreter

from lipreading.api import CubeSettings, read_cube

about = json.load(open("export/model.json", encoding="utf-8"))
cube = read_cube("video.mp4", settings=CubeSettings(**about["cube"]))
run = Interpreter("export/model.tflite").get_signature_runner()
[[probabilities]] = run(cube=cube.pixels[None, ..., None].astype("float32")).values()
probability, word = max(zip(probabilities, about["words"]))
limits = about["calibration"]
print(word if probability >= limits["threshold"] and cube.lip_movement >= limits["still_lips"] else "not sure")
"""


def blend_first_test_cubes(dataset):
    """Return the mean of two words' cubes, for which the probabilities are not saturated."""
    return np.mean([row["cube"] for row in iter_dataset(dataset, "test")][:2], axis=0).round().astype(np.uint8)


@pytest.mark.parametrize(
    ("version", "model_name", "released_probability"),
    [(1, "motion-tcn", 0.119054), (2, "two-stream", 0.281609), (3, "two-gru", 0.310282)],
)
def test_run_of_earlier_format_can_be_evaluated_and_extended(version, model_name, released_probability, tmp_path):
    dataset, run_directory = extract_format_archive(version, tmp_path)
    original = Run.open(run_directory)
    stored_recipe = json.loads((run_directory / "run.json").read_text())["recipe"]
    assert run_json_in_process("status", dataset, "--verify")["cubes"] == 40
    assert api.evaluate(run_directory, dataset).top1 == 1
    predict = create_predict_function(load_model(original))
    probabilities = predict({"cube": blend_first_test_cubes(dataset)[None]})
    assert probabilities[0, 0] == pytest.approx(released_probability, abs=1e-4)

    api.train(dataset, run_directory)
    upgraded = Run.open(run_directory)
    assert original.result.ood_detector is None
    assert replace(upgraded, result=replace(upgraded.result, ood_detector=None)) == original
    assert len(upgraded.result.ood_detector.radii) > 0
    assert api.evaluate(run_directory, dataset).doubts["unfamiliar"] == 0

    assert api.train(dataset, run_directory, epochs=31).val_top1 == 1
    extended = Run.open(run_directory)
    assert extended.config.model_name == model_name
    assert extended.result.history[:30] == original.result.history
    assert len(extended.result.history) == 31
    assert extended.config.recipe == Recipe(**stored_recipe | {"epochs": 31})
    assert (extended.config.flip_tta, extended.config.prefers_later_epochs) == (version > 1, version > 2)
    # Options that the format did not have stay disabled.
    recipe = extended.config.recipe.to_json()
    truthy_new_options = {name: value for name, value in recipe.items() if value and name not in stored_recipe}
    assert truthy_new_options == {"encoder_rate": 1.0, "modality": "video"}  # These values disable their features.


def test_format_3_run_resumes_mid_epoch_with_remaining_batches(tmp_path, monkeypatch):
    dataset, run_directory = extract_format_archive("3-unfinished", tmp_path)
    original_history = Run.open(run_directory).result.history
    batches = record_batch_rows(monkeypatch)
    assert api.train(dataset, run_directory).val_top1 == 1
    assert [rows.tolist() for rows in batches[:3]] == [[2, 23, 15, 4, 14], [5, 7, 18, 9, 10], [17, 13, 8, 12]]
    history = Run.open(run_directory).result.history
    assert history[:2] == original_history
    assert [record["clips"] for record in history] == [24] * 12


def test_format_4_run_resumes_mid_epoch_after_compaction(tmp_path):
    dataset, run_directory = extract_format_archive("4-unfinished", tmp_path)
    assert api.train(compact_dataset(dataset), run_directory).val_top1 == 1
    assert [record["clips"] for record in Run.open(run_directory).result.history] == [24] * 12


def test_format_4_run_matches_its_export_and_train_adds_ood_detector(tmp_path):
    dataset, run_directory = extract_format_archive(4, tmp_path)
    known_cubes = [row["cube"] for row in iter_dataset(dataset, "test")]
    ood_cube = next(generate_speaker_rows(0, "a", 1, "test"))["cube"]
    cubes = np.stack([blend_first_test_cubes(dataset), ood_cube, *known_cubes])
    original_weights = (run_directory / "model.keras").read_bytes()

    def classify_cubes(model_name):
        """Return the abstention reasons without the calibrated OOD threshold, and the model's stored metadata."""
        model = open_model(tmp_path / model_name)
        metadata = model.metadata
        assert (metadata.words, metadata.threshold) == (("a", "b"), 0.5)
        released_probability = 0.560476
        assert model.predict({"cube": cubes})["probabilities"][0, 0] == pytest.approx(released_probability, abs=1e-4)
        model.metadata = replace(metadata, calibration=replace(metadata.calibration, ood_threshold=None))
        return Classifier(model).classify({"cube": cubes[1:]}, np.ones(5)).abstention_reasons, metadata

    for name in ("run", "export"):
        reasons, metadata = classify_cubes(name)
        assert "unfamiliar" not in reasons
        assert "has no out-of-distribution detector" in metadata.caveat
    other_dataset = write_dataset(tmp_path / "other", [list(generate_speaker_rows(0, "ab", 5, "train"))])
    with pytest.raises(LipreadingError, match="not those"):  # The detector would be fitted to other speakers.
        api.train(other_dataset, run_directory)
    (run_directory / "checkpoint.npz").unlink()
    api.train(dataset, run_directory)
    api.export(run_directory, tmp_path / "new-export")
    for name in ("run", "new-export"):
        reasons, metadata = classify_cubes(name)
        assert reasons == ["unfamiliar", None, None, None, None]
        assert metadata.caveat is None
        assert 0.9 <= metadata.calibration.ood_threshold <= 1  # It is set because the dataset has two speakers.
    assert (run_directory / "model.keras").read_bytes() == original_weights


def test_released_example_program_runs_on_new_export(tmp_path, monkeypatch, capsys):
    dataset, run_directory = extract_format_archive(3, tmp_path)
    api.train(dataset, run_directory)
    api.export(run_directory, tmp_path / "export")
    word, probability = api.LipReader(run_directory).predict(write_video(tmp_path / "video.mp4")).words[0]
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(RELEASED_EXAMPLE, namespace)
    assert (namespace["word"], namespace["probability"]) == (word, pytest.approx(probability, abs=1e-4))
    assert capsys.readouterr().out == (f"{word}\n" if probability >= 0.5 else "not sure\n")
    operations = namespace["Interpreter"]("export/model.tflite")._get_ops_details()
    assert "CONV_3D" not in {operation["op_name"] for operation in operations}
