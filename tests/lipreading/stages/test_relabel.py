"""Tests for `extract --relabel`."""

import json
import shutil

import pytest

from lipreading import api
from lipreading.corpus.clip import compute_clip_id
from lipreading.engine import job
from tests.support.commands import (
    read_rows,
    run_expecting_error_in_process,
    run_in_process,
    write_manifest,
    write_video,
)

SMALL_CUBES = {"crop": "none", "size": "8x8"}
WORDS = [("no", 0.2, 0.4), ("no", 0.4, 0.6), ("yes", 0.6, 0.8)]
SECOND_ID = compute_clip_id("a.mp4", 0.4, 0.6)


def write_corpus(directory, shift_seconds=0):
    write_video(directory / "a.mp4")
    rows = [("a.mp4", word, "train", start + shift_seconds, end + shift_seconds) for word, start, end in WORDS]
    return write_manifest(directory / "clips.csv", rows)


def write_labels(directory, *rows):
    return write_manifest(directory / "labels.csv", rows, "clip_id,label")


def read_labels(dataset):
    return [row["label"] for row in sorted(read_rows(dataset), key=lambda row: (row["source"], row["time"]))]


def read_format_version(dataset):
    return json.loads((dataset / "_dataset.json").read_text())["format_version"]


@pytest.fixture(scope="module")
def extracted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("relabel")
    api.extract(write_corpus(directory / "corpus"), directory / "dataset", **SMALL_CUBES)
    return directory


@pytest.fixture
def manifest(extracted_directory):
    return extracted_directory / "corpus" / "clips.csv"


@pytest.fixture
def dataset(extracted_directory, tmp_path):
    return shutil.copytree(extracted_directory / "dataset", tmp_path / "dataset")


def test_correction_is_previewed_applied_kept_and_undone(manifest, dataset, tmp_path):
    labels = write_labels(tmp_path, (SECOND_ID, "Maybe"))
    cubes = {row["clip_id"]: row["cube"] for row in read_rows(dataset)}
    process = run_in_process("extract", manifest, dataset, "--relabel", labels, "--dry-run")
    assert "Labels changed by --relabel: 1" in process.stdout
    assert (read_labels(dataset), read_format_version(dataset)) == (["no", "no", "yes"], 2)

    result = api.extract(manifest, dataset, relabel=labels)
    assert (result.extracted, result.relabelled, result.corrected, result.skipped) == (1, 1, 1, 2)
    assert (read_labels(dataset), read_format_version(dataset)) == (["no", "maybe", "yes"], 4)
    assert {row["clip_id"]: row["cube"] for row in read_rows(dataset)} == cubes

    files = sorted(dataset.rglob("*"))
    for options in ({}, {"relabel": labels}):
        assert api.extract(manifest, dataset, **options).skipped == 3
    assert sorted(dataset.rglob("*")) == files
    assert api.extract(write_corpus(tmp_path / "moved"), dataset).skipped == 3
    assert read_labels(dataset) == ["no", "maybe", "yes"]

    assert api.extract(manifest, dataset, relabel=write_labels(tmp_path, (SECOND_ID, ""))).corrected == 1
    assert api.extract(manifest, dataset).skipped == 3
    assert read_labels(dataset) == ["no", "no", "yes"]
    assert api.extract(manifest, dataset, relabel=write_labels(tmp_path, (SECOND_ID, "maybe"))).corrected == 1
    assert api.extract(manifest, dataset).skipped == 3


def test_correction_survives_exclusion_and_lost_shard(manifest, dataset, tmp_path):
    id_file = tmp_path / "ids.txt"
    id_file.write_text(SECOND_ID)
    api.extract(manifest, dataset, exclude=id_file, relabel=write_labels(tmp_path, (SECOND_ID, "maybe")))
    assert read_labels(dataset) == ["no", "yes"]
    listing = tmp_path / "listing.csv"
    listing.write_text(run_in_process("status", dataset, "--clips").stdout)
    api.extract(manifest, dataset, relabel=listing)
    shutil.rmtree(dataset / "cubes")
    api.extract(manifest, dataset, readmit=id_file)
    assert read_labels(dataset) == ["no", "maybe", "yes"]


