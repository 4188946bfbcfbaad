"""Tests for extraction from each kind of corpus layout."""

import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from lipreading import api
from lipreading.cli.main import program
from lipreading.synthetic import corpus as synthetic
from tests.support.commands import read_rows, read_rows_by_source, run_in_process, write_manifest, write_video

NO_CROP_OPTIONS = ["--crop", "none", "--size", "8x8"]


def capture_output(*arguments):
    """Run a command in this process, and so on the test's Spark session. Return its stdout and stderr."""
    result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def list_clips(dataset):
    return list(csv.DictReader(io.StringIO(capture_output("status", dataset, "--clips"))))


def write_image_sequence(directory, gray_levels=range(0, 240, 10), side=16):
    directory.mkdir(parents=True)
    for number, gray_level in enumerate(gray_levels, start=1):
        Image.new("L", (side, side), gray_level).save(directory / f"{number}.png")


def test_status_clips_escapes_formulas_in_csv_but_not_in_json(tmp_path):
    write_video(tmp_path / "corpus" / "=1+1" / "a.mp4")
    capture_output("extract", tmp_path / "corpus", tmp_path / "dataset", *NO_CROP_OPTIONS)
    [row] = list_clips(tmp_path / "dataset")
    assert (row["label"], row["source"]) == ("'=1+1", "'=1+1/a.mp4")
    assert '"label": "=1+1"' in capture_output("status", tmp_path / "dataset", "--clips", "--json")


def test_extract_reports_rare_words_empty_directories_and_exclusions(spark, tmp_path):
    corpus = tmp_path / "corpus"
    dataset = tmp_path / "dataset"
    for name in ["rare/0", *(f"yes/{index}" for index in range(5))]:
        write_video(corpus / f"{name}.mp4")
    (corpus / "unpacked" / "later").mkdir(parents=True)
    output = capture_output("extract", corpus, dataset, *NO_CROP_OPTIONS, "--min-clips", 2)
    assert "--min-clips: rare (1)." in output
    assert "partially unpacked: unpacked." in output
    clips = list_clips(dataset)
    assert sorted(row["split"] for row in clips) == ["test", "train", "train", "train", "val"]

    [val_clip] = [row for row in clips if row["split"] == "val"]
    (tmp_path / "bad.txt").write_text(f"\ufeff{val_clip['clip_id']}\r\n\r\nabc123\r\n")
    output = capture_output("extract", corpus, dataset, "--exclude", tmp_path / "bad.txt")
    assert "because they are excluded: 1" in output
    assert "match no clip: abc123." in output

    write_video(corpus / "yes" / "new.mp4")
    result = api.extract(corpus, dataset)
    assert (result.extracted, result.skipped, result.excluded, result.too_few) == (1, 4, 1, {"rare": 1})
    expected_splits = {row["source"]: row["split"] for row in clips if row is not val_clip} | {"yes/new.mp4": "val"}
    assert {source: row["split"] for source, row in read_rows_by_source(dataset).items()} == expected_splits
    assert f"{val_clip['clip_id']},excluded" in capture_output("status", dataset, "--clips")
    assert not read_rows(dataset, "rejects")


def test_extract_pairs_grid_videos_with_misnamed_alignment_directories(spark, tmp_path):
    corpus = tmp_path / "grid"
    for speaker, directory, name, word in [("s5", "s6", "bbaf2n", "bin"), ("s6", "s5", "lgbf8n", "lay")]:
        write_video(corpus / speaker / f"{name}.mp4")
        (corpus / "alignments" / directory).mkdir(parents=True)
        (corpus / "alignments" / directory / f"{name}.align").write_text(f"10000 15000 {word}\n")
    assert "s5 with s6, s6 with s5" in capture_output("extract", corpus, tmp_path / "dataset", *NO_CROP_OPTIONS)
    assert {row["speaker"]: row["label"] for row in read_rows(tmp_path / "dataset")} == {"s5": "bin", "s6": "lay"}


