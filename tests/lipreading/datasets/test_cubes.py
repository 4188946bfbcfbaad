"""Reading a dataset's rows."""

from contextlib import suppress

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.datasets.cubes import Dataset
from lipreading.table import shard_writer
from lipreading.table.shard import CorruptShardError
from tests.support.commands import read_rows
from tests.support.datasets import SMALL_SETTINGS, generate_word_rows, write_dataset


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shard_writer, "ROW_GROUP_BYTES", 4 * SMALL_SETTINGS.cube_bytes)
        return write_dataset(tmp_path_factory.mktemp("rows"), [list(generate_word_rows("ab", 5, "train"))])


def read_dataset_rows(directory, positions=None):
    dataset = Dataset.open(directory)
    return [row | {"cube": row["cube"].tobytes()} for row in dataset.iter_rows(*dataset.list_shards(), positions)]


@given(st.none() | st.lists(st.integers(0, 9)))
def test_iter_rows_matches_plain_parquet_reader(directory, positions):
    assert read_dataset_rows(directory, positions) == [
        row for index, row in enumerate(read_rows(directory)) if positions is None or index in positions
    ]


@given(st.data())
def test_iter_rows_raises_or_is_unchanged_when_file_is_corrupt(directory, data):
    file = data.draw(st.sampled_from(sorted(directory.rglob("*.parquet"))))
    content = file.read_bytes()
    rows = read_dataset_rows(directory)
    offset = data.draw(st.integers(0, len(content) - 1) | st.integers(len(content) - 3000, len(content) - 1))
    suffix = data.draw(st.sampled_from([content[offset + 1 :], content[offset + 1 :], b""]))
    file.write_bytes(content[:offset] + bytes([content[offset] ^ data.draw(st.integers(1, 255))]) + suffix)
    try:
        with suppress(CorruptShardError):
            assert read_dataset_rows(directory) == rows
    finally:
        file.write_bytes(content)


def test_iter_rows_closes_shard_files(directory):
    assert read_dataset_rows(directory)
    assert [file.path for file in psutil.Process().open_files() if file.path.startswith(str(directory))] == []
