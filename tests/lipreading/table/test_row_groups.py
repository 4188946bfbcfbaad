"""Tables with several blob columns."""

import zlib

import pyarrow as pa
import pytest

from lipreading.storage.location import Location
from lipreading.table.row_groups import RowGroupReader
from lipreading.table.shard import BlobColumn, CorruptShardError, ShardSchema
from lipreading.table.shard_reader import ShardReader
from lipreading.table.shard_writer import ShardWriter, StagingArea

COLUMNS = {
    "video": pa.binary(),
    "video_crc32": pa.int64(),
    "box": pa.struct([("x", pa.int32()), ("y", pa.int32())]),  # Its two leaf columns shift the index of `audio`.
    "audio": pa.binary(),
    "audio_crc32": pa.int64(),
}
BLOB_COLUMNS = (BlobColumn("video", "video_crc32"), BlobColumn("audio", "audio_crc32"))
ROWS = [{"video": bytes([index]) * (400_000 + 150_000 * index), "audio": b"a" * (index + 1)} for index in range(9)]


@pytest.fixture(scope="module")
def stored_shard(tmp_path_factory):
    location = Location.parse(tmp_path_factory.mktemp("blobs"))
    schema = ShardSchema("clips", pa.schema(COLUMNS), blob_columns=BLOB_COLUMNS)
    writer = ShardWriter(StagingArea(location, {"clips": schema}, job_id=0))
    for row in ROWS:
        writer.add_row("clips", row)
    [shard] = writer.finish()
    return shard, ShardReader(location, last_job_id=0)


def test_index_has_checksums_and_no_blobs(stored_shard):
    shard, shard_reader = stored_shard
    index = shard_reader.read_table(shard.index)
    assert index.column_names == ["video_crc32", "box", "audio_crc32"]
    for name, checksum_column in BLOB_COLUMNS:
        assert index[checksum_column].to_pylist() == [zlib.crc32(row[name]) for row in ROWS]


@pytest.mark.parametrize("name", ["video", "audio"])
def test_read_blobs_returns_each_group_when_blob_sizes_vary(stored_shard, name):
    shard, shard_reader = stored_shard
    assert shard.group_count == 2
    for group_index in range(shard.group_count):
        expected = [row[name] for row in ROWS[group_index * shard.rows_per_group :][: shard.rows_per_group]]
        checksums = [zlib.crc32(blob) for blob in expected]
        blobs = RowGroupReader(shard_reader).read_blobs(shard, group_index, name, checksums, list(map(len, expected)))
        assert blobs.to_pylist() == expected


def test_read_blobs_raises_when_checksum_differs(stored_shard):
    shard, shard_reader = stored_shard
    blobs = [row["audio"] for row in ROWS[: shard.rows_per_group]]
    checksums = [zlib.crc32(blob) for blob in blobs]
    checksums[1] ^= 1
    with pytest.raises(CorruptShardError, match="corrupt audio in row group 0"):
        RowGroupReader(shard_reader).read_blobs(shard, 0, "audio", checksums, list(map(len, blobs)))
