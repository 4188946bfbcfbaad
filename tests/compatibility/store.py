"""Archives one of each output of the current release, with its predictions, for the tests of later releases.

python -m tests.compatibility.store NEW_DIRECTORY
"""

import json
import os
import sys
import tarfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from lipreading import api
from lipreading.corpus.clip import compute_clip_id
from lipreading.inference.backends.registry import open_model
from tests.support.commands import run_json_in_process, write_video
from tests.support.datasets import SMALL_SETTINGS, generate_word_rows, write_dataset, write_sentence_dataset
from tests.support.talks import format_textgrid
from trainer import api as trainer_api

TABLES = ("words", "extracted", "predictions", "events", "transcripts", "dataset", "sentences")
DATASETS_BY_MODEL = {"run": "dataset", "export": "dataset", "sentence-run": "sentences", "sentence-export": "sentences"}


def run_jobs():
    """Run every job in the working directory, and return the number of clips or videos that each processed."""
    return [
        api.align("videos", "words", check_lips=False).done,
        api.extract("words", "extracted", frames=5, size="32x32", exclude="excluded.txt").extracted,
        api.predict_table("export", "videos", "predictions").done,
        api.predict_table("export", "videos", "events", listen=True, threshold=0.1).done,
        api.predict_table("sentence-export", "videos", "transcripts").done,
    ]


def compute_probabilities(model_name):
    """Return the flattened output of `model_name` for the mean of two test cubes."""
    model = open_model(model_name)
    frame_count = model.metadata.window_frame_count or model.metadata.cube.frames
    rows = list(api.iter_dataset(DATASETS_BY_MODEL[model_name], "test"))[:2]
    mean_cube = np.mean([np.resize(row["cube"], (frame_count, *SMALL_SETTINGS.shape[1:])) for row in rows], axis=0)
    return model.predict({"cube": mean_cube.round().astype(np.uint8)[None]})["probabilities"].ravel().tolist()


def write_annotated_video(name, seed):
    write_video(Path("videos", f"{name}.mp4"), seed=seed)
    Path("videos", f"{name}.TextGrid").write_text(format_textgrid({"words": [(0.3, 0.5, "a"), (0.5, 0.8, "b")]}))


def _write_outputs():
    rows = []
    for index, row in enumerate(generate_word_rows("ab", 40, "train")):
        padded_cube = np.pad(row["cube"], [(1, 1), (0, 0), (0, 0)], "edge")
        rows.append(row | {"speaker": f"s{index // 2 % 4}", "cube": padded_cube, "audio_weights": None})
    test_rows = [row | {"split": "test"} for row in rows[70:]]
    write_dataset("dataset", [rows[:70], test_rows], replace(SMALL_SETTINGS, frames=7))
    options = {"model_options": {"width": 8}, "batch_size": 8, "weight_decay": 0.1, "epochs": 12}
    trainer_api.train("dataset", "run", frames=5, test_speakers="s0", **options)
    trainer_api.train(write_sentence_dataset("sentences", count=24), "sentence-run", **options)
    for run_name, export_name in (("run", "export"), ("sentence-run", "sentence-export")):
        trainer_api.evaluate(run_name, DATASETS_BY_MODEL[run_name])
        trainer_api.export(run_name, export_name)
    write_annotated_video("first", seed=0)
    Path("videos", "empty.mp4").touch()
    Path("excluded.txt").write_text(compute_clip_id("first.mp4", 0.5, 0.8))
    run_jobs()
    outputs = {name: run_json_in_process("status", name, "--clips") for name in TABLES}
    outputs |= {name: compute_probabilities(name) for name in DATASETS_BY_MODEL}
    outputs["compare"] = run_json_in_process("compare", "run")
    Path("answers.json").write_text(json.dumps(outputs))


def _strip_owner(member):
    return member.replace(uname="", gname="")


if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    _write_outputs()
    with tarfile.open(Path(__file__).with_name(f"release-{version('lipreading')}.tar.xz"), "w:xz") as archive:
        archive.add(".", filter=_strip_owner)
