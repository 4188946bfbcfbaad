"""Tests of the words that `align` stores for the text files of other tools."""

import csv
import json

import numpy as np
import pytest

from lipreading import api
from tests.support.commands import read_rows
from tests.support.videos import save_video


def test_align_omits_supplied_words_below_min_confidence(tmp_path):
    frame = np.zeros((32, 32, 3), np.uint8)
    save_video(tmp_path / "talk.mkv", lambda time: frame)
    words = [
        {"word": "one", "start": 0.1, "end": 0.3, "score": 0.5},
        {"word": "two", "start": 0.4, "end": 0.6, "score": 0},
    ]
    (tmp_path / "talk.json").write_text(json.dumps({"segments": [{"words": words}]}))
    api.align(tmp_path / "talk.mkv", tmp_path / "table", check_lips=False)
    assert [row["word"] for row in read_rows(tmp_path / "table", "words")] == ["one"]


@pytest.mark.parametrize("case", ["subword-tokens", "clitic", "json-dialect", "text-file-name", "zero-score"])
def test_align_stores_expected_words_of_field_case(case, real_data, tmp_path):
    directory = real_data / "field" / case
    expected_rows = list(csv.DictReader((directory / "expected.csv").read_text().splitlines()))
    api.align(directory, tmp_path / "table")
    rows = sorted(read_rows(tmp_path / "table", "words"), key=lambda row: row["start"])
    assert [row["word"] for row in rows] == [row["word"] for row in expected_rows]
    # A cube is centered on the midpoint. GRID's own start times include the silence before a sentence.
    expected_midpoints = [(float(row["start"]) + float(row["end"])) / 2 for row in expected_rows]
    assert [(row["start"] + row["end"]) / 2 for row in rows] == pytest.approx(expected_midpoints, abs=0.15)
