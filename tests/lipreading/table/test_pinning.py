"""Tests that pinned shards stay readable after a commit deletes them."""

import resource

import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.table import pinning, shard_reader
from lipreading.table.pinning import pin_shards
from lipreading.table.shard import CorruptShardError
from tests.support.datasets import compact_dataset, write_word_dataset


def read_cubes(dataset):
    return [row["cube"].tobytes() for shard in dataset.list_shards("cubes") for row in dataset.iter_rows(shard)]


@pytest.mark.parametrize("max_buffered_bytes", [0, 2**24])
def test_pinned_shards_are_readable_until_block_ends(max_buffered_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(shard_reader, "_MAX_BUFFERED_BYTES", max_buffered_bytes)
    dataset = Dataset.open(write_word_dataset(tmp_path))
    expected_cubes = read_cubes(dataset)
    with pin_shards(dataset):
        compact_dataset(tmp_path, {"0-0-0": None})
        assert read_cubes(dataset) == expected_cubes
        assert not dataset.find_corrupt_shards(dataset.list_shards("cubes"))
    with pytest.raises(CorruptShardError, match="is missing"):
        read_cubes(dataset)


def test_pin_shards_increases_soft_limit_on_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(pinning, "_RESERVED_DESCRIPTOR_COUNT", resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
    dataset = Dataset.open(write_word_dataset(tmp_path))
    original_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1, original_limits[1]))
    try:
        with pin_shards(dataset):
            assert all(dataset.reader.is_pinned(shard.data) for shard in dataset.list_shards("cubes"))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
