"""The dataset: the table of cubes that `extract` writes and the trainer reads, partitioned by split."""

import hashlib
import itertools
import math
from collections.abc import Buffer, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from lipreading.config import SAMPLES_PER_FRAME, CubeSettings, TaskType
from lipreading.datasets.schema import CLIP_COLUMNS, ENGINE_SCHEMAS, FILE_COLUMNS, MANIFEST_COLUMNS
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location
from lipreading.table.row_groups import RowGroupReader
from lipreading.table.shard import BlobColumn, Row, Shard, ShardSchema
from lipreading.table.snapshot import Table
from lipreading.utils.tabular import iter_row_tuples

WORD_SCHEMA = pa.schema(
    [
        *CLIP_COLUMNS,
        ("cube", pa.binary()),
        ("crc32", pa.int64()),
        *MANIFEST_COLUMNS,
        ("time", pa.float64()),
        ("word_start", pa.float64()),
        ("word_end", pa.float64()),
        ("audio_weights", pa.list_(pa.float32())),
        ("face_size", pa.float32()),
        ("lip_movement", pa.float32()),
        ("filled_frames", pa.int32()),
        *FILE_COLUMNS,
    ]
)
SENTENCE_SCHEMA = pa.schema(
    [
        *WORD_SCHEMA,
        ("frames", pa.int32()),
        ("word_starts", pa.list_(pa.float64())),
        ("word_ends", pa.list_(pa.float64())),
        ("lip_movements", pa.list_(pa.float32())),
    ]
)


class _DatasetFormat(NamedTuple):
    version: int  # The oldest format version that supports the task, so that older releases can read it.
    arrow_schema: pa.Schema
    rows_per_group: int | None


_FORMATS = {
    TaskType.CLASSIFICATION: _DatasetFormat(version=2, arrow_schema=WORD_SCHEMA, rows_per_group=None),
    TaskType.TRANSCRIPTION: _DatasetFormat(version=3, arrow_schema=SENTENCE_SCHEMA, rows_per_group=6),
}


@dataclass(frozen=True)
class FeatureSpec:
    """A stored modality: a blob column with one array of `frame_shape` for each video frame."""

    name: str
    checksum_column: str
    dtype: np.dtype
    frame_shape: tuple[int, ...]

    @property
    def bytes_per_frame(self) -> int:
        return self.dtype.itemsize * math.prod(self.frame_shape)

    def decode(self, buffer: Buffer) -> np.ndarray:
        """Return a view of `buffer` with shape (frame_count, *frame_shape)."""
        return np.frombuffer(buffer, self.dtype).reshape(-1, *self.frame_shape)


AUDIO_FEATURE = FeatureSpec("audio", "audio_crc32", np.dtype(np.int16), (SAMPLES_PER_FRAME,))
_AUDIO_COLUMNS = [(AUDIO_FEATURE.name, pa.binary()), (AUDIO_FEATURE.checksum_column, pa.int64())]
_AUDIO_FORMAT_VERSION = 4  # Older releases would drop the audio when they rewrite a shard.


