"""Tests that re-encoded copies of a run's training clips are recognized in any dataset."""

import shutil

import pytest

from lipreading.datasets.cubes import Dataset
from tests.support.datasets import write_dataset
from tests.support.takes import TAKE_SETTINGS, create_take_row, crop_take, distort_take, generate_take
from trainer import api
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.contamination import exclude_training_clips
from trainer.runs.run import Run
from trainer.runs.signatures import SIGNATURES_FILENAME


def create_rows(split, seeds, convert=crop_take):
    return [
        create_take_row(f"{split}{seed}", split, convert(generate_take(seed)), label="ab"[seed % 2]) for seed in seeds
    ]


def list_excluded_clips(run_directory, dataset):
    run = Run.open(run_directory)
    exclusion = exclude_training_clips(run, ClipDataset(Dataset.open(dataset), "test", run.config.vocabulary))
    return exclusion.excluded_clips["trained_as"].to_pylist(), exclusion.contamination.seen_in_validation


@pytest.fixture(scope="module")
def options(linear_model):
    return {"model": linear_model, "epochs": 1, "batch_size": 4}


@pytest.fixture(scope="module")
def base_run(options, tmp_path_factory):
    directory = tmp_path_factory.mktemp("base")
    shards = [create_rows("train", range(8)), create_rows("val", [8, 9])]
    api.train(write_dataset(directory / "dataset", shards, TAKE_SETTINGS), directory / "run", **options)
    return directory / "run"


@pytest.fixture
def copies(tmp_path):
    return write_dataset(tmp_path / "copies", [create_rows("test", [1, 8, 12, 50], distort_take)], TAKE_SETTINGS)


def test_run_without_signatures_uses_its_training_dataset(base_run, copies, tmp_path):
    run_directory = shutil.copytree(base_run, tmp_path / "run")
    (run_directory / SIGNATURES_FILENAME).unlink()
    assert list_excluded_clips(run_directory, copies) == (["train1"], 1)


def test_signatures_outlive_dataset_and_init_run(base_run, copies, options, tmp_path, caplog):
    init_directory = shutil.copytree(base_run, tmp_path / "init")
    shards = [create_rows("train", range(10, 16)), create_rows("val", [2, 17], distort_take)]
    dataset = write_dataset(tmp_path / "dataset", shards, TAKE_SETTINGS)
    with caplog.at_level("INFO", "trainer"):
        api.train(dataset, tmp_path / "run", init=init_directory, **options)
    assert "1 of the 2 val clips are or were trained on" in caplog.text
    shutil.rmtree(dataset)
    shutil.rmtree(init_directory)
    assert list_excluded_clips(tmp_path / "run", copies) == (["train1", "train12"], 1)
