"""Tests of the fitted out-of-distribution detector, which causes the abstention reason `unfamiliar`."""

import csv
from pathlib import Path

import numpy as np
import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.inference.backends.registry import open_model
from lipreading.inference.classification import Classifier
from lipreading.inference.inputs import CUBE
from tests.support.commands import run_command, write_video
from tests.support.datasets import SMALL_SETTINGS, compact_dataset, generate_speaker_rows, write_dataset
from trainer import api
from trainer.data.clip_dataset import ClipDataset
from trainer.data.vocabulary import Vocabulary
from trainer.training.ood import fit_ood_detector


def fit_detector(dataset):
    splits = [ClipDataset(Dataset.open(dataset), split, Vocabulary(("a", "b"))) for split in ("train", "val")]
    return fit_ood_detector(*splits)


def create_test_cubes(speaker):
    return np.stack([row["cube"] for row in generate_speaker_rows(speaker, "ab", 10, "test")])


def compute_acceptance_rates(detector, speaker_count=6):
    """Return the fraction of each speaker's test clips that `detector` considers in distribution."""
    return [float(np.mean(detector.score_cubes(create_test_cubes(speaker)) <= 1)) for speaker in range(speaker_count)]


@pytest.mark.parametrize(
    ("clips_per_word_by_speaker", "expected"),
    [
        ({0: 3}, [1, 0, 0, 0, 0, 0]),  # Five recordings per word leave three in the train split.
        ({0: 150, 1: 5, 2: 5}, [1, 1, 1, 0, 0, 0]),  # A frequent speaker does not dominate the rare ones.
        ({0: 30, 3: 2}, [1, 0, 0, 1, 0, 0]),
    ],
)
def test_detector_accepts_every_train_speaker_without_val_split(clips_per_word_by_speaker, expected, tmp_path):
    shards = [
        list(generate_speaker_rows(speaker, "ab", clips_per_word, "train"))
        for speaker, clips_per_word in clips_per_word_by_speaker.items()
    ]
    assert compute_acceptance_rates(fit_detector(write_dataset(tmp_path / "dataset", shards))) == expected


def test_detector_rejects_val_only_speaker_and_is_independent_of_sharding(tmp_path):
    shard_specs = [(0, "a", 8, "train"), (0, "b", 8, "train"), (1, "ab", 15, "val")]
    dataset = write_dataset(tmp_path / "dataset", [list(generate_speaker_rows(*spec)) for spec in shard_specs])
    detector = fit_detector(dataset)
    assert compute_acceptance_rates(detector, 2) == [1, 0]
    assert fit_detector(compact_dataset(dataset)) == detector


def test_detector_accepts_all_unnamed_speakers_of_one_video(tmp_path):
    rows = [
        row | {"speaker": None, "source": "talk"}
        for speaker in (0, 1)
        for row in generate_speaker_rows(speaker, "ab", 20, "train")
    ]
    assert compute_acceptance_rates(fit_detector(write_dataset(tmp_path / "dataset", [rows]))) == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("clip_count", [1, 12])
def test_detector_fitted_on_black_clips_accepts_only_black_clips(clip_count, tmp_path):
    black_cube = np.zeros(SMALL_SETTINGS.shape, np.uint8)
    rows = [{"label": "a", "split": "train", "cube": black_cube}] * clip_count
    detector = fit_detector(write_dataset(tmp_path / "dataset", [rows]))
    assert detector.score_cubes(black_cube[None]) == 0
    assert compute_acceptance_rates(detector, 1) == [0]


def test_run_and_export_abstain_on_unseen_speaker_until_fine_tuned(linear_model, tmp_path):
    def write_speaker_dataset(speaker):
        shards = [list(generate_speaker_rows(speaker, "ab", 5, split)) for split in ("train", "test")]
        return write_dataset(tmp_path / f"speaker-{speaker}", shards)

    seen_dataset = write_speaker_dataset(0)
    unseen_dataset = write_speaker_dataset(1)
    options = {"model": linear_model, "epochs": 8, "batch_size": 5}
    api.train(seen_dataset, tmp_path / "run", **options)
    evaluation = api.evaluate(tmp_path / "run", unseen_dataset)
    assert (evaluation.sure, evaluation.top1_when_sure, evaluation.doubts["unfamiliar"]) == (0, None, 1)
    assert "fine-tune" in Path(evaluation.report).read_text()
    with open(evaluation.predictions, encoding="utf-8-sig") as file:
        assert {(row["sure"], row["doubt"]) for row in csv.DictReader(file)} == {("0", "unfamiliar")}

    api.export(tmp_path / "run", tmp_path / "export")
    inputs = {CUBE: np.concatenate([create_test_cubes(0), create_test_cubes(1)])}
    keras_batch = Classifier(open_model(tmp_path / "run")).classify(inputs, np.ones(40))
    litert_batch = Classifier(open_model(tmp_path / "export")).classify(inputs, np.ones(40))
    assert keras_batch.abstention_reasons == litert_batch.abstention_reasons == [None] * 20 + ["unfamiliar"] * 20
    assert keras_batch.probabilities == pytest.approx(litert_batch.probabilities, abs=1e-4)
    process = run_command("predict", tmp_path / "export", write_video(tmp_path / "word.mp4"))
    assert "the speaker is out of distribution" in process.stdout
    assert "a few of their sentences" in process.stderr
    assert "--init" in process.stderr

    api.train(unseen_dataset, tmp_path / "tuned", init=tmp_path / "run", **options)
    assert api.evaluate(tmp_path / "tuned", unseen_dataset).sure == 1
