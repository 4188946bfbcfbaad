"""The words table: one row for each aligned word. `align` writes it, and `extract` reads it as a corpus."""

from typing import Any, Self

import pyarrow as pa

from lipreading.datasets.schema import ENGINE_SCHEMAS, FILE_COLUMNS
from lipreading.errors import RejectReason
from lipreading.storage.location import Location
from lipreading.table.shard import Shard, ShardSchema
from lipreading.table.snapshot import Table
from lipreading.utils.concurrency import map_in_threads

ALIGNMENT_SCHEMA = pa.schema(
    [
        ("clip_id", pa.string()),
        ("source", pa.string()),
        ("word", pa.string()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("confidence", pa.float64()),
        ("position", pa.int32()),
        ("model_labelled", pa.bool_()),
        ("split", pa.string()),
        ("speaker", pa.string()),
        *FILE_COLUMNS,
        ("av_offset", pa.float64()),
        ("face_box", pa.list_(pa.float64())),
        ("speech_before", pa.bool_()),
        ("speech_after", pa.bool_()),
    ]
)
OMISSION_REASONS = (
    RejectReason.UNKNOWN_WORD.value,
    RejectReason.TEXT_MISMATCH.value,
    RejectReason.NO_FACE.value,
    RejectReason.NOT_SPEAKING.value,
    RejectReason.OUT_OF_SYNC.value,
    RejectReason.SEVERAL_FACES.value,
)
# A recording's completion record adds its path, the origin of its text, and a count of omitted words by reason.
_COMPLETION_SCHEMA = pa.schema(
    [
        *ENGINE_SCHEMAS["receipts"].arrow_schema,
        ("path", pa.binary()),
        ("text_from", pa.string()),
        *((reason, pa.int32()) for reason in OMISSION_REASONS),
        ("av_offset", pa.float64()),
        ("audio_track", pa.int32()),
    ]
)
_SCHEMAS = {
    "words": ShardSchema("words", ALIGNMENT_SCHEMA),
    **ENGINE_SCHEMAS,
    "receipts": ShardSchema(ENGINE_SCHEMAS["receipts"].directory, _COMPLETION_SCHEMA),
}


class AlignmentTable(Table):
    display_name = "words table"
    metadata_filename = "_words_table.json"
    argument_name = "TABLE"
    command = "align"
    job_name = "alignment job"
    primary_kind = "words"
    is_job_source = True
    format_version = 2  # 0.2.0 would ignore `face_box`, and extract another face.
    schemas = _SCHEMAS

    def __init__(self, location: Location, metadata: dict[str, Any]) -> None:
        super().__init__(location, metadata)
        self.language = str(metadata["language"])

    @classmethod
    def create(cls, location: Location, language: str) -> Self:
        return cls(location, {"language": language})

    def read_columns(self, kind: str, names: list[str], split: str | None = None) -> pa.Table:
        shards = self.list_shards(kind, split)
        if not shards:
            return super().read_columns(kind, names, split)
        return pa.concat_tables(map_in_threads(lambda shard: self.read_shard_columns(shard, names), shards))

    def read_shard_columns(self, shard: Shard, names: list[str]) -> pa.Table:
        """Return the columns `names` of `shard`. Those that format 1 lacks are null."""
        schema = pa.schema([self.schemas[shard.kind].arrow_schema.field(name) for name in names])
        rows = self.reader.read_table(shard.data, names)
        return pa.concat_tables([schema.empty_table(), rows], promote_options="default")