def test_correction_follows_clip_when_times_shift(manifest, dataset, tmp_path):
    api.extract(manifest, dataset, relabel=write_labels(tmp_path, (SECOND_ID, "maybe")))
    shifted_manifest = write_corpus(tmp_path / "shifted", 0.03)
    for _ in range(2):
        assert not api.extract(shifted_manifest, dataset).replaced_corrections
        assert read_labels(dataset) == ["no", "maybe", "yes"]
    [clip_id] = [row["clip_id"] for row in read_rows(dataset) if row["label"] == "maybe"]
    api.extract(shifted_manifest, dataset, relabel=write_labels(tmp_path, (clip_id, "")))
    api.extract(manifest, dataset)
    assert read_labels(dataset) == ["no", "no", "yes"]


def test_unlisted_row_is_corrected_and_restored_after_interruption(dataset, tmp_path, monkeypatch):
    write_video(tmp_path / "day2" / "up" / "b.mp4")
    assert api.extract(tmp_path / "day2", dataset, relabel=write_labels(tmp_path, (SECOND_ID, "maybe"))).corrected == 1
    assert read_labels(dataset) == ["no", "maybe", "yes", "up"]

    def raise_interruption(*arguments, **options):
        raise InterruptedError

    labels = write_labels(tmp_path, (SECOND_ID, ""))
    with monkeypatch.context() as patch, pytest.raises((InterruptedError, api.LipreadingError)):
        patch.setattr(job, "execute_diff", raise_interruption)
        api.extract(tmp_path / "day2", dataset, relabel=labels)
    api.extract(tmp_path / "day2", dataset, relabel=labels)
    assert read_labels(dataset) == ["no", "no", "yes", "up"]


def test_correction_applies_when_its_label_is_not_selected(manifest, dataset, tmp_path):
    api.extract(manifest, dataset, words="yes", relabel=write_labels(tmp_path, (SECOND_ID, "maybe")))
    assert read_labels(dataset) == ["no", "maybe", "yes"]


def test_replaced_video_is_reported_with_its_correction(tmp_path):
    corpus = tmp_path / "card"
    dataset = tmp_path / "dataset"
    clip_id = compute_clip_id("yes/IMG_0001.MOV", None, None)
    write_video(corpus / "yes/IMG_0001.MOV", seed=0)
    api.extract(corpus, dataset, relabel=write_labels(tmp_path, (clip_id, "no")), **SMALL_CUBES)
    assert api.extract(corpus, dataset).skipped == 1
    write_video(corpus / "yes/IMG_0001.MOV", seed=1)
    process = run_in_process("extract", corpus, dataset)
    assert "Stored cubes replaced, because their video, times or options changed: 1" in process.stdout
    assert f"although their video has changed: {clip_id}" in process.stderr


def test_one_repetition_is_corrected_on_spark(spark, tmp_path):
    corpus = tmp_path / "corpus"
    dataset = tmp_path / "dataset"
    write_video(corpus / "open" / "a.mp4")
    api.extract(corpus, dataset, repetitions=True, **SMALL_CUBES)
    [row] = read_rows(dataset)
    assert row["clip_id"] != compute_clip_id("open/a.mp4", None, None)
    assert api.extract(corpus, dataset, relabel=write_labels(tmp_path, (row["clip_id"], "up"))).relabelled == 1
    assert api.extract(corpus, dataset).skipped == 1
    shutil.rmtree(dataset / "cubes")
    assert api.extract(corpus, dataset).extracted == 1
    assert read_labels(dataset) == ["up"]


def test_sentence_has_word_times_only_while_its_word_count_matches(manifest, tmp_path):
    dataset = tmp_path / "sentences"
    api.extract(manifest, dataset, sentences=True, **SMALL_CUBES)
    [original] = read_rows(dataset)

    def apply_label(text):
        api.extract(manifest, dataset, relabel=write_labels(tmp_path, (original["clip_id"], text)))
        [row] = read_rows(dataset)
        return row

    assert apply_label("No up yes!") == original | {"label": "no up yes"}
    no_times = dict.fromkeys(["word_start", "word_end", "word_starts", "word_ends"])
    assert apply_label("no yes") == original | {"label": "no yes"} | no_times
    assert apply_label("") == original


def test_unknown_id_fails_before_any_write(manifest, dataset, tmp_path):
    labels = write_labels(tmp_path, (SECOND_ID, "maybe"), ("f" * 32, "up"))
    files = sorted(dataset.rglob("*"))
    message = run_expecting_error_in_process("extract", manifest, dataset, "--relabel", labels)
    assert f"1 of 2 ids match no clip, such as {'f' * 32}" in message
    assert sorted(dataset.rglob("*")) == files
