"""The subset of PyArrow's removed `ParquetDataset` API that Petastorm's `make_batch_reader` calls.

Petastorm converts each column to a dense NumPy array, so `LegacyParquetPiece.read` also fills nulls and pads lists.
"""

import json
import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from fsspec import AbstractFileSystem

from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError, NotFoundError

type OpenFile = Callable[[str], IO[bytes]]


@dataclass
class PartitionSet:
    """The distinct values of one Hive partition key, such as `split`."""

    name: str
    keys: list[str] = field(default_factory=list)

    @property
    def dictionary(self) -> pa.StringArray:
        return pa.array(self.keys, pa.string())


class ParquetPartitions(list[PartitionSet]):
    @property
    def partition_names(self) -> set[str]:
        return {partition.name for partition in self}

    def register_value(self, name: str, value: str) -> tuple[str, int]:
        """Add `value` to the partition `name` if it is new, and return `name` and the index of `value`."""
        if name not in self.partition_names:
            self.append(PartitionSet(name))
        keys = self.get_keys(name)
        if value not in keys:
            keys.append(value)
        return name, keys.index(value)

    def get_keys(self, name: str) -> list[str]:
        return next(partition.keys for partition in self if partition.name == name)


@dataclass(frozen=True)
class LegacyParquetPiece:
    """A Parquet file, or one row group of it. The field names are those of PyArrow's `ParquetDatasetPiece`."""

    path: str
    open_file_func: OpenFile
    partition_keys: list[tuple[str, int]]
    row_group: int | None = None

    def get_metadata(self) -> pq.FileMetaData:
        with self.open_file_func(self.path) as file:
            return pq.read_metadata(file)

    def read(self, columns: Collection[str], partitions: ParquetPartitions) -> pa.Table:
        """Return `columns` of the row group without nulls, followed by its partition columns."""
        with self.open_file_func(self.path) as file:
            table = pq.ParquetFile(file).read_row_group(self.row_group, sorted(columns), use_threads=False)
        dense_columns = {}
        for name in table.column_names:
            column = table[name].combine_chunks()
            if name == "audio_weights" and column.null_count:
                column = column.fill_null([1.0] * self._read_frame_count())  # The loader uses the same neutral weights.
            dense_columns[name] = _densify_column(column)
        for name, key_index in self.partition_keys:
            dense_columns[name] = pa.repeat(partitions.get_keys(name)[key_index], len(table))
        return pa.table(dense_columns)

    def _read_frame_count(self) -> int:
        """Return the cube length of the dataset that contains this file, or 0 if it is variable or unknown."""
        dataset_directory = self.path.rsplit("/", 3)[0]  # The path is DATASET/cubes/split=NAME/FILE.
        try:
            with self.open_file_func(f"{dataset_directory}/{Dataset.metadata_filename}") as file:
                return CubeSettings.from_json(json.load(file)["cube"]).frames
        except FileNotFoundError:
            return 0


class LegacyParquetDataset:
    """Lists the Parquet files under `path_or_paths` whose partition values match `filters`."""

    # Petastorm infers the schema and row groups from the file footers if there are no summary files.
    metadata = None
    common_metadata = None

    def __init__(
        self, path_or_paths: str | list[str], filesystem: AbstractFileSystem, filters: Any = None, **_: object
    ) -> None:
        self.fs = filesystem
        self.partitions = ParquetPartitions()
        self.pieces: list[LegacyParquetPiece] = []
        roots = [path_or_paths] if isinstance(path_or_paths, str) else path_or_paths
        for root in roots:
            for path in sorted(filesystem.find(root)):
                components = posixpath.relpath(path, root).split("/") if path != root else [posixpath.basename(path)]
                if not path.endswith(".parquet") or any(name.startswith(("_", ".")) for name in components):
                    continue
                partition_values = dict(name.split("=", 1) for name in components[:-1] if "=" in name)
                if not filters or _matches_filters(partition_values, filters):
                    keys = [self.partitions.register_value(name, value) for name, value in partition_values.items()]
                    self.pieces.append(LegacyParquetPiece(path, filesystem.open, keys))
        if not self.pieces:
            raise NotFoundError(
                f"No Parquet file in {path_or_paths} matches filters={filters}. Pass the URL of DATASET/cubes."
            )


def _matches_filters(partition_values: dict[str, str], filters: Any) -> bool:
    try:
        return bool(len(pa.Table.from_pylist([partition_values]).filter(pq.filters_to_expression(filters))))
    except pa.ArrowInvalid as error:
        raise InvalidArgumentError(
            f"filters={filters} can only refer to the partition columns {sorted(partition_values)}. "
            "Pass a predicate to filter by other columns."
        ) from error


def _densify_column(column: pa.Array) -> pa.Array:
    """Replace null strings with "" and null integers with -1, and pad lists of floats to equal length with NaN."""
    if pa.types.is_string(column.type):
        return column.fill_null("")
    if pa.types.is_signed_integer(column.type):
        return column.fill_null(-1)
    if not (pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type)):
        return column
    lengths = pc.list_value_length(column).fill_null(0).to_numpy()
    values = column.flatten().to_numpy(zero_copy_only=False)
    padded = np.full((len(column), lengths.max(initial=0)), np.nan, values.dtype)
    padded[np.arange(padded.shape[1]) < lengths[:, None]] = values
    return pa.array(list(padded), column.type)
