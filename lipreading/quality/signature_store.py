"""Computes the signatures of a dataset's cubes, and caches them in the dataset with the leaks that they revealed.

Shards are immutable, so a cache file is named after its shard and is never stale. Any file may be absent or corrupt.
"""

import io
import json
import zipfile
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import CubeSettings
from lipreading.corpus.clip import SPLITS
from lipreading.datasets.cubes import Dataset
from lipreading.quality.loudness_signatures import fill_loudness
from lipreading.quality.signatures import COEFFICIENT_COUNT, compute_signatures
from lipreading.table.row_groups import RowGroupReader
from lipreading.table.shard import CorruptShardError, Shard
from lipreading.utils.concurrency import get_compute_thread_count, read_ahead

CACHE_DIRECTORY = "_signatures"
MIN_CACHED_BYTES = 2**25  # The signatures of a smaller dataset take a few hundredths of a second.
_WORD_FRAME_COUNT = 11
_SENTENCE_FRAME_COUNT = 25


def compute_cube_keys(rows: pa.Table) -> np.ndarray:
    """Return a 64-bit key for the cube of each of `rows`, which have `crc32` and `lip_movement` columns.

    CRC-32 alone would collide several times among 500,000 clips. The lip movement adds more than 20 bits.
    """
    lip_movement_bits = rows["lip_movement"].to_numpy().view(np.uint32)
    keys: np.ndarray = rows["crc32"].to_numpy().astype(np.uint64) << np.uint64(32) | lip_movement_bits
    return keys


def find_key_indices(keys: np.ndarray, stored_keys: np.ndarray | pa.ChunkedArray) -> np.ndarray:
    """Return the index of each of `keys` in `stored_keys`, or -1."""
    return np.asarray(pc.index_in(pa.array(keys), pa.array(np.asarray(stored_keys))).fill_null(-1).to_numpy())


class SignatureStore:
    """Reads the signatures of `dataset`. It writes cache files only if `is_writable`."""

    def __init__(self, dataset: Dataset, is_writable: bool = False) -> None:
        self._dataset = dataset
        self._settings = CubeSettings.from_json(dataset.metadata["cube"])  # A view's settings may have fewer frames.
        self._shards = dataset.list_shards("cubes")
        self._directory = dataset.location / CACHE_DIRECTORY
        self._is_cached = sum(shard.data.size for shard in self._shards) >= MIN_CACHED_BYTES
        self._is_writable = is_writable and self._is_cached
        is_sentence = self._settings.is_variable_length
        frame_count = _SENTENCE_FRAME_COUNT if is_sentence else min(self._settings.frames, _WORD_FRAME_COUNT)
        self.signature_shape = (frame_count, COEFFICIENT_COUNT)

    def read_signatures(self, keys: np.ndarray) -> np.ndarray:
        """Return the signature of the cube with each of `keys`. It is zero if the cube is absent or corrupt."""
        signatures = np.zeros((len(keys), *self.signature_shape), np.int8)
        self.fill_signatures(signatures, keys)
        return signatures

    def fill_signatures(self, signatures: np.ndarray, keys: np.ndarray) -> None:
        """Replace each of `signatures` that is zero, if the dataset has the cube with its key in `keys`."""
        is_missing = ~signatures.any(axis=(1, 2))
        if not is_missing.any():
            return
        row_indices = find_key_indices(keys, self._cube_keys)
        targets = np.flatnonzero(is_missing & (row_indices >= 0))
        targets = targets[np.argsort(row_indices[targets])]
        offsets = np.cumsum([0, *(shard.row_count for shard in self._shards)])
        bounds = np.searchsorted(row_indices[targets], offsets)
        shard_indices = np.flatnonzero(np.diff(bounds))
        shards = [self._shards[index] for index in shard_indices]
        thread_count = get_compute_thread_count()
        with closing(read_ahead(self._read_shard, shards, thread_count=thread_count)) as results:
            for index, shard_signatures in zip(shard_indices, results, strict=True):
                shard_targets = targets[bounds[index] : bounds[index + 1]]
                signatures[shard_targets] = shard_signatures[row_indices[shard_targets] - offsets[index]]

    def read_leaks(self) -> list[dict[str, Any]] | None:
        """Return the leaks that `write_leaks` stored for exactly these shards, or None."""
        if self._is_cached:
            with suppress(FileNotFoundError, ValueError):
                return list(json.loads((self._directory / self._leaks_filename).read_bytes()))
        return None

    def write_leaks(self, leaks: list[dict[str, Any]]) -> None:
        """Cache `leaks`, and delete the files of replaced shards."""
        if not self._is_writable:
            return
        (self._directory / self._leaks_filename).write_bytes(json.dumps(leaks).encode())
        active_names = {self._leaks_filename, *map(_get_filename, self._shards)}
        self._directory.remove_files({entry.name for entry in self._directory.list_entries()} - active_names)

    @cached_property
    def _leaks_filename(self) -> str:
        return f"leaks-{self._dataset.compute_fingerprint(*SPLITS)}.json"

    @cached_property
    def _cube_keys(self) -> np.ndarray:
        return compute_cube_keys(self._dataset.read_index(["crc32", "lip_movement"]))

    def _read_shard(self, shard: Shard) -> np.ndarray:
        file = self._directory / _get_filename(shard)
        if self._is_cached:
            with suppress(FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
                return np.asarray(np.load(io.BytesIO(file.read_bytes()))["signatures"])
        try:
            signatures = self._compute_shard(shard)
        except CorruptShardError, pa.ArrowException, OSError, IndexError, UnicodeError:
            if not self._dataset.reader.find_corruption(shard):
                raise
            self._is_writable = False  # The leaks will be incomplete. Whatever needs the cubes reports the corruption.
            return np.zeros((shard.row_count, *self.signature_shape), np.int8)
        if self._is_writable:
            buffer = io.BytesIO()
            np.savez(buffer, signatures=signatures)
            file.write_bytes(buffer.getvalue())
        return signatures

    def _compute_shard(self, shard: Shard) -> np.ndarray:
        settings = self._settings
        index = self._dataset.reader.read_table(shard.index or shard.data)
        checksums = index["crc32"].to_pylist()
        frame_counts = index["frames"].to_pylist() if settings.is_variable_length else [settings.frames] * len(index)
        frame_offsets = np.arange(self.signature_shape[0]) - self.signature_shape[0] // 2
        groups = []
        with closing(RowGroupReader(self._dataset.reader)) as reader:
            for group_index in range(shard.group_count):
                rows = slice(group_index * shard.rows_per_group, (group_index + 1) * shard.rows_per_group)
                sizes = [frame_count * settings.height * settings.width for frame_count in frame_counts[rows]]
                blobs = reader.read_blobs(shard, group_index, "cube", checksums[rows], sizes)
                frames = np.frombuffer(blobs.buffers()[2], np.uint8, sum(sizes))
                counts = np.array(frame_counts[rows])[:, None]
                # A short sentence repeats its first and last frames.
                frame_indices = counts.cumsum(axis=0) - counts + np.clip(counts // 2 + frame_offsets, 0, counts - 1)
                groups.append(compute_signatures(frames.reshape(-1, settings.height, settings.width)[frame_indices]))
        signatures = np.concatenate(groups)
        fill_loudness(signatures, index["audio_weights"].to_pylist())
        return signatures


def _get_filename(shard: Shard) -> str:
    return f"{shard.name}.npz"
