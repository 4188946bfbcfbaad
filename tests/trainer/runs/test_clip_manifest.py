"""Tests that a run identifies its clips by content, independently of the shards."""

import signal
from pathlib import Path
from typing import NamedTuple

import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError
from tests.support.datasets import compact_dataset, generate_word_rows, write_dataset
from tests.trainer.helpers import read_checkpoint, read_epoch_clip_counts, record_batch_rows
from trainer import api

STEPS_PER_EPOCH = 9


class InterruptedRun(NamedTuple):
    dataset: Path
    directory: Path
    options: dict
    consumed_clip_ids: list[str]


def read_train_clip_ids(dataset):
    return Dataset.open(dataset).read_index(["clip_id"], "train")["clip_id"].to_numpy()


@pytest.fixture
def interrupted_run(linear_model, tmp_path, monkeypatch):
    """A run that was interrupted after the first step of its third epoch."""
    shard_specs = [("train", 5), ("train", 6), ("val", 7)]
    shards = [list(generate_word_rows("bcd", size, split, size)) for split, size in shard_specs]
    dataset = write_dataset(tmp_path / "dataset", shards)
    run_directory = tmp_path / "run"
    options = {"model": linear_model, "epochs": 5, "batch_size": 4, "words": "first:2", "background": "d"}
    batch_rows = record_batch_rows(monkeypatch)

    def interrupt_after_second_epoch(record):
        if record["epoch"] == 2:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(api.Stopped):
        api.train(dataset, run_directory, interrupt_after_second_epoch, **options)
    assert read_checkpoint(run_directory).train_state.step == 1
    consumed_clip_ids = read_train_clip_ids(dataset)[batch_rows[2 * STEPS_PER_EPOCH]].tolist()
    return InterruptedRun(dataset, run_directory, options, consumed_clip_ids)


def test_train_resumes_mid_epoch_after_compaction_and_unrelated_new_words(interrupted_run, monkeypatch):
    dataset, run_directory, options, consumed_clip_ids = interrupted_run
    expected_clip_ids = sorted(read_train_clip_ids(dataset))
    compact_dataset(write_dataset(dataset, [list(generate_word_rows("a", 3, split)) for split in ("train", "val")]))
    batch_rows = record_batch_rows(monkeypatch)
    assert api.train(dataset, run_directory, **options).val_top1 == 1
    clip_ids = read_train_clip_ids(dataset)
    remaining_clip_ids = [clip_id for rows in batch_rows[: STEPS_PER_EPOCH - 1] for clip_id in clip_ids[rows]]
    assert sorted(consumed_clip_ids + remaining_clip_ids) == expected_clip_ids
    assert api.train(compact_dataset(dataset), run_directory, **options).epochs == 5


def test_accept_changes_adds_no_epoch_when_run_is_shortened(interrupted_run):
    dataset, run_directory, options, _ = interrupted_run
    compact_dataset(dataset, {"0-2-0": None})
    assert api.train(dataset, run_directory, accept_changes=True, **options | {"epochs": 2}).epochs == 2
    assert api.train(dataset, run_directory, model=options["model"], epochs=3).best_epoch == 3
    assert read_epoch_clip_counts(run_directory) == [33] * 3


def test_train_lists_changed_clips_and_resumes_from_next_epoch_with_accept_changes(interrupted_run):
    dataset, run_directory, options, _ = interrupted_run
    edits = {"0-0-0": None, "0-0-1": None, "0-0-2": {"label": "b"}, "0-0-3": {"split": "val"}}
    write_dataset(compact_dataset(dataset, edits), [list(generate_word_rows("bc", 4, "train"))])
    checkpoint_bytes = (run_directory / "checkpoint.npz").read_bytes()
    with pytest.raises(IncompatibleError) as error_info:
        api.train(dataset, run_directory, **options)
    changes = ["8 added", "2 removed (such as '0-0-0')", "1 moved to another split", "1 relabeled"]
    for phrase in (*changes, "--accept-changes"):
        assert phrase in str(error_info.value)
    assert (run_directory / "checkpoint.npz").read_bytes() == checkpoint_bytes
    # The val split has changed, so the first two epochs cannot be selected.
    assert api.train(dataset, run_directory, accept_changes=True, **options).best_epoch > 2
    assert read_epoch_clip_counts(run_directory) == [33, 33, 4, 38, 38]
    assert api.train(dataset, run_directory, **options).epochs == 5
