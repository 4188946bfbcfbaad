"""Tests of training while another job commits to the dataset."""

import pytest

from lipreading.errors import ConcurrentWriteError
from lipreading.table import pinning
from tests.support.commands import copy_directory
from tests.support.datasets import compact_dataset, generate_word_rows, write_dataset
from tests.trainer.helpers import assert_same_state, read_checkpoint, read_epoch_clip_counts, read_run_json
from trainer import api
from trainer.training import dataset_changes
from trainer.training.trainer import Trainer


def exclude_clip(dataset):
    compact_dataset(dataset, {"0-0-0": None})


def append_and_compact(dataset):
    compact_dataset(write_dataset(dataset, [list(generate_word_rows("ab", 1, "train"))]))


def train_with_change(dataset, run_directory, change_dataset, options):
    """Train, and call `change_dataset(dataset)` after the first epoch."""

    def change_after_first_epoch(record):
        if record["epoch"] == 1:
            change_dataset(dataset)

    return api.train(dataset, run_directory, change_after_first_epoch, **options)


@pytest.fixture
def dataset_copy(dataset, tmp_path):
    return copy_directory(dataset, tmp_path / "dataset")


@pytest.fixture
def options(linear_model):
    """The keyword form of `deterministic_options`."""
    return {"model": linear_model, "epochs": 6, "batch_size": 3, "precision": "float32", "mixup": 0.3}


@pytest.fixture
def unpinned_shards(monkeypatch):
    """Disable pinning, as for a dataset on an object store."""
    monkeypatch.setattr(pinning, "_reserve_descriptors", lambda descriptor_count: False)


@pytest.mark.parametrize("change_dataset", [exclude_clip, append_and_compact])
def test_train_finishes_on_initial_clips_of_local_dataset(
    change_dataset, dataset_copy, options, reference_run, tmp_path
):
    run_directory = tmp_path / "run"
    train_with_change(dataset_copy, run_directory, change_dataset, options)
    assert read_epoch_clip_counts(run_directory) == [48] * 6
    assert_same_state(run_directory, reference_run, 1e-6)
    assert read_run_json(run_directory)["known_faces"] == read_run_json(reference_run)["known_faces"]


def test_train_finishes_when_shards_are_replaced_before_first_read(dataset_copy, options, tmp_path, monkeypatch):
    restore = Trainer.restore

    def exclude_and_restore(trainer):
        exclude_clip(dataset_copy)
        restore(trainer)

    monkeypatch.setattr(Trainer, "restore", exclude_and_restore)
    api.train(dataset_copy, tmp_path / "run", **options | {"epochs": 1})
    assert read_epoch_clip_counts(tmp_path / "run") == [48]


@pytest.mark.usefixtures("unpinned_shards")
@pytest.mark.parametrize(
    ("change_dataset", "expected_message", "accept_changes"),
    [
        (exclude_clip, r"1 removed \(such as '0-0-0'\)\.\n.*--accept-changes", True),
        (append_and_compact, r"2 added .*\n.*--accept-changes", True),
        (compact_dataset, "Run the same command again", False),
    ],
)
def test_train_saves_and_reports_change_of_unpinned_shards_at_next_poll(
    change_dataset, expected_message, accept_changes, dataset_copy, options, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataset_changes, "_POLL_INTERVAL_SECONDS", 0)
    run_directory = tmp_path / "run"
    with pytest.raises(ConcurrentWriteError, match=expected_message):
        train_with_change(dataset_copy, run_directory, change_dataset, options)
    state = read_checkpoint(run_directory).train_state
    assert (state.completed_epoch_count, state.step) == (1, 1)
    assert api.train(dataset_copy, run_directory, accept_changes=accept_changes, **options).epochs == 6


def test_train_reports_removed_clip_when_read_from_s3_fails(dataset_copy, options, store, proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_changes, "_POLL_INTERVAL_SECONDS", float("inf"))
    dataset_url = store.upload(dataset_copy, "changed-during-training")
    with pytest.raises(ConcurrentWriteError, match=r"1 removed \(such as '0-0-0'\)"):
        train_with_change(dataset_url, tmp_path / "run", exclude_clip, options)
    assert len(read_run_json(tmp_path / "run")["history"]) <= 1
