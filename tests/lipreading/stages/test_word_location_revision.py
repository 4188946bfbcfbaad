"""Tests that `extract` repairs the cubes that 0.2.0 located at the strongest lip motion, and reports long speech."""

from functools import partial
from pathlib import Path

import pytest

from lipreading import api
from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.features import word
from lipreading.features.extractor import extract_cubes
from tests.support.continuous_speech import EXCERPT_SECONDS, generate_syllables, render_continuous_speech
from tests.support.datasets import compact_dataset
from tests.support.videos import render_speaker, save_video

SETTINGS = CubeSettings(crop="none")


def read_rows(dataset):
    rows = Dataset.open(dataset).read_index(["clip_id", "source", "time", "file_stamp"]).to_pylist()
    return {row["source"]: row for row in rows}


@pytest.fixture
def corpus(tmp_path):
    directory = tmp_path / "corpus" / "down" / "train"
    directory.mkdir(parents=True)
    save_video(directory / "excerpt.mp4", render_continuous_speech, seconds=EXCERPT_SECONDS, audio=generate_syllables)
    save_video(directory / "short.mp4", partial(render_speaker, at=0.4), seconds=EXCERPT_SECONDS)
    save_video(directory / "long.mp4", seconds=3)
    return tmp_path / "corpus"


def test_rerun_replaces_only_relocated_cubes_of_earlier_release(corpus, tmp_path, monkeypatch):
    dataset = tmp_path / "dataset"
    api.extract(corpus, dataset, crop="none")
    expected_times = {source: row["time"] for source, row in read_rows(dataset).items()}
    assert expected_times["down/train/excerpt.mp4"] == 0.6

    edits = {}
    with monkeypatch.context() as patch:  # Release 0.2.0 did not recognize continuous speech.
        patch.setattr(word, "is_continuous_speech", lambda *arguments, **options: False)
        for source, row in read_rows(dataset).items():
            with (corpus / source).open("rb") as file:
                [cube] = extract_cubes(file, [None], SETTINGS, Path())
            edits[row["clip_id"]] = {"time": cube.time, "file_stamp": row["file_stamp"].removesuffix(" located 2")}
    compact_dataset(dataset, edits)
    assert read_rows(dataset)["down/train/excerpt.mp4"]["time"] < 0.45

    result = api.extract(corpus, dataset)
    assert (result.extracted, result.skipped) == (1, 2)
    assert {source: row["time"] for source, row in read_rows(dataset).items()} == expected_times
    plan = api.extract(corpus, dataset, dry_run=True)
    assert (plan.to_check, plan.skipped) == (0, 3)


def test_extract_counts_speech_that_is_much_longer_than_window(corpus, tmp_path):
    def render_phrase(time):
        return render_continuous_speech(min(max(time, 0.8), 2.8))

    save_video(corpus / "down" / "train" / "phrase.mp4", render_phrase, seconds=4)
    result = api.extract(corpus, tmp_path / "dataset", crop="none")
    assert (result.long_speech, result.longest_speech_seconds) == (1, pytest.approx(2, abs=0.3))
