"""A PyTorch `DataLoader` for a dataset, with the row order of `lipreading train`. It does not import TensorFlow."""

import ctypes
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from lipreading.inference.inputs import AUDIO, CUBE
from lipreading.storage.location import PathLike
from lipreading.storage.registry import reset_connections_after_fork

try:
    import torch
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.prefetch import load_petastorm
    from trainer.data.sampler import DistributedBatchSampler
    from trainer.data.sequence_labels import SequenceLabels
    from trainer.tasks.registry import get_task
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'trainer.pytorch requires {error.name}. Run `pip install ".[torch]"` in the checkout.', name=error.name
    ) from error

__all__ = ["UNKNOWN", "AudioSentenceBatch", "AudioWordBatch", "ClipLoader", "SentenceBatch", "WordBatch"]

UNKNOWN = -100  # The target of an out-of-vocabulary word. It is the default `ignore_index` of `cross_entropy`.

_UNSUPPORTED_OPTIONS = {"shuffle", "sampler", "batch_sampler", "drop_last"}


class WordBatch(NamedTuple):
    cubes: torch.Tensor  # uint8 (clips, 1, frames, height, width).
    targets: torch.Tensor  # int64 (clips,): indices into `ClipLoader.classes`.
    labels: list[str]
    clip_ids: list[str]


class SentenceBatch(NamedTuple):
    cubes: torch.Tensor  # uint8 (clips, 1, frames, height, width), padded with zeros.
    lengths: torch.Tensor  # int64 (clips,), in frames.
    targets: torch.Tensor  # int64 (clips, tokens): indices into `ClipLoader.classes`, padded with the blank.
    target_lengths: torch.Tensor  # int64 (clips,).
    labels: list[str]
    clip_ids: list[str]


class AudioWordBatch(NamedTuple):
    """A `WordBatch` with audio. It is a separate type, so that a `WordBatch` always unpacks to four values."""

    cubes: torch.Tensor
    targets: torch.Tensor
    labels: list[str]
    clip_ids: list[str]
    audio: torch.Tensor  # int16 (clips, frames, 640): the 16 kHz waveform of each frame.


class AudioSentenceBatch(NamedTuple):
    """A `SentenceBatch` with audio."""

    cubes: torch.Tensor
    lengths: torch.Tensor
    targets: torch.Tensor
    target_lengths: torch.Tensor
    labels: list[str]
    clip_ids: list[str]
    audio: torch.Tensor  # int16 (clips, frames, 640), padded with zeros.


type _Batch = WordBatch | SentenceBatch | AudioWordBatch | AudioSentenceBatch


