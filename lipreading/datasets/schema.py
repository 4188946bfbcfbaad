"""The columns and shard schemas that the engine maintains in every table."""

import pyarrow as pa

from lipreading.table.shard import ShardSchema

CLIP_COLUMNS = [("clip_id", pa.string()), ("source", pa.string()), ("label", pa.string())]
MANIFEST_COLUMNS = [("speaker", pa.string()), ("start", pa.float64()), ("end", pa.float64())]
FILE_COLUMNS = [("file_stamp", pa.string()), ("content_hash", pa.string())]
_REJECT_COLUMNS = [("split", pa.string()), ("reason", pa.string()), ("detail", pa.string())]
_COMPLETION_COLUMNS = [("split", pa.string()), ("row_ids", pa.list_(pa.string()))]

ENGINE_SCHEMAS = {
    "rejects": ShardSchema("rejects", pa.schema([*CLIP_COLUMNS, *_REJECT_COLUMNS, *MANIFEST_COLUMNS, *FILE_COLUMNS])),
    # New fingerprints of files whose content is unchanged, so that they are not hashed again.
    "stamps": ShardSchema("_stamps", pa.schema([("source", pa.string()), *FILE_COLUMNS])),
    # Completion records: the row ids of each input clip that produces any number of rows.
    "receipts": ShardSchema(
        "_receipts", pa.schema([*CLIP_COLUMNS, *_COMPLETION_COLUMNS, *MANIFEST_COLUMNS, *FILE_COLUMNS])
    ),
    # The ids passed to --exclude, which later jobs skip.
    "excluded": ShardSchema("_excluded", pa.schema([("clip_id", pa.string())])),
}
