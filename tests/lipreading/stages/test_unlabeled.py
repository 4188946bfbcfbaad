"""Tests for `extract --unlabeled`."""

import shutil

import numpy as np
import pytest

from lipreading import api
from lipreading.config import FPS, SAMPLES_PER_FRAME
from lipreading.corpus.clip import LabelConfig
from lipreading.corpus.unlabeled import open_whole_videos
from lipreading.storage.location import Location
from lipreading.synthetic.corpus import render_talk, write_word_video
from tests.support.commands import (
    read_rows,
    run_expecting_error_in_process,
    run_in_process,
    run_json_in_process,
    write_manifest,
    write_video,
)

CLIP_PATHS = ("loose.mp4", "2024/march/news/deep.mp4", "up/labeled.mp4")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unlabeled")
    for seed, path in enumerate(CLIP_PATHS):
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        write_word_video(directory / path, "open", seed, with_audio=True)
    write_video(directory / "silent.mp4")
    (directory / "empty.mp4").touch()
    return directory


@pytest.fixture(scope="module")
def extracted_dataset(corpus, tmp_path_factory):
    dataset = tmp_path_factory.mktemp("unlabeled-dataset")
    result = api.extract(corpus, dataset, unlabeled=True, size="16x16")
    assert (result.extracted, result.rejects_by_reason) == (3, {"no_sound": 1, "unreadable": 1})
    return dataset


@pytest.fixture
def dataset(extracted_dataset, tmp_path):
    return shutil.copytree(extracted_dataset, tmp_path / "dataset")


def test_short_videos_at_any_depth_are_stored_with_audio_and_without_labels(dataset):
    rows = read_rows(dataset)
    assert sorted(row["source"] for row in rows) == sorted(CLIP_PATHS)
    assert {row["split"] for row in rows} == {"train", "val"}
    for row in rows:
        assert row["label"] is None
        assert len(row["audio"]) == 2 * SAMPLES_PER_FRAME * row["frames"]
        assert np.frombuffer(row["audio"], np.int16).std() > 100


def test_rerun_changes_nothing_and_exclusion_holds(corpus, dataset, tmp_path):
    files = sorted(dataset.rglob("*"))
    assert api.extract(corpus, dataset).skipped == 5
    assert sorted(dataset.rglob("*")) == files

    cubes_by_id = {row["clip_id"]: row["cube"] for row in read_rows(dataset)}
    id_file = tmp_path / "ids.txt"
    id_file.write_text(min(cubes_by_id))
    assert api.extract(corpus, dataset, exclude=id_file).removed == 1
    assert api.extract(corpus, dataset, unlabeled=True).extracted == 0
    assert api.extract(corpus, dataset, readmit=id_file).extracted == 1
    assert {row["clip_id"]: row["cube"] for row in read_rows(dataset)} == cubes_by_id


def test_single_talk_is_split_by_time_on_spark(spark, tmp_path):
    words = render_talk(tmp_path / "talk.mp4", with_audio=True)
    result = api.extract(tmp_path / "talk.mp4", tmp_path / "dataset", unlabeled=True, size="16x16")
    assert not result.leaks
    rows = sorted(read_rows(tmp_path / "dataset"), key=lambda row: row["time"])
    assert (rows[0]["split"], rows[-1]["split"]) == ("train", "val")
    assert len(rows) >= len(words) / 2  # A short word between pauses is below the minimum length of a segment.
    for row in rows:
        assert sum(row["word_start"] <= time < row["word_end"] for time, _ in words) == 1
        assert row["frames"] == pytest.approx((row["word_end"] - row["word_start"]) * FPS, abs=1)


def test_manifest_video_takes_its_most_held_out_split(tmp_path):
    rows = [("a.mp4", "x", "train", 0, 1), ("b.mp4", "", "train", 0, 1), ("a.mp4", "y", "test", 1, 2)]
    corpus = open_whole_videos(Location.parse(write_manifest(tmp_path / "clips.csv", rows)), LabelConfig())
    assert [(clip.source, clip.label, clip.split, clip.start) for clip in corpus.clips] == [
        ("a.mp4", "", "test", None),
        ("b.mp4", "", "train", None),
    ]


def test_inspection_commands_accept_unlabeled_dataset(dataset, tmp_path):
    assert run_json_in_process("status", dataset, "--verify")["cubes"] == 3
    assert run_in_process("status", dataset).stdout.startswith("3 unlabeled segments with audio")
    review = ["review", "--out", tmp_path / "review.html"]
    for arguments in (["status"], ["status", "--clips"], review, ["preview", "--out", tmp_path / "sheet.png"]):
        process = run_in_process(*arguments, dataset)
        assert process.returncode == 0, process.stderr
        assert "None" not in process.stdout


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--sentences"], "--sentences needs labels"),
        (["--words", "up"], "--words needs labels"),
        (["--relabel", "labels.csv"], "--relabel needs labels"),
        (["--frames", 11], "was made with --unlabeled"),
    ],
)
def test_options_for_labels_are_refused(options, expected_message, corpus, dataset):
    assert expected_message in run_expecting_error_in_process("extract", corpus, dataset, *options)


def test_unlabeled_rows_cannot_join_labeled_dataset(corpus, tmp_path):
    manifest = write_manifest(tmp_path / "clips.csv", [(corpus / "loose.mp4", "open")], "path,label")
    api.extract(manifest, tmp_path / "dataset", sentences=True, audio=True, crop="none", size="8x8")
    with pytest.raises(api.IncompatibleError, match="was made without --unlabeled"):
        api.extract(corpus, tmp_path / "dataset", unlabeled=True)
