"""Tests for `lipreading demo`."""

import json

import av
import numpy as np

from lipreading.config import FPS
from lipreading.synthetic.corpus import render_talk, render_word_frames, write_video
from tests.support.commands import run_command, write_manifest


def write_two_word_corpus(directory):
    """Write videos that contain "up" at 0.6 s and "move" at 1.8 s, and their manifest."""
    directory.mkdir()
    rows = []
    for seed, split in enumerate(["train"] * 4 + ["test"]):
        frames = [*render_word_frames("up", seed, 0.6), *render_word_frames("move", seed, 0.6)]
        write_video(directory / f"{seed}.mp4", frames)
        rows += [(f"{seed}.mp4", "up", split, 0.4, 0.8), (f"{seed}.mp4", "move", split, 1.6, 2.0)]
    write_manifest(directory / "clips.csv", rows)


def test_demo_runs_whole_pipeline_and_rerun_reuses_outputs(tmp_path):
    write_two_word_corpus(tmp_path / "my videos")
    arguments = ["demo", "my videos/clips.csv", "--epochs", 30]
    first_run = run_command(*arguments, cwd=tmp_path)
    assert first_run.returncode == 0, first_run.stderr
    assert "Extracted 10," in first_run.stdout
    assert "$ lipreading predict" in first_run.stderr
    [directory] = (tmp_path / "demo-output").iterdir()
    [model] = directory.glob("run-*/model.keras")
    [report] = directory.glob("run-*/evaluations/*/report.html")
    [export] = directory.glob("export-*/model.tflite")
    assert (directory / "sheet.png").stat().st_size
    assert report.stat().st_size
    assert "4.mp4" in first_run.stderr.partition("$ lipreading listen")[2]
    words = [json.loads(line)["word"] for line in (directory / "heard.jsonl").read_text().splitlines()]
    assert f"Recognized 2 of 2 words, and {len(words) - 2} others." in first_run.stdout
    table = [line.split() for line in first_run.stdout.splitlines()]
    assert ["0.60", "s", "up", "up"] in table
    assert ["1.80", "s", "move", "move"] in table

    modification_times = [path.stat().st_mtime_ns for path in (model, export)]
    second_run = run_command(*arguments, cwd=tmp_path)
    assert second_run.returncode == 0, second_run.stderr
    assert "Extracted 0," in second_run.stdout
    assert [path.stat().st_mtime_ns for path in (model, export)] == modification_times
    assert second_run.stdout.splitlines()[-1] == first_run.stdout.splitlines()[-1]


def test_render_talk_opens_mouth_only_at_returned_times(tmp_path):
    timed_words = render_talk(tmp_path / "talk.mp4")
    with av.open(tmp_path / "talk.mp4") as video:
        mouth_regions = [frame.to_ndarray(format="gray")[150:195, 100:156] for frame in video.decode()]
    dark_pixel_counts = np.array([(region < 50).sum() for region in mouth_regions])
    assert len(timed_words) > 4
    for time, _ in timed_words:
        index = round(time * FPS)
        assert dark_pixel_counts[index - 4 : index + 5].max() > 2 * dark_pixel_counts[index + 12 : index + 24].max()
