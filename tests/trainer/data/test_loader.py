"""Tests of the input pipeline from shards through Petastorm's workers to tf.data."""

import gc
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import ConcurrentWriteError, LipreadingError
from lipreading.table.row_groups import RowGroupReader
from lipreading.table.shard import CorruptShardError
from tests.support.commands import copy_directory, wait_until
from tests.support.datasets import compact_dataset, write_dataset
from tests.trainer.data.helpers import create_train_loader, read_epoch
from trainer.api import make_feed, training_words
from trainer.data.loader import DataShardSpec
from trainer.data.vocabulary import Vocabulary

SETTINGS = CubeSettings()
WORDS = ("a", "b", "c")
CLIP_COUNT = 150


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A dataset with seven row groups in three shards of different sizes. Every pixel equals its clip's index."""
    rows = [
        {"label": WORDS[index % 3], "split": "train", "cube": np.full(SETTINGS.shape, index)}
        for index in range(CLIP_COUNT)
    ]
    directory = write_dataset(tmp_path_factory.mktemp("loader #1?"), [rows[:100], rows[100:101], rows[101:]], SETTINGS)
    (directory / "cubes" / "split=train" / "notes.txt").write_text("not a shard")
    return directory


def create_loader(dataset, shard_spec=None, **recipe_fields):
    return create_train_loader(Dataset.open(dataset), Vocabulary(WORDS), 5, shard_spec, **recipe_fields)


def read_indices_and_class_ids(tf_dataset):
    batches = [(cubes[:, 0, 0, 0, 0].numpy(), class_ids.numpy()) for cubes, class_ids in tf_dataset]
    return tuple(np.concatenate(arrays).tolist() for arrays in zip(*batches, strict=True))


def get_primary_clip_indices(batch):
    has_weight = batch["sample_weight"] > 0
    return batch["cube"][: len(has_weight), 0, 0, 0][has_weight].tolist()


def test_make_feed_yields_every_clip_once_per_epoch_in_new_order(dataset):
    tf_dataset = make_feed(dataset, seed=0)
    orders = set()
    for _ in range(200):
        indices, class_ids = read_indices_and_class_ids(tf_dataset)
        assert sorted(indices) == list(range(CLIP_COUNT))
        assert class_ids == [index % 3 for index in indices]
        orders.add(tuple(indices))
    assert len(orders) == 200
    assert len(tf_dataset) == 5


def test_make_feed_order_is_determined_by_seed(dataset):
    first, repeated, other = (read_indices_and_class_ids(make_feed(dataset, seed=seed)) for seed in (0, 0, 1))
    assert first == repeated != other


def test_make_feed_selects_words_in_stored_order(dataset):
    indices, class_ids = read_indices_and_class_ids(make_feed(dataset, words=["c", "a"], seed=None))
    assert indices == [index for index in range(CLIP_COUNT) if index % 3 != 1]
    assert class_ids[:2] == [1, 0]
    assert training_words(dataset) == list(WORDS)
    with pytest.raises(LipreadingError, match="no word 'C'"):
        make_feed(dataset, words=["C", "a"])


def test_resumed_epoch_yields_remaining_batches(dataset):
    loader = create_loader(dataset, batch_size=16, mixup=0.4)
    steps = read_epoch(loader, 2)
    consumed_mask = np.zeros(CLIP_COUNT, bool)
    consumed_mask[[index for [batch] in steps[:7] for index in get_primary_clip_indices(batch)]] = True
    np.testing.assert_equal(read_epoch(loader, 2, 7, consumed_mask), steps[7:])


def test_unpack_batch_restores_named_tensors(dataset):
    loader = create_loader(dataset, DataShardSpec(device_count=2), batch_size=16, mixup=0.4)
    packed_steps = loader.iter_packed_batches(loader.plan_epoch(1))
    for packed_batches, expected in zip(packed_steps, read_epoch(loader, 1), strict=True):
        actual = [
            {name: tensor.numpy() for name, tensor in loader.unpack_batch(packed_batch).items()}
            for packed_batch in packed_batches
        ]
        np.testing.assert_equal(actual, list(expected))


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(1, 4), st.integers(4, 40), st.sampled_from([0, 0.5]))
def test_ranks_and_devices_partition_epoch_with_static_shapes(dataset, world_size, device_count, batch_size, mixup):
    loaders = [
        create_loader(dataset, DataShardSpec(rank, world_size, device_count), batch_size=batch_size, mixup=mixup)
        for rank in range(world_size)
    ]
    epoch_indices = []
    shapes = set()
    for rank_batches in zip(*(read_epoch(loader, 0) for loader in loaders), strict=True):
        batches = [batch for device_batches in rank_batches for batch in device_batches]
        indices = [index for batch in batches for index in get_primary_clip_indices(batch)]
        assert {batch["global_batch_size"] for batch in batches} == {len(indices)}
        assert len(indices) <= batch_size
        assert all((batch["class_ids"] == batch["cube"][:, 0, 0, 0] % 3).all() for batch in batches)
        shapes |= {tuple(array.shape for array in batch.values()) for batch in batches}
        epoch_indices += indices
    assert sorted(epoch_indices) == list(range(CLIP_COUNT))
    assert len(shapes) == 1


def test_petastorm_workers_concurrently_read_only_row_groups_of_rank(dataset, monkeypatch):
    read_blobs = RowGroupReader.read_blobs
    calls = []
    barrier = threading.Barrier(2)

    def record_read(reader, shard, group_index, *arguments):
        calls.append((threading.current_thread(), shard, group_index))
        if len(calls) <= 2:
            barrier.wait(60)  # Times out unless two row groups are read concurrently.
        return read_blobs(reader, shard, group_index, *arguments)

    monkeypatch.setattr(RowGroupReader, "read_blobs", record_read)
    for rank in range(2):
        read_epoch(create_loader(dataset, DataShardSpec(rank, 2)), 0)
    assert {type(thread).__module__ for thread, _, _ in calls} == {"petastorm.workers_pool.thread_pool"}
    assert len({call[1:] for call in calls}) == 7
    assert len(calls) <= 8  # Both ranks read the row group at their boundary.


def test_workers_stop_when_epoch_is_abandoned(dataset):
    for _ in range(5):
        next(iter(make_feed(dataset, batch_size=2)))
    gc.collect()
    wait_until(lambda: not any("petastorm" in type(thread).__module__ for thread in threading.enumerate()), timeout=30)


@pytest.mark.parametrize("relative_offset", [0.5, 0.99999, None])  # None truncates the file.
def test_loader_raises_when_shard_is_corrupted_during_training(relative_offset, tmp_path):
    rows = [{"label": "a", "split": "train", "cube": np.zeros(SETTINGS.shape)}] * 8
    loader = create_loader(write_dataset(tmp_path, [rows], SETTINGS))
    [shard_path] = (tmp_path / "cubes").rglob("*.parquet")
    content = bytearray(shard_path.read_bytes())
    if relative_offset:
        content[int(len(content) * relative_offset)] ^= 0x55
    else:
        del content[len(content) // 2 :]
    shard_path.write_bytes(content)
    with pytest.raises(CorruptShardError):
        list(loader.iter_packed_batches(loader.plan_epoch(0)))


def test_loader_reports_concurrent_write_when_shards_are_compacted_during_training(dataset, tmp_path):
    loader = create_loader(copy_directory(dataset, tmp_path / "dataset"))
    compact_dataset(tmp_path / "dataset")
    with pytest.raises(ConcurrentWriteError, match="Run the same command again"):
        list(loader.iter_packed_batches(loader.plan_epoch(0)))
