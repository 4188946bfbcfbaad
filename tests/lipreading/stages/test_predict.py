"""Tests for batch inference, with an export that classifies flashing squares as the words a, b and c."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from lipreading import api
from lipreading.cli.main import program
from lipreading.corpus.clip import Clip
from lipreading.datasets.predictions import InferenceSettings
from lipreading.inference.artifact import create_model_artifact
from lipreading.inference.backends.registry import open_model
from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
from lipreading.media.open import open_frame_source
from lipreading.stages.predict import PredictStage
from lipreading.storage.location import Location
from lipreading.vision.landmarks.download import find_landmark_model
from tests.compatibility.archives import extract_archive, extract_format_archive
from tests.support.commands import read_rows, read_rows_by_source, write_manifest, write_video
from tests.support.videos import render_still_face, save_video
from tests.trainer.helpers import CUSTOM_MODELS_SOURCE
from trainer.api import train


@pytest.fixture
def export(tmp_path):
    extract_format_archive(4, tmp_path)
    return tmp_path / "export"


def get_video_counts(result):
    return result.done, result.rejected, result.skipped


def invoke_command(*arguments):
    return CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)


def get_status(table, *options):
    return json.loads(invoke_command("status", table, "--json", *options).stdout)


def run_predict_stage(model_path, video, clips, is_streaming=False):
    with create_model_artifact(model_path) as model, video.open("rb") as file:
        settings = InferenceSettings(is_streaming=is_streaming, threshold=0, words=model.metadata.words)
        stage = PredictStage.from_artifact(model, settings)
        return list(stage.process_video(file, Location.parse(video), clips, None))


def test_predict_table_matches_lip_reader_and_reruns_incrementally(export, spark, tmp_path):
    first_video = write_video(tmp_path / "first.mp4")
    table = tmp_path / "table"
    write_video(tmp_path / "second.mp4", "down")
    (tmp_path / "broken.mp4").write_text("no video")
    rows = [("first.mp4", "a", "test", 0.4, 0.8), ("first.mp4", "", "", 9, 10), ("broken.mp4", "b", "", "", "")]
    manifest = write_manifest(tmp_path / "clips.csv", [*rows, ("second.mp4", "", "", "", "")])
    result = api.predict_table(export, manifest, table, spark, threshold=1)
    assert (get_video_counts(result), result.new_rows, result.new_rejects) == ((2, 1, 0), 2, 2)
    predictions = read_rows_by_source(table, "predictions")
    row = predictions["first.mp4"]
    unlabeled_row = predictions["second.mp4"]
    expected = api.LipReader(export, threshold=1).predict(first_video, at=row["time"] + 0.02)
    assert (row["word"], row["probability"], row["doubt"]) == (*expected.words[0], expected.doubt)
    assert expected.doubt
    assert (row["label"], row["split"]) == ("a", "test")
    assert (unlabeled_row["label"], unlabeled_row["split"]) == (None, None)
    summary = get_status(table, "--verify")
    assert summary["rejects"] == {"out_of_range": 1, "unreadable": 1}
    assert summary["doubts"] == {"low_probability": 2}
    assert summary["top1"] == (row["word"] == "a")
    assert "Top-1 is" in invoke_command("status", table).stdout
    assert len(get_status(table, "--clips")["clips"]) == 4

    # Add a label and a video, and move the model to a directory that also has an unrelated file.
    write_video(tmp_path / "third.mp4", "up")
    write_manifest(manifest, [*rows, ("second.mp4", "c", "", "", ""), ("third.mp4", "", "", "", "")])
    moved_export = shutil.move(export, tmp_path / "moved")
    (moved_export / "notes.txt").touch()
    result = api.predict_table(moved_export, manifest, table)
    assert (get_video_counts(result), result.new_rows, result.threshold) == ((2, 0, 2), 1, 1)
    assert read_rows_by_source(table, "predictions")["second.mp4"] == unlabeled_row | {"label": "c"}
    write_manifest(manifest, [*rows, ("absent.mp4", "", "", "", "")])
    assert get_video_counts(api.predict_table(moved_export, manifest, table, dry_run=True)) == (0, 1, 2)

    for options, message in [
        ({"threshold": 0.5}, "with --threshold 1.0, not 0.5"),
        ({"listen": 1}, "without --listen"),
    ]:
        with pytest.raises(api.LipreadingError, match=message):
            api.predict_table(moved_export, manifest, table, **options)
    with pytest.raises(api.LipreadingError, match="is a predictions table, and not a dataset"):
        api.extract(manifest, table)
    metadata_file = moved_export / "model.json"
    metadata_file.write_text(metadata_file.read_text().replace('"a"', '"z"'))
    with pytest.raises(api.LipreadingError, match="made with another model"):
        api.predict_table(moved_export, manifest, table)


def test_listen_on_s3_stores_each_event_once_and_records_video_without_events(export, spark, store, proxy, tmp_path):
    video = write_video(tmp_path / "archive" / "2024" / "05" / "talk.mp4")
    save_video(tmp_path / "archive" / "silent.mp4", lambda time: render_still_face(), seconds=0.6)
    model_url = store.upload(export, "table-export")
    corpus = store.upload(tmp_path / "archive", "archive")
    table = f"{corpus}-table"
    result = api.predict_table(model_url, corpus, table, listen=True, threshold=0, words=["b"])
    assert get_video_counts(result) == (2, 0, 0)
    model = open_model(export)
    recognizer = StreamingRecognizer(model, find_landmark_model(), resolve_streaming_options(model.metadata, "b", 0))
    with video.open("rb") as file, open_frame_source(file) as frame_source:
        events = list(recognizer.recognize(frame_source.iter_frames()))
    rows = read_rows(store.download("archive-table", tmp_path / "table"), "predictions")
    assert events
    assert [api.Event(row["time"], row["word"], row["probability"]) for row in rows] == events
    assert {(row["source"], row["label"], row["doubt"]) for row in rows} == {("2024/05/talk.mp4", None, None)}

    clips = [("2024/05/talk.mp4", "a", "", 0.1, 0.2), ("2024/05/talk.mp4", "b", "", 0.5, 0.6), ("silent.mp4",)]
    store.put("archive/list.csv", write_manifest(tmp_path / "list.csv", clips).read_bytes())
    assert get_video_counts(api.predict_table(model_url, f"{corpus}/list.csv", table, listen=True)) == (0, 0, 2)
    assert get_status(table).items() >= {"videos": 2, "words": {"b": len(events)}, "top1": None}.items()
    for options, message in [({}, "made with --listen"), ({"listen": True, "words": "a,b"}, "with --words b")]:
        with pytest.raises(api.LipreadingError, match=message):
            api.predict_table(model_url, corpus, table, **options)


def test_listen_keeps_events_and_adds_reject_when_video_is_truncated(export, tmp_path):
    video = save_video(tmp_path / "cut.mp4", options={"g": "1"}, container_options={"movflags": "faststart"})
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 9 // 10])
    [result] = run_predict_stage(export, video, [Clip("", "", "")], is_streaming=True)
    *events, rejection = result.rows.values()
    assert events
    assert rejection.reason == "unreadable"
    assert "truncated" in rejection.detail


def test_listen_rejects_faceless_and_out_of_distribution_videos_but_not_silent_one(tmp_path):
    extract_archive("release-0.2.0", tmp_path)  # Its model was not trained on faces.
    corpus = write_video(tmp_path / "corpus" / "unseen.mp4").parent
    save_video(corpus / "blank.mp4", lambda time: np.zeros((64, 64, 3), np.uint8), seconds=0.6)
    save_video(corpus / "silent.mp4", lambda time: render_still_face(), seconds=0.6)
    for model_name in ("export", "sentence-export"):
        metadata_file = tmp_path / model_name / "model.json"
        metadata = json.loads(metadata_file.read_text())
        metadata["calibration"]["stranger_threshold"] = None  # No confidence then overrides the OOD detector.
        metadata_file.write_text(json.dumps(metadata))
        table = tmp_path / f"{model_name}-table"
        result = api.predict_table(tmp_path / model_name, corpus, table, listen=True)
        reasons = {row["source"]: row["reason"] for row in read_rows(table, "rejects")}
        assert reasons == {"blank.mp4": "no_face", "unseen.mp4": "unfamiliar"}
        assert get_video_counts(result) == (1, 2, 0)


def test_predict_table_fails_before_writing_when_arguments_are_invalid(export, tmp_path):
    video = write_video(tmp_path / "a.mp4")
    table = tmp_path / "table"
    for arguments, options, message in [
        ((export, video, tmp_path / "dataset"), {}, "is a dataset, and not a predictions table"),
        ((export, video, table), {"words": "a"}, "Add --listen"),
        ((export, video, table), {"words": "z", "listen": True}, "no word 'z'"),
        ((export, video, table), {"treshold": 1}, "Did you mean 'threshold'"),
        ((export, tmp_path / "absent", table), {}, "does not exist"),
        ((tmp_path, video, table), {}, "not a run or an export"),
    ]:
        with pytest.raises(api.LipreadingError, match=message):
            api.predict_table(*arguments, **options)
    for arguments, message in [
        (["--listen"], "--listen requires --table"),
        (["--table", table, "--top", 1], "--top cannot be combined with --table"),
        ([video, "--table", table], "takes one SOURCE"),
    ]:
        assert message in invoke_command("predict", export, video, *arguments).stderr
    assert not table.exists()


def test_model_id_of_run_ignores_conversion_but_not_weights(export, tmp_path):
    with create_model_artifact(tmp_path / "run") as from_run, create_model_artifact(export) as from_export:
        assert from_run.id.matches(replace(from_run.id, export_sha256="another converter's"))
        assert not from_run.id.matches(replace(from_run.id, export_sha256="changed", run_sha256="changed"))
        assert not from_export.id.matches(replace(from_export.id, export_sha256="changed"))
        assert from_run.metadata.words == from_export.metadata.words
        assert from_run.id.run_sha256
        assert str(tmp_path) in from_run.caveat


def test_predict_stage_passes_word_boundaries_and_rejects_clip_without_timestamps(export, tmp_path):
    (tmp_path / "models.py").write_text(CUSTOM_MODELS_SOURCE)
    run = tmp_path / "bounded"
    video = write_video(tmp_path / "a.mp4")
    train(tmp_path / "dataset", run, model=f"{tmp_path / 'models.py'}:linear", epochs=1, word_boundaries=True)
    clips = [Clip("", "", "", start=start, end=end) for start, end in [(0.61, 0.63), (0.57, 0.67), (None, None)]]
    short_row, long_row, rejection = run_predict_stage(run, video, clips)
    reader = api.LipReader(run)
    for row, duration in [(short_row, 0.02), (long_row, 0.1)]:
        assert row["probability"] == pytest.approx(reader.predict(video, 0.62, duration).words[0][1], abs=1e-5)
    assert abs(short_row["probability"] - long_row["probability"]) > 1e-4
    assert rejection.reason == "no_duration"
