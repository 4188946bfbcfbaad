"""Tests that `align` checks and corrects audio-video sync, on real speech."""

import csv
import json

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import talks as grid_talks
from lipreading import api
from lipreading.alignment.speech_segments import find_speech_segments
from lipreading.datasets.alignments import AlignmentTable
from lipreading.datasets.cubes import Dataset
from lipreading.media.open import open_audio_reader
from lipreading.stages import align as align_stage
from lipreading.table.shard import ShardSchema
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import load_landmarker
from tests.support.commands import read_rows, run_json

# The aligner alone is 0.14 s late on two words of av-offset, and the measured offset may add one frame.
OFFSET_CASE_TOLERANCE = 0.18


def assert_expected_words(table, directory, tolerance=0.15):
    rows = sorted(read_rows(table, "words"), key=lambda row: row["start"])
    with (directory / "expected.csv").open() as file:
        expected_rows = list(csv.DictReader(file))
    midpoints = [(row["word"], (float(row["start"]) + float(row["end"])) / 2) for row in expected_rows]
    assert len(rows) >= len(expected_rows) - 1
    for row in rows:
        assert (row["word"], pytest.approx((row["start"] + row["end"]) / 2, abs=tolerance)) in midpoints


def test_align_corrects_offset_and_extract_shifts_audio(real_data, tmp_path):
    directory = real_data / "field" / "av-offset"
    offset = api.align(directory, tmp_path / "table").to_json()["av_offsets"]["talk.mp4"]
    assert offset == pytest.approx(-0.3, abs=0.08)
    assert_expected_words(tmp_path / "table", directory, OFFSET_CASE_TOLERANCE)

    api.extract(tmp_path / "table", tmp_path / "dataset", audio=True, words=["five"])
    [row] = read_rows(tmp_path / "dataset")
    audio = np.frombuffer(row["audio"], np.int16)
    start_index = round(row["time"] * 25) - Dataset.open(tmp_path / "dataset").settings.frames // 2
    with (directory / "talk.mp4").open("rb") as file, open_audio_reader(file) as reader:
        assert np.array_equal(audio, reader.read_audio(start_index, len(audio) // 640, offset).ravel())


def test_align_follows_drifting_cues(real_data, tmp_path):
    directory = real_data / "field" / "subtitle-drift"
    assert not any(api.align(directory, tmp_path).av_offsets.values())
    assert_expected_words(tmp_path, directory)


@pytest.mark.parametrize("sentences", [False, True])
def test_extract_crops_face_that_is_in_sync(real_data, sentences, tmp_path):
    api.align(real_data / "field" / "inset-speaker", tmp_path / "table")
    api.extract(tmp_path / "table", tmp_path / "dataset", sentences=sentences)
    rows = read_rows(tmp_path / "dataset")
    # In the second sentence, the lip speed of the inset is below the threshold of speech.
    # Sentences skip "blue", which overlaps a vowel that the second decoding pass inserts.
    expected_labels = ["bin", "at f five again"] if sentences else ["bin", "blue", "at", "f", "five", "again"]
    assert [row["label"] for row in sorted(rows, key=lambda row: row["time"])] == expected_labels
    assert max(row["face_size"] for row in rows) < 80  # The muted face measures 108.


def test_align_rejects_dub_and_keeps_short_recording(real_data, tmp_path):
    sentences = grid_talks.read_grid_sentences(real_data / "grid" / "words.csv", "val")
    dub = [
        sentence._replace(shown_video=other.video)
        for sentence, other in zip(sentences[:10], sentences[10:20], strict=True)
    ]
    (tmp_path / "talks").mkdir()
    for name, talk in {"dub": dub, "short": dub[:1]}.items():
        grid_talks.write_talk(tmp_path / "talks" / f"{name}.mp4", talk)
        grid_talks.write_subtitles(tmp_path / "talks" / f"{name}.srt", talk)
    result = api.align(tmp_path / "talks", tmp_path / "table")
    assert (result.reasons, result.av_offsets, result.av_unmeasured) == ({"out_of_sync": 1}, {}, ["short.mp4"])
    assert {row["av_offset"] for row in read_rows(tmp_path / "table", "words")} == {0}


def test_align_redoes_table_of_format_1(real_data, monkeypatch, tmp_path):
    directory = real_data / "field" / "av-offset"
    new_names = {
        "av_offset",
        "face_box",
        "speech_before",
        "speech_after",
        "audio_track",
        "out_of_sync",
        "several_faces",
    }
    old_schemas = {
        kind: ShardSchema(
            schema.directory, pa.schema([field for field in schema.arrow_schema if field.name not in new_names])
        )
        for kind, schema in AlignmentTable.schemas.items()
    }
    table = tmp_path / "table"
    with monkeypatch.context() as patch:
        patch.setattr(AlignmentTable, "schemas", old_schemas)
        patch.setattr(AlignmentTable, "format_version", 1)
        patch.setattr(align_stage, "format_alignment_suffix", lambda *_: " from 0.5 seen by dlib")
        word_count = api.align(directory, table, check_lips=False).new_words
    assert run_json("status", table)["rows"] == word_count
    assert api.extract(table, tmp_path / "dataset", dry_run=True).extracted == word_count
    assert api.align(directory, table, check_lips=True).done == 1
    assert_expected_words(table, directory, OFFSET_CASE_TOLERANCE)
    assert json.loads((table / "_words_table.json").read_text())["format_version"] == 2


def test_find_speech_segments_returns_video_times(real_data):
    landmarker = load_landmarker("dlib", find_landmark_model("dlib", None))
    with (real_data / "field" / "av-offset" / "talk.mp4").open("rb") as file:
        segments = find_speech_segments(file, landmarker, max_seconds=10)
    sentence_midpoints = [1.5, 4.1, 7.2, 10.3]
    assert all(any(segment.start < time < segment.end for segment in segments) for time in sentence_midpoints)
    assert all(segment.av_offset == pytest.approx(-0.3, abs=0.08) for segment in segments)