def test_extract_detects_changed_image_or_fps_on_s3(spark, store, tmp_path):
    for name in "ab":
        write_image_sequence(tmp_path / "corpus" / name)
    write_video(tmp_path / "corpus" / "c.mp4")
    write_manifest(tmp_path / "corpus" / "clips.csv", [(name, "w", "", 0.4, 0.4) for name in ("a", "b/", "c.mp4")])
    source = store.upload(tmp_path / "corpus", "images") + "/clips.csv"
    dataset = tmp_path / "dataset"

    def extract_center_indices(**options):
        """Return the extracted count, and the index of the image at the center of cubes a and b."""
        result = api.extract(source, dataset, crop="none", size="8x8", **options)
        indices = {row["source"]: row["cube"][5, 0, 0] // 10 for row in api.iter_dataset(dataset)}
        return result.extracted, indices["a"], indices["b"]

    assert extract_center_indices() == (3, 10, 10)
    assert extract_center_indices(fps=50) == (2, 20, 20)
    store.put("images/a/21.png", store.get("images/a/2.png"))
    assert extract_center_indices() == (1, 1, 20)
    store.put("images/b/0.png", store.get("images/b/1.png"))
    assert extract_center_indices() == (1, 1, 19)


def test_extract_persists_fps_per_corpus(spark, tmp_path):
    for name, fps in [("slow", 10), ("fast", 50)]:
        write_image_sequence(tmp_path / name / "yes" / name)
        api.extract(tmp_path / name, tmp_path / "dataset", crop="none", size="8x8", fps=fps)
    result = api.extract(tmp_path / "slow", tmp_path / "dataset")
    assert (result.extracted, result.skipped, result.fps) == (0, 1, 10)


def test_extract_suggests_crop_none_when_no_clip_has_face(spark, tmp_path):
    write_image_sequence(tmp_path / "corpus" / "yes" / "take", gray_levels=[0] * 5, side=64)
    process = run_in_process("extract", tmp_path / "corpus", tmp_path / "dataset")
    assert process.returncode == 1
    assert "--crop none" in process.stderr
    assert "--fps" in process.stderr
    assert "--crop none" in capture_output("status", tmp_path / "dataset")
    capture_output("preview", tmp_path / "dataset", "--out", tmp_path / "sheet.png")


def test_repetitions_option_replaces_single_clip_and_persists(spark, tmp_path):
    def write_repetitions(name, seed, repetition_count):
        frames = list(synthetic.render_word_frames("open", seed, center_seconds=1.0, frame_count=52))
        synthetic.write_video(corpus / "open" / name, frames * repetition_count)

    corpus = tmp_path / "corpus"
    dataset = tmp_path / "dataset"
    (corpus / "open").mkdir(parents=True)
    write_repetitions("a.mp4", seed=0, repetition_count=4)
    assert api.extract(corpus, dataset).extracted == 1
    output = capture_output("extract", corpus, dataset, "--repetitions")
    assert "Split by time within a recording, because there is no other recording for validation: open." in output
    rows = sorted(read_rows(dataset), key=lambda row: row["time"])
    assert [row["split"] for row in rows] == ["train", "train", "val", "test"]
    assert np.allclose([row["time"] for row in rows], 1 + 52 / 25 * np.arange(4), atol=0.2)
    result = api.extract(corpus, dataset)
    assert (result.extracted, result.skipped) == (0, 4)

    # If a word is below --min-clips once its repetitions are counted, only the new recording's rows are removed.
    write_repetitions("b.mp4", seed=1, repetition_count=1)
    assert api.extract(corpus, dataset, min_clips=9).too_few == {"open": 5}
    assert sorted(read_rows(dataset), key=lambda row: row["time"]) == rows
    with pytest.raises(api.LipreadingError, match="without --words"):
        api.extract(corpus, dataset, split_by="speaker", words="open")
