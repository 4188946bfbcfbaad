"""Tests of the HTML report of a run that was trained on only some of the dataset's words."""

import csv
import re
from pathlib import Path

import pytest

from tests.support.commands import run_json_in_process
from tests.support.datasets import generate_word_rows, write_dataset
from trainer.evaluation.plots import plot_accuracy_and_reliability
from trainer.tasks.classification import report

UNKNOWN_WORDS = "cdefghijkl"  # More than the report has pairs.


@pytest.fixture(scope="module")
def run_directory(linear_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    dataset = write_dataset(directory / "dataset", [list(generate_word_rows("abc", 16, "train"))])
    run_json_in_process("train", dataset, directory / "run", "--model", linear_model, "--epochs", 6, "--words", "a,b")
    return directory / "run"


@pytest.fixture
def unknown_rows():
    return list(generate_word_rows(UNKNOWN_WORDS, 5, "test", seed=1))


def test_report_omits_unknown_words_from_pairs_and_calibration(run_directory, unknown_rows, tmp_path, monkeypatch):
    figures = []

    def record_figure(*arguments):
        figures.append(plot_accuracy_and_reliability(*arguments))
        return figures[-1]

    monkeypatch.setattr(report, "plot_accuracy_and_reliability", record_figure)
    a_row, b_row = generate_word_rows("ab", 1, "test", seed=2)
    # These clips are labeled "a" but resemble "b", and the second does so most.
    mistakes = [
        a_row | {"clip_id": f"mistake-{time}", "time": time, "cube": a_row["cube"] * (1 - mix) + b_row["cube"] * mix}
        for time, mix in [(1.5, 0.8), (2.5, 1.0), (3.5, 0.9)]
    ]
    dataset = write_dataset(tmp_path / "dataset", [[*unknown_rows, a_row, b_row, *mistakes]])
    result = run_json_in_process("evaluate", run_directory, dataset)
    html = Path(result["report"]).read_text()
    assert re.findall("<h3>(.*)</h3>", html) == ["“a” classified as “b”: 3 clips"]
    assert re.search("most confident mistake.* at 2.50 s.*<code>mistake-2.5</code>", html)

    with open(result["predictions"], encoding="utf-8-sig") as file:
        known_rows = [row for row in csv.DictReader(file) if row["label"] not in UNKNOWN_WORDS]
    confidences, accuracies = figures[0].axes[1].lines[-1].get_data()
    assert list(confidences) == pytest.approx(sorted(float(row["probability_1"]) for row in known_rows), abs=1e-5)
    assert sum(accuracies) == 2


def test_report_is_written_when_all_words_are_unknown(run_directory, unknown_rows, tmp_path):
    result = run_json_in_process("evaluate", run_directory, write_dataset(tmp_path / "dataset", [unknown_rows]))
    assert result["calibration_error"] is None
    html = Path(result["report"]).read_text()
    assert "<h3>" not in html
    assert re.findall(r"<tr><td>(\w)</td><td>5</td><td>[ab]</td>", html) == list(UNKNOWN_WORDS)