class ClipLoader(DataLoader):
    """Yields every clip of `split` once per epoch across all ranks and workers, reshuffled each epoch from `seed`.

    `batch_size` is the maximum number of clips in one rank's batch. `seed=None` selects the stored order. `rank` and
    `world_size` default to those of `torch.distributed`. `options`, such as `num_workers`, are passed to `DataLoader`.
    With `audio`, each batch also has the stored waveforms.
    """

    def __init__(
        self,
        dataset: PathLike,
        split: str = "train",
        words: Sequence[str] | None = None,
        batch_size: int = 32,
        seed: int | None = 0,
        *,
        characters: bool = False,
        audio: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        unsupported_options = _UNSUPPORTED_OPTIONS & options.keys()
        if unsupported_options:
            raise InvalidArgumentError(
                f"ClipLoader does not accept `{min(unsupported_options)}`, because it shuffles and shards the clips "
                "itself. Use `seed`, `rank` and `world_size`."
            )
        table = Dataset.open(dataset)
        table.require_labels("ClipLoader")
        if audio:
            table.require_audio("audio=True")
        task_type = table.settings.task_type
        vocabulary = get_task(task_type).build_loader_vocabulary(table, words, characters)
        clips = ClipDataset(table, split, vocabulary, keep_unknown=words is None)
        self.classes = vocabulary.classes
        self._next_epoch = 0
        # A persistent worker keeps its first copy of the dataset, so it reads the epoch from shared memory.
        is_persistent = options.get("persistent_workers")
        self._epoch = multiprocessing.RawValue(ctypes.c_int64) if is_persistent else ctypes.c_int64()
        has_start_method = multiprocessing.get_start_method(allow_none=True) is not None
        if options.get("num_workers") and sys.platform == "linux" and not has_start_method:
            # The default start method would import PyTorch and copy the index in every worker of every epoch.
            options.setdefault("multiprocessing_context", "fork")
        rank, world_size = _resolve_rank_and_world_size(rank, world_size)
        builder = _BATCH_BUILDERS[task_type](clips)
        sampler = DistributedBatchSampler(clips, batch_size, seed, rank, world_size, builder.lengths)
        load_petastorm()  # Forked workers inherit the import, instead of repeating it in every epoch.
        super().__init__(_BatchDataset(sampler, builder, self._epoch, audio), batch_size=None, **options)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next iteration. By default, iterations are numbered from 0."""
        if epoch < 0:
            raise InvalidArgumentError(f"epoch must be non-negative, got {epoch}.")
        self._next_epoch = epoch

    def __iter__(self) -> Any:
        self._epoch.value = self._next_epoch
        self._next_epoch += 1
        return super().__iter__()


class _WordBatchBuilder:
    lengths = None  # Word clips have equal lengths, so they are not bucketed.

    def __init__(self, clips: ClipDataset) -> None:
        self._clips = clips

    def build_batch(
        self, rows: np.ndarray, blobs: list[pa.BinaryArray], labels: list[str], clip_ids: list[str]
    ) -> WordBatch:
        class_ids = torch.from_numpy(self._clips.class_ids[rows]).long()
        cubes = torch.from_numpy(self._clips.stack_blobs(blobs))
        return WordBatch(cubes[:, None], class_ids.masked_fill(class_ids < 0, UNKNOWN), labels, clip_ids)

    def add_audio(self, batch: Any, blobs: list[pa.BinaryArray]) -> AudioWordBatch:
        return AudioWordBatch(**batch._asdict(), audio=torch.from_numpy(self._clips.stack_blobs(blobs, AUDIO)))


class _SentenceBatchBuilder:
    def __init__(self, clips: ClipDataset) -> None:
        self._clips = clips
        self.lengths = SequenceLabels(clips).lengths

    def build_batch(
        self, rows: np.ndarray, blobs: list[pa.BinaryArray], labels: list[str], clip_ids: list[str]
    ) -> SentenceBatch:
        vocabulary = self._clips.vocabulary
        token_ids = [np.array(vocabulary.encode_sentence(label), np.int64) for label in labels]
        blank_id = len(vocabulary.classes) - 1
        targets, target_lengths = _pad_sequences([ids[ids >= 0] for ids in token_ids], blank_id)
        cubes, lengths = _pad_sequences([self._clips.decode_blob(blob) for blob in blobs], 0)
        return SentenceBatch(cubes[:, None], lengths, targets, target_lengths, labels, clip_ids)

    def add_audio(self, batch: Any, blobs: list[pa.BinaryArray]) -> AudioSentenceBatch:
        audio, _ = _pad_sequences([self._clips.decode_blob(blob, AUDIO) for blob in blobs], 0)
        return AudioSentenceBatch(**batch._asdict(), audio=audio)


type _BatchBuilder = _WordBatchBuilder | _SentenceBatchBuilder

_BATCH_BUILDERS: dict[TaskType, type[_BatchBuilder]] = {
    TaskType.CLASSIFICATION: _WordBatchBuilder,
    TaskType.TRANSCRIPTION: _SentenceBatchBuilder,
}


class _BatchDataset(IterableDataset):
    """Yields the batches that `sampler` plans for `epoch`, divided among the `DataLoader`'s workers."""

    def __init__(
        self, sampler: DistributedBatchSampler, builder: _BatchBuilder, epoch: ctypes.c_int64, with_audio: bool
    ) -> None:
        self._with_audio = with_audio
        self._sampler = sampler
        self._builder = builder
        self._epoch = epoch
        self._clips = sampler.clips
        # Forked workers share Arrow buffers. Reference counting would make them copy the pages of Python strings.
        self._index = self._clips.dataset.read_index(["label", "clip_id"], self._clips.split).combine_chunks()
        self._process_id = os.getpid()

    def __len__(self) -> int:
        return self._sampler.step_count

    def __iter__(self) -> Iterator[_Batch]:
        if self._process_id != os.getpid():
            self._process_id = os.getpid()
            reset_connections_after_fork()
        batches = self._sampler.plan_epoch(self._epoch.value)
        worker = get_worker_info()
        if worker:
            # Each worker takes a contiguous range. With round-robin assignment, all would read every row group.
            batches = [batches[step] for step in np.array_split(range(len(batches)), worker.num_workers)[worker.id]]
        return self._read_batches(batches)

    def _read_batches(self, batches: list[np.ndarray]) -> Iterator[_Batch]:
        with closing(self._clips.iter_feature_batches(batches, self._with_audio)) as feature_batches:
            for rows, blobs in zip(batches, feature_batches, strict=True):
                columns = self._index.take(rows).to_pydict()
                batch = self._builder.build_batch(rows, blobs[CUBE], columns["label"], columns["clip_id"])
                yield self._builder.add_audio(batch, blobs[AUDIO]) if self._with_audio else batch


def _resolve_rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is not None and world_size is not None:
        return rank, world_size
    if rank is not None or world_size is not None:
        raise InvalidArgumentError(
            f"Pass both `rank` and `world_size`, or neither, got rank={rank} and world_size={world_size}."
        )
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:  # torchrun sets these before the process group exists.
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def _pad_sequences(sequences: list[np.ndarray], padding_value: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the padded `sequences` and their lengths. `pad_sequence` would first need a writable copy of each."""
    lengths = [len(sequence) for sequence in sequences]
    padded = np.full((len(sequences), max(lengths), *sequences[0].shape[1:]), padding_value, sequences[0].dtype)
    for padded_sequence, sequence in zip(padded, sequences, strict=True):
        padded_sequence[: len(sequence)] = sequence
    return torch.from_numpy(padded), torch.tensor(lengths)
