"""Tests for incremental extraction from the command line. The first run uses Spark, and small reruns do not."""

import os
import shutil
import zlib

import numpy as np
import pytest
from PIL import Image

from lipreading.api import iter_dataset, read_cube
from tests.support.commands import (
    ON_SPARK,
    copy_directory,
    extract_and_count,
    read_rows,
    read_rows_by_source,
    run_command,
    run_expecting_error,
    run_json,
    write_manifest,
    write_video,
)
from tests.support.videos import render_still_face, save_video

MANIFEST_ROWS = [
    ("a.mp4", "open", "train", 0.2, 0.4),
    ("a.mp4", "shut", "train", 0.6, 0.8),
    ("b.mp4", "up", "val", "", ""),
    ("c #1?.mp4", "NA", "test", 0.2, 1.0),
    ("still.mp4", "up", "test", 0.5, 0.6),
    ("a.mp4", "late", "train", 9, 10),
    ("empty.mp4", "up", "test", "", ""),
    ("blank.mp4", "up", "test", 0.5, 0.6),
    ("later.mp4", "down", "train", "", ""),
]


@pytest.fixture(scope="module")
def extraction(tmp_path_factory):
    """Return the paths of a manifest and its dataset, which tests must not modify."""
    directory = tmp_path_factory.mktemp("first")
    corpus = directory / "corpus"
    dataset = directory / "data [1]#?"
    for seed, name in enumerate(["a.mp4", "b.mp4", "c #1?.mp4"]):
        write_video(corpus / name, "up", seed)
    (corpus / "empty.mp4").touch()
    save_video(corpus / "still.mp4", lambda time: render_still_face(), seconds=1)
    save_video(corpus / "blank.mp4", lambda time: np.zeros((64, 64, 3), np.uint8), seconds=1)
    manifest = write_manifest(corpus / "clips.csv", MANIFEST_ROWS)
    process = run_command("extract", manifest, dataset, *ON_SPARK)
    assert process.stdout.startswith("Extracted 5, rejected 4 and skipped 0 clips.\n")
    assert all(line.startswith("Extracting: ") for line in process.stderr.splitlines())  # A slow run logs its progress.
    return manifest, dataset


@pytest.fixture
def extraction_copy(extraction, tmp_path):
    manifest, dataset = extraction
    corpus = copy_directory(manifest.parent, tmp_path / "corpus")
    return corpus / manifest.name, copy_directory(dataset, tmp_path / "dataset")


def read_cubes_by_id(dataset):
    return {row["clip_id"]: row["cube"] for row in read_rows(dataset)}


def test_extract_stores_cube_or_reject_for_every_clip(extraction):
    manifest, dataset = extraction
    assert {row["source"]: row["reason"] for row in read_rows(dataset, "rejects")} == {
        "a.mp4": "out_of_range",
        "empty.mp4": "unreadable",
        "blank.mp4": "no_face",
        "later.mp4": "missing",
    }
    rows = list(iter_dataset(dataset))
    assert sorted(row["label"] for row in rows) == ["na", "open", "shut", "up", "up"]
    for row in rows:
        midpoint = None if row["start"] is None else round((row["start"] + row["end"]) / 2, 6)
        cube = read_cube(manifest.parent / row["source"], midpoint)
        assert (row["cube"] == cube.pixels).all()
        assert row["time"] == cube.time
        assert row["crc32"] == zlib.crc32(cube.pixels)
    assert not (dataset / "_staging").exists()


def test_status_summarizes_cubes_and_rejects(extraction):
    _, dataset = extraction
    summary = run_json("status", dataset, "--verify")
    assert (summary["cubes"], summary["rejects"]["no_face"], summary["kept"]) == (5, 1, 5 / 9)
    assert summary["words"]["up"] == {"train": 0, "val": 1, "test": 1}
    assert {"source": "still.mp4", "label": "up"} in summary["still_examples"]
    assert "1 are longer than the window; --frames 21" in run_command("status", dataset).stdout


def test_preview_draws_cubes_and_frames_of_rejects(extraction, tmp_path):
    _, dataset = extraction

    def render_sheet(*options):
        assert run_command("preview", dataset, "--out", tmp_path / "sheet.png", *options).returncode == 0
        return np.asarray(Image.open(tmp_path / "sheet.png").convert("L"))

    [cube] = [row["cube"] for row in iter_dataset(dataset) if row["label"] == "na"]
    assert np.abs(render_sheet("--word", "NA")[3:63, 230:330].astype(int) - cube[0]).max() <= 1
    assert (render_sheet("--clip", "blank.mp4")[10:90, 240:320] == 0).all()
    assert "No clip" in run_expecting_error("preview", dataset, "--word", "absent")


