"""Random access to the verified cubes and audio of one split. Only the small columns are kept in memory."""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from lipreading.datasets.cubes import Dataset
from lipreading.errors import ConcurrentWriteError
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.storage.location import Location
from lipreading.table.row_groups import RowGroupReader
from lipreading.table.shard import CorruptShardError
from trainer.data.dataset_view import DatasetView
from trainer.data.prefetch import prefetch_row_groups
from trainer.data.shuffle import MAX_INTERLEAVED_SHARDS, compute_batch_sizes, shuffle_into_batches, split_into_batches
from trainer.data.vocabulary import Vocabulary


class ShardsReplacedError(ConcurrentWriteError):
    """A commit has deleted shards of the snapshot that is being read."""

    @classmethod
    def from_location(cls, location: Location) -> Self:
        return cls(f"A concurrent extraction rewrote shards of {location}. Run the same command again.")


class ClipDataset:
    """Selects the clips of `split` whose label is in `vocabulary`, or all of them if `keep_unknown` is set.

    Row indices are those of `Dataset.read_index`. `rows` holds the indices of the selected clips, and `speaker_ids`
    has one entry for each of them. `class_ids` and `frame_counts` have one entry for every row of the index.
    """

    def __init__(self, dataset: Dataset, split: str, vocabulary: Vocabulary, keep_unknown: bool = False) -> None:
        self.dataset = dataset
        self.split = split
        self.vocabulary = vocabulary
        self.view = DatasetView.from_dataset(dataset)
        self.shards = dataset.list_shards("cubes", split)
        self._features = {feature.name: feature for feature in dataset.features}

        columns = ["label", "speaker", *(feature.checksum_column for feature in dataset.features)]
        if dataset.settings.is_variable_length:
            index = dataset.read_index([*columns, "frames"], split)
            self.frame_counts = index["frames"].to_numpy()
            self._stored_frame_counts = self.frame_counts
            keep_unknown = True  # The label is a sentence, so it is not a class.
        else:
            index = dataset.read_index(columns, split)
            self.frame_counts = np.full(len(index), dataset.settings.frames)
            self._stored_frame_counts = np.full(len(index), self.view.stored.settings.frames)
        self._checksums = {feature.name: index[feature.checksum_column].to_numpy() for feature in dataset.features}

        labels = index["label"].fill_null("").combine_chunks().dictionary_encode()
        label_class_ids = [vocabulary.get_class_id(label) for label in labels.dictionary.to_pylist()]
        self.class_ids = np.array(label_class_ids, np.int32)[labels.indices.to_numpy()]  # -1 if out of vocabulary.
        self.rows = np.flatnonzero(((self.class_ids >= 0) | keep_unknown) & self.view.get_split_mask(split))
        speakers = index["speaker"].combine_chunks().dictionary_encode()
        self.speaker_ids = speakers.indices.fill_null(-1).to_numpy()[self.rows]  # -1 if the speaker is null.

        # A group ID numbers the row groups of all shards consecutively.
        self._groups = [(shard, group_index) for shard in self.shards for group_index in range(shard.group_count)]
        self._group_shard_indices = np.repeat(np.arange(len(self.shards)), [shard.group_count for shard in self.shards])
        self._group_sizes = np.array(
            [
                min(shard.rows_per_group, shard.row_count - group_index * shard.rows_per_group)
                for shard, group_index in self._groups
            ],
            int,
        )
        self._group_offsets = np.cumsum(self._group_sizes) - self._group_sizes
        self._row_group_reader = RowGroupReader(dataset.reader, max_open_shards=MAX_INTERLEAVED_SHARDS + 8)

    def __len__(self) -> int:
        return len(self.rows)

    def filter_rows(self, mask: np.ndarray) -> None:
        """Keep only the clips for which `mask`, with one entry for each of `rows`, is true."""
        self.rows = self.rows[mask]
        self.speaker_ids = self.speaker_ids[mask]

    def read_columns(self, names: list[str]) -> pa.Table:
        """Return the index columns `names`, with one entry for each of `rows`."""
        return self.dataset.read_index(names, self.split).take(self.rows)

    def verify_shards(self, rank: int = 0, world_size: int = 1) -> None:
        """Raise `CorruptShardError` if a shard that is assigned to `rank` fails its checksum."""
        errors = self.dataset.find_corrupt_shards(self.shards[rank::world_size])
        if errors:
            raise errors[0]

    def plan_shuffled_batches(
        self, rows: np.ndarray, step_count: int, world_size: int, seed: tuple[int, ...]
    ) -> list[list[np.ndarray]]:
        """Shuffle the ascending `rows`, and return `step_count` batches for each rank."""
        batch_sizes = compute_batch_sizes(len(rows), step_count, world_size)
        return shuffle_into_batches(self._group_sizes, self._group_shard_indices, rows, batch_sizes, seed)

    def plan_oversampled_batches(
        self, rows: np.ndarray, step_count: int, world_size: int, seed: tuple[int, ...]
    ) -> list[list[np.ndarray]]:
        """Return batches like `plan_shuffled_batches`, with the same read locality, for `rows` that have duplicates."""
        group_ids, group_sizes = np.unique(self._get_group_ids(rows), return_counts=True)
        batch_sizes = compute_batch_sizes(len(rows), step_count, world_size)
        positions_by_rank = shuffle_into_batches(
            group_sizes, self._group_shard_indices[group_ids], np.arange(len(rows)), batch_sizes, seed
        )
        return [[rows[positions] for positions in rank_positions] for rank_positions in positions_by_rank]

    def plan_sequential_batches(self, batch_size: int, rank: int = 0, world_size: int = 1) -> list[np.ndarray]:
        """Return the batches of `rank` in stored order. All ranks get equally many, so the last can be empty."""
        step_count = math.ceil(len(self) / (batch_size * world_size))
        if not step_count:
            return []
        return split_into_batches(self.rows, compute_batch_sizes(len(self), step_count, world_size))[rank]

    def iter_cube_batches(self, batches: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield a uint8 array of shape (clips, frames, height, width) for each array of row indices in `batches`."""
        return (self.stack_blobs(blobs) for blobs in self.iter_blob_batches(batches))

    def iter_input_batches(self, batches: list[np.ndarray], with_audio: bool) -> Iterator[dict[str, np.ndarray]]:
        """Yield the stacked cubes, and `with_audio` the stacked audio, of each of `batches`, by input name."""
        for features in self.iter_feature_batches(batches, with_audio):
            yield {name: self.stack_blobs(blobs, name) for name, blobs in features.items()}

    def iter_cubes(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the cube of each of `rows`. The cubes can differ in length."""
        return self.iter_arrays(rows, CUBE)

    def iter_arrays(self, rows: np.ndarray, column: str) -> Iterator[np.ndarray]:
        """Yield `column` of each of `rows`, with the frames as its first axis."""
        return (self.decode_blob(blob, column) for [blob] in self.iter_blob_batches(list(rows[:, None]), column))

    def iter_clip_inputs(self, rows: np.ndarray, with_audio: bool) -> Iterator[dict[str, np.ndarray]]:
        """Yield the cube, and `with_audio` the audio, of each of `rows`, by input name."""
        for features in self.iter_feature_batches(list(rows[:, None]), with_audio):
            yield {name: self.decode_blob(blob, name) for name, [blob] in features.items()}

    def iter_feature_batches(
        self, batches: list[np.ndarray], with_audio: bool
    ) -> Generator[dict[str, list[pa.BinaryArray]]]:
        """Yield the blobs of each of `batches` by column. The audio column is read only `with_audio`."""
        columns = (CUBE, AUDIO) if with_audio else (CUBE,)
        with ExitStack() as stack:
            readers = [stack.enter_context(closing(self.iter_blob_batches(batches, column))) for column in columns]
            for blobs in zip(*readers, strict=True):
                yield dict(zip(columns, blobs, strict=True))

    def iter_blob_batches(self, batches: list[np.ndarray], column: str = CUBE) -> Generator[list[pa.BinaryArray]]:
        """Yield the blobs of `column` for each of `batches`, each as a zero-copy array of length 1.

        Each row group is read once, when it is first needed, and released after its last use.
        """
        all_rows = np.concatenate([np.empty(0, int), *batches])
        group_ids = self._get_group_ids(all_rows)
        unique_group_ids, first_uses = np.unique(group_ids, return_index=True)
        remaining_uses = np.bincount(group_ids).tolist()
        addresses = np.column_stack([group_ids, all_rows - self._group_offsets[group_ids]])
        loaded_groups: dict[int, pa.BinaryArray] = {}
        prefetched_groups = prefetch_row_groups(
            read_group=partial(self._read_row_group, column),
            group_ids=unique_group_ids[np.argsort(first_uses)].tolist(),
            estimate_size=self._estimate_group_bytes,
            is_local=self.dataset.location.is_local,
        )
        with self._diagnose_read_errors(), closing(prefetched_groups):
            for rows in batches:
                blobs = []
                for group_id, offset in addresses[: len(rows)].tolist():
                    if group_id not in loaded_groups:
                        loaded_groups[group_id] = next(prefetched_groups)
                    blobs.append(loaded_groups[group_id].slice(offset, 1))
                    remaining_uses[group_id] -= 1
                    if not remaining_uses[group_id]:
                        del loaded_groups[group_id]
                addresses = addresses[len(rows) :]
                yield blobs

    def stack_blobs(self, blobs: list[pa.BinaryArray], column: str = CUBE) -> np.ndarray:
        """Decode the fixed-length `blobs` of `column` into one array of shape (clips, frames, ...)."""
        feature = self._features[column]
        # Arrow copies without the GIL, into 64-byte aligned memory that TensorFlow uses without another copy.
        frames = feature.decode(pa.concat_arrays(blobs).buffers()[2])
        clips = frames.reshape(len(blobs), self.view.stored.settings.frames, *feature.frame_shape)
        return np.ascontiguousarray(clips[:, self.view.frame_slice])  # Copies only if the view crops frames.

    def crop_blobs(
        self, blobs: list[pa.BinaryArray], column: str, start_frames: np.ndarray, frame_count: int
    ) -> np.ndarray:
        """Return `frame_count` frames of each of `blobs` from `start_frames`. Beyond a clip, its edge frame repeats."""
        feature = self._features[column]
        frame_indices = np.arange(frame_count)
        clips = np.empty((len(blobs), frame_count, *feature.frame_shape), feature.dtype)
        for blob, start_frame, clip in zip(blobs, start_frames, clips, strict=True):
            self.decode_blob(blob, column).take(start_frame + frame_indices, axis=0, mode="clip", out=clip)
        return clips

    def decode_blob(self, blob: pa.BinaryArray, column: str = CUBE) -> np.ndarray:
        """Return a view of `blob`, a value of `column`, with the frames as its first axis."""
        return self._features[column].decode(blob[0].as_buffer())[self.view.frame_slice]

    def _get_group_ids(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._group_offsets, rows, side="right") - 1

    def _estimate_group_bytes(self, group_id: int) -> int:
        shard, _ = self._groups[group_id]
        return shard.data.size * min(shard.rows_per_group, shard.row_count) // shard.row_count

    def _read_row_group(self, column: str, group_id: int) -> pa.BinaryArray:
        shard, group_index = self._groups[group_id]
        first_row = self._group_offsets[group_id]
        rows = slice(first_row, first_row + self._group_sizes[group_id])
        checksums = self._checksums[column][rows].tolist()
        sizes = (self._stored_frame_counts[rows] * self._features[column].bytes_per_frame).tolist()
        return self._row_group_reader.read_blobs(shard, group_index, column, checksums, sizes)

    @contextmanager
    def _diagnose_read_errors(self) -> Iterator[None]:
        """Replace a read error with a more specific one if a shard was rewritten or is corrupt."""
        try:
            yield
        except (CorruptShardError, pa.ArrowException, OSError) as error:
            if not set(self.shards) <= set(Dataset.open(self.dataset.location).list_shards("cubes")):
                raise ShardsReplacedError.from_location(self.dataset.location) from None
            if not isinstance(error, CorruptShardError):
                self.verify_shards()  # Only the checksums distinguish a corrupt file from a storage failure.
            raise