class Dataset(Table):
    display_name = "dataset"
    metadata_filename = "_dataset.json"
    argument_name = "DATASET"
    command = "extract"
    job_name = "extraction"
    primary_kind = "cubes"
    format_version = _AUDIO_FORMAT_VERSION

    def __init__(self, location: Location, metadata: dict[str, Any]) -> None:
        self.settings = CubeSettings.from_json(metadata["cube"])
        self.has_audio: bool = metadata.get("audio", False)
        self.is_labeled: bool = metadata.get("labeled", True)
        self.features: tuple[FeatureSpec, ...] = (
            FeatureSpec("cube", "crc32", np.dtype(np.uint8), (self.settings.height, self.settings.width)),
        )
        dataset_format = _FORMATS[self.settings.task_type]
        if self.has_audio:
            self.features += (AUDIO_FEATURE,)
            arrow_schema = pa.schema([*dataset_format.arrow_schema, *_AUDIO_COLUMNS])
            dataset_format = dataset_format._replace(version=_AUDIO_FORMAT_VERSION, arrow_schema=arrow_schema)
        self.format_version = dataset_format.version
        cube_schema = ShardSchema(
            directory="cubes",
            arrow_schema=dataset_format.arrow_schema,
            is_partitioned=True,
            blob_columns=tuple(BlobColumn(feature.name, feature.checksum_column) for feature in self.features),
            rows_per_group=dataset_format.rows_per_group,
        )
        self.schemas = {"cubes": cube_schema, **ENGINE_SCHEMAS}
        super().__init__(location, metadata)

    @classmethod
    def create(
        cls, location: Location, settings: CubeSettings, *, has_audio: bool = False, is_labeled: bool = True
    ) -> Self:
        """Return an empty dataset, and write nothing. An unlabeled dataset always has audio."""
        metadata: dict[str, Any] = {"cube": settings.to_json()}
        if has_audio or not is_labeled:
            metadata |= {"audio": True, "labeled": is_labeled}
        return cls(location, metadata)

    def require_labels(self, purpose: str) -> None:
        """Raise `InvalidInputError` if the dataset has no labels. `purpose` is the command that needs them."""
        if not self.is_labeled:
            raise InvalidInputError(
                f"`{purpose}` needs labels, and {self.location} was extracted with --unlabeled.\n"
                "Run `lipreading pretrain` on it, and pass that run to `lipreading train --init` on a labeled dataset."
            )

    def require_audio(self, purpose: str) -> None:
        """Raise `InvalidInputError` if the dataset has no audio. `purpose` is the command or option that needs it."""
        if not self.has_audio:
            raise InvalidInputError(
                f"`{purpose}` needs audio, and {self.location} has none.\n"
                "Run `lipreading extract --audio` with a new output directory."
            )

    def compute_fingerprint(self, *splits: str) -> str:
        """Return a hash of the shard paths of `splits`. Shards are immutable, so it covers the rows and their order."""
        paths = [shard.path for split in splits for shard in self.list_shards("cubes", split)]
        return hashlib.sha256(" ".join(paths).encode()).hexdigest()[:32]

    def read_index(self, columns: list[str], split: str | None = None) -> pa.Table:
        """Return `columns` of every row of `split` in shard order, without reading pixels."""
        return self.read_columns("cubes", columns, split)

    def read_frame_counts(self, split: str | None = None) -> np.ndarray:
        """Return the frame count of each row of `read_index`."""
        if self.settings.is_variable_length:
            return np.asarray(self.read_index(["frames"], split)["frames"].to_numpy())
        return np.full(sum(shard.row_count for shard in self.list_shards("cubes", split)), self.settings.frames)

    def get_row_addresses(self, split: str | None = None) -> dict[str, pa.Array]:
        """Return the `split`, `shard` index and `position` within the shard of each row of `read_index`."""
        shards = self.list_shards("cubes", split)
        row_counts = np.array([shard.row_count for shard in shards], int)
        shard_indices = np.repeat(np.arange(len(shards)), row_counts)
        shard_offsets = row_counts.cumsum() - row_counts
        return {
            "split": pa.array([shard.split for shard in shards], pa.string()).take(shard_indices),
            "shard": pa.array(shard_indices),
            "position": pa.array(np.arange(len(shard_indices)) - shard_offsets[shard_indices]),
        }

    def iter_rows(self, shard: Shard, positions: list[int] | None = None) -> Iterator[Row]:
        """Yield the rows of `shard`, or those at `positions`, in stored order, with `split` and decoded features.

        Only the features are read from the data file. They are verified against the index file, which is verified too.
        """
        row_indices = list(range(shard.row_count)) if positions is None else sorted(set(positions))
        index = self.reader.read_table(shard.index or shard.data)
        column_names = index.column_names
        index_rows = iter_row_tuples(index.take(pa.array(row_indices, pa.int64())))
        groups = itertools.groupby(row_indices, lambda row_index: row_index // shard.rows_per_group)
        with closing(RowGroupReader(self.reader)) as reader:
            for group_index, group in groups:
                blobs = self._read_row_group(reader, shard, group_index, index)
                for row_index in group:
                    row = dict(zip(column_names, next(index_rows), strict=True), split=shard.split)
                    offset = row_index % shard.rows_per_group
                    for feature in self.features:
                        row[feature.name] = feature.decode(blobs[feature.name][offset].as_py())
                    yield row

    def _read_row_group(
        self, reader: RowGroupReader, shard: Shard, group_index: int, index: pa.Table
    ) -> dict[str, pa.BinaryArray]:
        """Return the verified blobs of one row group by feature name. `index` is the whole index of `shard`."""
        rows = index.slice(group_index * shard.rows_per_group, shard.rows_per_group)
        if self.settings.is_variable_length:
            frame_counts = rows["frames"].to_pylist()
        else:
            frame_counts = [self.settings.frames] * len(rows)
        blobs = {}
        try:
            for feature in self.features:
                checksums = rows[feature.checksum_column].to_numpy().tolist()
                sizes = [frame_count * feature.bytes_per_frame for frame_count in frame_counts]
                blobs[feature.name] = reader.read_blobs(shard, group_index, feature.name, checksums, sizes)
        except (pa.ArrowException, OSError, IndexError, UnicodeError) as error:
            corruption = self.reader.find_corruption(shard)  # Only the file's checksum rules out a storage failure.
            if corruption:
                raise corruption from error
            raise
        return blobs
