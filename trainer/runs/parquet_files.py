"""Reads the optional Parquet files of a run directory."""

import pyarrow as pa
import pyarrow.parquet as pq

from lipreading.errors import CorruptDataError
from lipreading.storage.location import Location


def read_optional_table(file: Location) -> pa.Table | None:
    """Return the table in `file`, or None if `file` does not exist."""
    try:
        return pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()
    except FileNotFoundError:
        return None
    except pa.ArrowException as error:
        raise CorruptDataError(f"{file} is corrupt. Restore it from a backup, or delete it.") from error
