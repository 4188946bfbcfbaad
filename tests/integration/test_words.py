"""End-to-end tests of a word classifier on synthetic videos: its report, its predictions and its export."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path

import av
import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from lipreading.api import iter_dataset
from tests.support.commands import (
    INJECTION_LABEL,
    copy_directory,
    run_command,
    run_expecting_error_in_process,
    run_in_process,
    run_json_in_process,
    write_video,
)
from tests.support.datasets import write_word_dataset
from tests.support.videos import render_still_face, save_video
from trainer.api import LipReader
from trainer.runtime.backend import keras


@pytest.fixture(scope="module")
def dataset(trained_job):
    return trained_job / "dataset"


@pytest.fixture(scope="module")
def run_directory(trained_job, tmp_path_factory):
    """A copy of the shared run, because `evaluate` writes into it."""
    return copy_directory(trained_job / "run", tmp_path_factory.mktemp("words") / "run")


@pytest.fixture(scope="module")
def evaluation(run_directory, dataset):
    return run_json_in_process("evaluate", run_directory, dataset)


@pytest.fixture(scope="module")
def keras_model(run_directory):
    return keras.saving.load_model(run_directory / "model.keras", safe_mode=True)


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags = set()
        self.text_nodes = []
        self.urls = []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text_nodes.append(data)


def test_evaluate_counts_unknown_words_and_rejects_as_errors(evaluation):
    assert (evaluation["clips"], evaluation["unknown_words"], evaluation["unknown_clips"]) == (24, 1, 4)
    assert 17 / 24 <= evaluation["top1"] <= evaluation["top5"] == 20 / 24
    assert evaluation["top1_all"] == pytest.approx(evaluation["top1"] * 24 / 25)
    assert evaluation["top1_interval"][0] < evaluation["top1"] < evaluation["top1_interval"][1]
    assert evaluation["other_words"]["background"]["accepted_falsely"] <= 0.25


def test_evaluate_measures_keyword_spotting_on_source_videos(evaluation):
    spotting = evaluation["listening"]
    recalls = [point["found"] for point in spotting["curve"]]
    false_alarm_rates = [point["false_alarms_an_hour"] for point in spotting["curve"]]
    assert (spotting["words"], spotting["seconds"]) == (12, pytest.approx(24 * 1.2))
    assert recalls == sorted(recalls, reverse=True)
    assert false_alarm_rates == sorted(false_alarm_rates, reverse=True)
    assert recalls[0] >= 0.75
    assert "Recall against false alarms" in Path(evaluation["report"]).read_text()


def test_evaluate_escapes_labels_in_report_and_predictions(evaluation):
    report = ReportParser(evaluation["report"])
    assert "script" not in report.tags
    assert INJECTION_LABEL in report.text_nodes
    assert "s1" in report.text_nodes
    assert len(report.urls) > 2
    assert all(url.startswith("data:image/png") for url in report.urls)
    with open(evaluation["predictions"], encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert sum(int(row["correct"]) for row in rows) == round(evaluation["top1"] * 24)
    assert f"'{INJECTION_LABEL}" in {row["label"] for row in rows}


def test_predict_matches_keras_on_stored_cubes(trained_job, dataset, run_directory, keras_model, tmp_path):
    rows = [row for row in iter_dataset(dataset, "test") if row["label"] in ("up", "down")]
    still_video = save_video(tmp_path / "still.mp4", lambda time: render_still_face())
    videos = [*(trained_job / row["source"] for row in rows), still_video, tmp_path / "absent.mp4"]
    process = run_command("predict", run_directory, *videos, "--json", "--crops", tmp_path / "crops.gif")
    *word_results, still_result, missing_result = json.loads(process.stdout)["videos"]
    classes = json.loads((run_directory / "run.json").read_text())["vocabulary"]["classes"]
    for row, result in zip(rows, word_results, strict=True):
        probabilities = keras_model(row["cube"][None, ..., None].astype("float32"))[0].numpy()
        expected = dict(zip(classes, probabilities, strict=True))
        del expected["_background"]
        assert {entry["word"]: entry["probability"] for entry in result["words"]} == pytest.approx(expected, abs=1e-3)
        assert result["words"][0]["word"] == max(expected, key=expected.get)
    assert (still_result["sure"], still_result["doubt"]) == (False, "still_lips")
    assert still_result["words"][0]["probability"] < 0.3
    assert process.returncode == 1
    assert "missing" in missing_result["error"]
    assert "words" not in missing_result
    assert (np.asarray(Image.open(tmp_path / "crops.gif").convert("L"))[:60] == rows[0]["cube"][0]).all()


def test_lip_reader_classifies_video_files_and_frames(run_directory, tmp_path):
    reader = LipReader(run_directory)
    video = write_video(tmp_path / "up.mp4", "up", 500)
    with av.open(str(video)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    for prediction in (reader.predict(video), reader.predict_frames(frames, 25)):
        word, probability = prediction.words[0]
        assert word == "up"
        assert prediction.word == ("up" if probability >= reader.threshold else None)
    background = reader.predict(write_video(tmp_path / "move.mp4", "move", 501))
    assert (background.word, background.doubt) == (None, "other_speech")


def test_export_matches_keras_in_litert(dataset, run_directory, keras_model, tmp_path):
    run_json_in_process("export", run_directory, tmp_path)
    run_signature = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    test_vector = np.load(tmp_path / "test_vector.npz")
    cubes = next(iter_dataset(dataset))["cube"][None, ..., None].astype("float32")
    for inputs, expected in ((test_vector["input"], test_vector["output"]), (cubes, keras_model(cubes).numpy())):
        [actual] = run_signature(cube=inputs).values()
        assert actual == pytest.approx(expected, abs=1e-3)
    metadata = json.loads((tmp_path / "model.json").read_text())
    assert metadata["vocabulary"] == [INJECTION_LABEL, "down", "up", "_background"]
    assert metadata["cube"]["crop"] == "stable"
    assert metadata["calibration"]["clips"] == 20


def test_unconvertible_model_fails_export_but_can_be_compared(dataset, run_directory, evaluation, tmp_path):
    options = ["--model", "cnn3d-2", "--recipe", "published", "--epochs", 1, "--words", "up,down"]
    run_json_in_process("train", dataset, tmp_path / "cnn", *options)
    assert "MaxPool3D" in run_expecting_error_in_process("export", tmp_path / "cnn", tmp_path / "export")
    assert not (tmp_path / "export").exists()
    table = run_in_process("compare", run_directory, tmp_path / "cnn", "--out", tmp_path / "curves.png").stdout
    assert "cnn3d-2" in table
    assert f"{evaluation['top1']:.1%}" in table
    assert Image.open(tmp_path / "curves.png").width == 1000


def test_evaluate_fails_when_cube_settings_differ(run_directory, tmp_path):
    other_dataset = write_word_dataset(tmp_path / "small")
    assert "--frames 11 --size 60x100" in run_expecting_error_in_process("evaluate", run_directory, other_dataset)
