"""Compares `train --init` with training from scratch, on new words and on new speakers.

python -m benchmarks.fine_tuning GRID_DIRECTORY RUN_ON_ALL_WORDS RUN_ON_DIGITS
"""

import argparse
import csv
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import LIPREADING, measure_command
from lipreading.api import iter_dataset
from trainer.api import training_words
from trainer.inference import load_model
from trainer.runs.run import Run

type ManifestRow = dict[str, str]

_NEW_WORDS = ("again", "now", "please", "soon", "at", "by", "in", "with")
_TRAIN_CLIPS_PER_WORD = 5
_NEW_SPEAKERS = ("s3", "s4")
_TRAIN_SENTENCES_PER_SPEAKER = 10


class SplitRows(NamedTuple):
    train: list[ManifestRow]
    test: list[ManifestRow]


def select_new_word_rows(rows: list[ManifestRow]) -> SplitRows:
    selected = SplitRows(train=[], test=[])
    for word in _NEW_WORDS:
        word_rows = [row for row in rows if row["label"] == word]
        selected.train.extend([row for row in word_rows if row["split"] == "train"][:_TRAIN_CLIPS_PER_WORD])
        selected.test.extend(row for row in word_rows if row["split"] == "test")
    return selected


def select_new_speaker_rows(rows: list[ManifestRow], speaker: str) -> SplitRows:
    """Return alternate sentences of `speaker` for training, and the in-vocabulary clips of the others for testing."""
    speaker_rows = [row for row in rows if row["speaker"] == speaker]
    train_paths = sorted({row["path"] for row in speaker_rows})[::2][:_TRAIN_SENTENCES_PER_SPEAKER]
    train_rows = [row for row in speaker_rows if row["path"] in train_paths]
    words = {row["label"] for row in train_rows}
    test_rows = [row for row in speaker_rows if row["path"] not in train_paths and row["label"] in words]
    return SplitRows(train_rows, test_rows)


def compute_top1(run_directory: Path, dataset: Path) -> float:
    """Return the test accuracy among the words of `dataset` only, so that a larger vocabulary is not penalized."""
    run = Run.open(run_directory)
    words = training_words(dataset)
    rows = list(iter_dataset(dataset, "test"))
    cubes = np.stack([row["cube"] for row in rows])[..., None].astype(np.float32)
    probabilities = np.asarray(load_model(run)(cubes))
    word_indices = probabilities[:, [run.config.vocabulary.get_class_id(word) for word in words]].argmax(axis=1)
    return float(np.mean([words[index] == row["label"] for index, row in zip(word_indices, rows, strict=True)]))


def measure_fine_tuning(
    grid_directory: Path, rows: SplitRows, init_run: Path, evaluates_init_run: bool
) -> dict[str, float]:
    """Train on `rows` from scratch and from `init_run`, and return the clip counts and each run's accuracy."""
    with tempfile.TemporaryDirectory() as temp_directory:
        manifest = Path(temp_directory, "clips.csv")
        dataset = Path(temp_directory, "dataset")
        runs = {name: Path(temp_directory, name) for name in ("from_scratch", "fine_tuned")}
        with manifest.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows.train[0]))
            writer.writeheader()
            for split, split_rows in (("train", rows.train), ("test", rows.test)):
                writer.writerows(
                    row | {"path": str(grid_directory / row["path"]), "split": split} for row in split_rows
                )
        measure_command(*LIPREADING, "extract", manifest, dataset)
        measure_command(*LIPREADING, "train", dataset, runs["from_scratch"])
        measure_command(*LIPREADING, "train", dataset, runs["fine_tuned"], "--init", init_run)
        if evaluates_init_run:
            runs["unadapted"] = init_run
        accuracies = {name: compute_top1(run, dataset) for name, run in runs.items()}
    return {"train": len(rows.train), "test": len(rows.test), **accuracies}


def read_manifest(path: Path) -> list[ManifestRow]:
    return list(csv.DictReader(path.read_text().splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("grid", "all_words", "digits"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    rows = select_new_word_rows(read_manifest(arguments.grid / "words.csv"))
    metrics = measure_fine_tuning(arguments.grid, rows, arguments.digits, evaluates_init_run=False)
    print("new words", json.dumps(metrics), flush=True)
    for speaker in _NEW_SPEAKERS:
        rows = select_new_speaker_rows(read_manifest(arguments.grid / "speakers.csv"), speaker)
        metrics = measure_fine_tuning(arguments.grid, rows, arguments.all_words, evaluates_init_run=True)
        print(speaker, json.dumps(metrics), flush=True)


if __name__ == "__main__":
    main()