def test_extract_skips_video_with_unchanged_size_and_mtime(extraction_copy):
    manifest, dataset = extraction_copy
    video = manifest.with_name("b.mp4")
    original_stat = video.stat()
    video.write_bytes(bytes(original_stat.st_size))
    os.utime(video, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    files = sorted(dataset.rglob("*"))
    assert extract_and_count(manifest, dataset) == (0, 1, 8)
    assert sorted(dataset.rglob("*")) == files


def test_extract_hashes_once_and_skips_when_only_mtime_changes(extraction_copy):
    manifest, dataset = extraction_copy
    for video in manifest.parent.glob("*.mp4"):
        os.utime(video, (1, 1))
    shards = sorted((dataset / "cubes").rglob("*"))
    assert extract_and_count(manifest, dataset) == (0, 1, 8)
    assert sorted((dataset / "cubes").rglob("*")) == shards
    assert run_json("extract", manifest, dataset, "--dry-run")["to_check"] == 0


def test_extract_replaces_only_changed_clips(extraction_copy):
    manifest, dataset = extraction_copy
    old_rows = {row["label"]: row for row in read_rows(dataset)}
    old_cube = read_rows_by_source(dataset)["b.mp4"]["cube"]
    write_video(manifest.with_name("b.mp4"), "down", 7)  # Replaces an extracted video.
    write_video(manifest.with_name("later.mp4"))  # This video was missing.
    write_video(manifest.with_name("new.mp4"))
    manifest.with_name("c #1?.mp4").unlink()  # The manifest relabels this deleted video.
    write_manifest(
        manifest,
        [
            ("a.mp4", "moved", "train", 0.3, 0.5),  # This overlaps "open", and "shut" is no longer listed.
            ("c #1?.mp4", "renamed", "val", 0.2, 1.0),
            ("new.mp4", "new", "train", "", ""),
            *(row for row in MANIFEST_ROWS if row[0] in ("b.mp4", "still.mp4", "empty.mp4", "later.mp4")),
        ],
    )
    files = sorted(dataset.rglob("*"))
    assert "b.mp4 in" in run_expecting_error("extract", manifest, dataset)  # It was stored from the original corpus.
    assert extract_and_count(manifest, dataset, "--force-replace", "--dry-run") == (5, 0, 2)
    assert sorted(dataset.rglob("*")) == files
    assert extract_and_count(manifest, dataset, "--force-replace") == (5, 0, 2)
    new_rows = {row["label"]: row for row in read_rows(dataset)}
    assert new_rows.keys() == {"moved", "shut", "renamed", "new", "up", "down"}
    assert (new_rows["renamed"]["split"], new_rows["renamed"]["cube"]) == ("val", old_rows["na"]["cube"])
    assert read_rows_by_source(dataset)["b.mp4"]["cube"] != old_cube
    assert read_rows_by_source(dataset, "rejects").keys() == {"a.mp4", "empty.mp4", "blank.mp4"}

    assert extract_and_count(manifest, dataset, "--prune", "--retry-rejects", "--words", "up,renamed") == (0, 2, 2)
    assert {row["label"] for row in read_rows(dataset)} == {"moved", "shut", "new", "up", "down"}
    assert run_json("extract", manifest, dataset, "--prune")["pruned"] == 2  # The cube "shut" and the reject "late".
    assert {row["label"] for row in read_rows(dataset)} == {"moved", "new", "up", "down"}
    assert {row["source"]: row["reason"] for row in read_rows(dataset, "rejects")} == {
        "empty.mp4": "unreadable",
        "c #1?.mp4": "missing",
    }


def test_prune_fails_when_most_videos_are_missing(extraction_copy):
    manifest, dataset = extraction_copy
    for video in manifest.parent.glob("*.mp4"):
        video.unlink()
    assert "5 of the 5 cubes are missing from" in run_expecting_error("extract", manifest, dataset, "--prune")
    assert len(read_rows(dataset)) == 5


def test_extract_fails_before_writing_when_arguments_are_invalid(extraction_copy, tmp_path):
    manifest, dataset = extraction_copy
    new_dataset = tmp_path / "new"
    assert "--crop stable, not --crop box" in run_expecting_error("extract", manifest, dataset, "--crop", "box")
    assert "not a dataset" in run_expecting_error("extract", manifest, manifest.parent)
    assert "does not exist" in run_expecting_error("extract", tmp_path / "typo", new_dataset)
    assert "HEIGHTxWIDTH" in run_expecting_error("extract", manifest, new_dataset, "--size", "60")
    assert "not a dlib landmark model" in run_expecting_error("extract", manifest, new_dataset, "--landmarks", manifest)
    env = {"JAVA_HOME": str(tmp_path)}
    assert "JAVA_HOME" in run_expecting_error("extract", manifest, new_dataset, *ON_SPARK, env=env)
    assert not new_dataset.exists()


def test_verify_fails_when_log_is_missing(extraction_copy):
    _, dataset = extraction_copy
    shutil.rmtree(dataset / "_log")
    assert "not in the dataset's log" in run_expecting_error("status", dataset, "--verify")


@pytest.mark.parametrize("backend_options", [[], ON_SPARK], ids=["local", "spark"])
def test_repair_rebuilds_corrupt_shards_that_verify_reports(backend_options, extraction_copy):
    manifest, dataset = extraction_copy
    original_cubes = read_cubes_by_id(dataset)
    shards = [next((dataset / "cubes" / f"split={split}").iterdir()) for split in ("train", "val", "test")]
    flipped_shard, truncated_shard, deleted_shard = shards
    content = bytearray(flipped_shard.read_bytes())
    content[len(content) // 2] ^= 1
    flipped_shard.write_bytes(content)
    os.truncate(truncated_shard, 1000)
    deleted_shard.unlink()
    process = run_command("status", dataset, "--verify")
    assert process.returncode == 1
    assert all(shard.name in process.stderr for shard in shards)
    assert run_json("extract", manifest, dataset, "--repair", *backend_options)["damaged_shards"] == 3
    assert read_cubes_by_id(dataset) == original_cubes
    assert run_json("status", dataset, "--verify")["cubes"] == 5
    assert len(list((dataset / "_damaged").iterdir())) == 2


def test_extract_quarantines_replaced_shard_restored_by_copy(extraction_copy, extraction):
    manifest, dataset = extraction_copy
    _, original_dataset = extraction
    write_manifest(manifest, [("a.mp4", "ajar", *MANIFEST_ROWS[0][2:]), *MANIFEST_ROWS[1:]])
    assert run_json("extract", manifest, dataset)["relabelled"] == 1
    shutil.copytree(original_dataset, dataset, dirs_exist_ok=True)
    assert "may read duplicate rows" in run_expecting_error("status", dataset, "--verify")
    assert "Orphan copies of shards quarantined: 2" in run_command("extract", manifest, dataset).stdout
    assert sorted(row["label"] for row in read_rows(dataset)) == ["ajar", "na", "shut", "up", "up"]
    assert run_json("status", dataset, "--verify")["cubes"] == 5


def test_extract_rebuilds_missing_index_without_videos(extraction_copy):
    manifest, dataset = extraction_copy
    original_cubes = read_cubes_by_id(dataset)
    shutil.rmtree(dataset / "_index")
    for video in manifest.parent.glob("*.mp4"):
        video.unlink()
    assert extract_and_count(manifest, dataset) == (0, 1, 8)
    assert read_cubes_by_id(dataset) == original_cubes
    assert run_json("status", dataset, "--verify")["cubes"] == 5


def test_extract_inherits_stored_settings_on_rerun_of_lrw(tmp_path):
    for word in ("ABOUT", "BORDER", "COULD"):
        video = write_video(tmp_path / "lrw" / "lipread_mp4" / word / "val" / f"{word}_00001.mp4")
        video.with_suffix(".txt").write_text("Channel: ONE \nDuration: 0.20 seconds \n")
    dataset = tmp_path / "dataset"
    options = ["--frames", 5, "--size", "32x48", "--gamma", 1.5, "--region", "face", "--keep-case"]
    assert extract_and_count(tmp_path / "lrw", dataset, "--words", "every:2", *options) == (2, 0, 0)
    assert extract_and_count(tmp_path / "lrw" / "lipread_mp4", dataset) == (1, 0, 2)
    last_row = list(iter_dataset(dataset, "val"))[-1]
    assert last_row["label"] == "BORDER"
    assert last_row["cube"].shape == (5, 32, 48)
    assert [last_row[key] for key in ("time", "word_start", "word_end")] == pytest.approx([0.6, 0.52, 0.72])
