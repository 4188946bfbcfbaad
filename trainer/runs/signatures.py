"""Records the signatures of a run's lineage (signatures.parquet), by which re-encoded copies are recognized."""

import math
import shlex
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from lipreading.quality.leakage import find_copies
from lipreading.quality.signature_store import SignatureStore, compute_cube_keys, find_key_indices
from lipreading.storage.location import Location
from trainer.runs.lineage import TrainingLineage
from trainer.runs.parquet_files import read_optional_table
from trainer.runs.run import Run

SIGNATURES_FILENAME = "signatures.parquet"
SIGNATURES_SCHEMA = pa.schema([("cube_key", pa.uint64()), ("signature", pa.large_binary())])


def record_signatures(run: Run, lineage: TrainingLineage, dataset: Dataset, init_run: Run | None) -> None:
    """Add the signatures of `lineage` that `run` lacks to its file, from `init_run` and from `dataset`."""
    table = _load_table(run.directory)
    stored_count = len(table)
    if init_run:
        inherited = _load_table(init_run.directory)
        table = pa.concat_tables([table, inherited.filter(~pc.field("cube_key").isin(table["cube_key"]))])
    keys = np.unique(compute_cube_keys(lineage.table))
    keys = keys[find_key_indices(keys, table["cube_key"]) < 0]
    signatures = SignatureStore(dataset).read_signatures(keys)
    if init_run:
        _fill_from_training_dataset(signatures, keys, init_run)
    offsets = np.arange(len(keys) + 1) * math.prod(signatures.shape[1:])
    blobs = pa.Array.from_buffers(pa.large_binary(), len(keys), [None, pa.py_buffer(offsets), pa.py_buffer(signatures)])
    table = pa.concat_tables([table, pa.table([keys, blobs], SIGNATURES_SCHEMA).filter(signatures.any(axis=(1, 2)))])
    if len(table) > stored_count:
        with (run.directory / SIGNATURES_FILENAME).write_atomically() as temp_path:
            pq.write_table(table, temp_path, compression="zstd", use_dictionary=False)


def find_lineage_copies(run: Run, lineage_contents: pa.Table, contents: pa.Table, dataset: Dataset) -> np.ndarray:
    """Return the row of `lineage_contents` that each of `contents`, which are clips of `dataset`, copies, or -1."""
    store = SignatureStore(dataset)
    keys = compute_cube_keys(lineage_contents)
    signatures = _read_recorded_signatures(run, keys, store.signature_shape)
    store.fill_signatures(signatures, keys)
    _fill_from_training_dataset(signatures, keys, run)
    return find_copies(contents, store.read_signatures(compute_cube_keys(contents)), lineage_contents, signatures)


def _load_table(run_directory: Location) -> pa.Table:
    table = read_optional_table(run_directory / SIGNATURES_FILENAME)
    return SIGNATURES_SCHEMA.empty_table() if table is None else table.cast(SIGNATURES_SCHEMA)


def _read_recorded_signatures(run: Run, keys: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the signature of each of `keys` that `run` has recorded with `shape`, and zeros for the others."""
    signatures = np.zeros((len(keys), *shape), np.int8)
    table = _load_table(run.directory)
    is_comparable = pc.binary_length(table["signature"]).to_numpy() == math.prod(shape)
    row_indices = find_key_indices(keys, table["cube_key"])
    targets = np.flatnonzero(np.append(is_comparable, False)[row_indices])
    blobs = table["signature"].combine_chunks()
    for target in targets:
        signatures[target] = np.frombuffer(blobs[row_indices[target]].as_buffer(), np.int8).reshape(shape)
    return signatures


def _fill_from_training_dataset(signatures: np.ndarray, keys: np.ndarray, run: Run) -> None:
    """Fill the missing `signatures` from the dataset that `run` was last trained on, since 0.2.0 recorded none."""
    if signatures.any(axis=(1, 2)).all():
        return
    with suppress(LipreadingError, OSError, LookupError, ValueError):  # It may have been deleted or moved.
        dataset_path = shlex.split(run.result.provenance["commands"][-1]["command"])[2]
        if "://" not in dataset_path:  # A run is untrusted input, so a URL in it is never opened implicitly.
            store = SignatureStore(Dataset.open(dataset_path))
            if store.signature_shape == signatures.shape[1:]:
                store.fill_signatures(signatures, keys)
