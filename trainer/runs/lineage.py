"""Records every clip that a run's weights were trained or validated on (memory.parquet), for contamination checks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lipreading.datasets.cubes import Dataset
from lipreading.quality.leakage import CONTENT_SCHEMA, find_duplicates, read_contents
from lipreading.storage.location import Location
from trainer.runs.parquet_files import read_optional_table

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset

LINEAGE_FILENAME = "memory.parquet"
LINEAGE_SCHEMA = pa.schema([*(field for field in CONTENT_SCHEMA if field.name != "clip_id"), ("split", pa.string())])


@dataclass(frozen=True)
class TrainingLineage:
    """Holds the past and current clips of a run, and those of the runs that it was initialized from."""

    table: pa.Table  # A row with a null `lip_movement` comes from a clip manifest, and has only a checksum and a label.
    is_complete: bool = True  # False if any run that contributed to the weights did not record its lineage.

    @classmethod
    def create_empty(cls, is_complete: bool = True) -> Self:
        return cls(LINEAGE_SCHEMA.empty_table(), is_complete)

    @classmethod
    def from_clips(cls, *splits: ClipDataset) -> Self:
        """Return the lineage of weights that have used exactly the clips of `splits`."""
        tables = []
        for clips in splits:
            contents = read_contents(clips.dataset, clips.split).take(clips.rows).drop_columns("clip_id")
            tables.append(contents.append_column("split", pa.repeat(clips.split, len(contents))))
        return cls(pa.concat_tables(tables))

    @classmethod
    def load(cls, run_directory: Location) -> Self | None:
        """Return the lineage stored in `run_directory`, or None if there is none."""
        table = read_optional_table(run_directory / LINEAGE_FILENAME)
        if table is None:
            return None
        return cls(table.cast(LINEAGE_SCHEMA), is_complete=table.schema.metadata[b"complete"] == b"true")

    def save(self, run_directory: Location) -> None:
        table = self.table.replace_schema_metadata({"complete": "true" if self.is_complete else "false"})
        with (run_directory / LINEAGE_FILENAME).write_atomically() as temp_path:
            pq.write_table(table, temp_path, compression="zstd")

    def merge(self, other: TrainingLineage) -> TrainingLineage:
        """Return the distinct rows of this lineage and `other`. The result is complete only if both are."""
        columns = LINEAGE_SCHEMA.names
        all_rows = pa.concat_tables([self.table, other.table])
        distinct_rows = all_rows.group_by(columns, use_threads=False).aggregate([]).select(columns)
        return TrainingLineage(distinct_rows, self.is_complete and other.is_complete)

    def get_contents(self, split: str) -> pa.Table:
        """Return the rows that were used in `split` and that have all the columns for duplicate detection."""
        return self.table.filter((pc.field("split") == split) & pc.field("lip_movement").is_valid())

    def find_trained_speakers(self, speakers: set[str], dataset: Dataset) -> set[str]:
        """Return those of `speakers` that were trained on, matched by name or by a duplicate clip in `dataset`."""
        trained_clips = self.get_contents("train")
        matched_by_name = speakers & set(trained_clips["speaker"].unique().to_pylist())
        if matched_by_name == speakers:
            return matched_by_name
        candidates = read_contents(dataset, None).filter(pc.field("speaker").isin(speakers - matched_by_name))
        is_duplicate = find_duplicates(candidates, trained_clips) >= 0
        return matched_by_name | set(candidates["speaker"].filter(is_duplicate).unique().to_pylist())
