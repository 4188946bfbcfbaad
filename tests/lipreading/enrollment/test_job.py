"""Tests of `enroll`, and of the commands that take its profile as their model."""

import json
import os
import shutil

import numpy as np
import pytest

from lipreading.api import InvalidInputError, enroll, predict_table
from lipreading.enrollment.profile import Profile
from tests.lipreading.enrollment.conftest import TEXTS
from tests.support.commands import read_rows_by_source, run_command, run_in_process, run_json
from tests.support.phrases import render_phrase, save_frames


def get_counts(result):
    return result.added, result.removed, result.unchanged, len(result.rejects)


def list_sources(profile):
    return {phrase.text: [example.source for example in phrase.examples] for phrase in profile.list_phrases()}


def test_enroll_changes_only_what_changed_in_its_source(profile, tmp_path):
    source = tmp_path / "videos"
    paths = ("Sì/a.mkv", "Sì/b.mkv", "test/a.mkv", "gone/a.mkv")
    for seed, path in enumerate(paths, 3):
        save_frames(source / path, render_phrase(seed, shape_count=4))
    assert get_counts(enroll(source, profile.path)) == (4, 0, 0, 0)
    assert get_counts(enroll(source, profile.path)) == (0, 0, 4, 0)

    [phrase] = [phrase for phrase in profile.list_phrases() if phrase.text == "Sì"]
    profile.rename_phrase(phrase.id, "Yes")
    profile.delete_example(phrase.examples[1].id)
    profile.purge_deleted()
    save_frames(source / "Sì/a.mkv", render_phrase(9, shape_count=4))
    (source / "test/a.mkv").write_bytes(b"not a video")
    shutil.rmtree(source / "gone")
    assert get_counts(enroll(source, profile.path)) == (1, 2, 1, 1)
    recorded = {text: [None] for text in TEXTS}
    assert list_sources(profile) == recorded | {"Yes": ["Sì/a.mkv"], "test": ["test/a.mkv"]}

    # Another source shares one clip, which therefore outlives its first source's listing.
    (tmp_path / "other.csv").write_text("path,label\nvideos/Sì/a.mkv,Yes\n")
    assert get_counts(enroll(tmp_path / "other.csv", profile.path)) == (0, 0, 1, 0)
    os.rename(source / "Sì", tmp_path / "moved")
    assert get_counts(enroll(source, profile.path)) == (0, 0, 0, 1)
    assert list(list_sources(profile)) == [*TEXTS, "Yes", "test"]

    shutil.rmtree(source / "test")
    with pytest.raises(InvalidInputError, match="has no videos"):
        enroll(source, profile.path)


def test_enroll_follows_a_source_that_was_moved(profile, tmp_path):
    for seed in (3, 4):
        save_frames(tmp_path / "old" / "yes" / f"{seed}.mkv", render_phrase(seed, shape_count=4))
    enroll(tmp_path / "old", profile.path)
    os.rename(tmp_path / "old", tmp_path / "new")
    assert get_counts(enroll(tmp_path / "new", profile.path)) == (0, 0, 2, 0)
    os.remove(tmp_path / "new" / "yes" / "3.mkv")
    assert get_counts(enroll(tmp_path / "new", profile.path)) == (0, 1, 1, 0)

    # Another recording at the same relative path is not a move.
    shutil.rmtree(tmp_path / "new")
    save_frames(tmp_path / "later" / "yes" / "4.mkv", render_phrase(5, shape_count=4))
    assert get_counts(enroll(tmp_path / "later", profile.path)) == (1, 0, 0, 0)


def test_enroll_command_reports_long_and_unlabeled_videos_and_keeps_the_others(tmp_path):
    source = tmp_path / "videos"
    save_frames(source / "ok/a.mkv", render_phrase(0))
    save_frames(source / "loose.mkv", render_phrase(0))
    for name, repeat_count in (("long", 8), ("longer", 22)):
        save_frames(source / name / "a.mkv", np.tile(render_phrase(0, rest=(0, 0)), (repeat_count, 1, 1)))
    process = run_in_process("enroll", source, tmp_path / "profile", "--crop", "none", "--json")
    result = json.loads(process.stdout)
    assert (process.returncode, result["added"], result["phrases"]) == (1, 1, 1)
    assert [reject["reason"] for reject in result["rejects"]] == ["no_text", "out_of_range", "out_of_range"]
    assert process.stderr.count("a phrase must not exceed 10 s") == 2


def test_enroll_rebuilds_a_profile_from_its_crops(profile, tmp_path):
    shutil.rmtree(profile.path / "encoders")
    assert enroll(profile.path, tmp_path / "new").added == len(TEXTS)
    assert Profile.open(tmp_path / "new").model.metadata.words == TEXTS


def test_profile_is_a_model_for_predict_listen_and_tables(shared_profile, tmp_path):
    source = tmp_path / "videos"
    video = save_frames(source / TEXTS[0] / "one.mkv", render_phrase(0, tempo=0.9))
    [entry] = run_json("predict", shared_profile.path, video, runner=run_in_process)["videos"]
    assert (entry["words"][0]["word"], entry["sure"]) == (TEXTS[0], True)
    predict_table(shared_profile.path, source, tmp_path / "table")
    [row] = read_rows_by_source(tmp_path / "table", "predictions").values()
    assert (row["label"], row["word"]) == (TEXTS[0], TEXTS[0])
    assert row["probability"] == pytest.approx(entry["words"][0]["probability"], abs=1e-4)

    frames = np.concatenate([render_phrase(seed, tempo=1.1, rest=(20, 20)) for seed in (2, 7, 1)])
    talk = save_frames(tmp_path / "talk.mkv", frames)
    process = run_command("listen", shared_profile.path, talk, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert [json.loads(line)["word"] for line in process.stdout.splitlines()] == [TEXTS[2], TEXTS[1]]
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"tensorflow", "pyspark", "dlib"}
