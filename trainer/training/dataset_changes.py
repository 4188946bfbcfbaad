"""Detects that a concurrent job has deleted shards that a run still reads, and reports which clips changed."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from lipreading.datasets.cubes import Dataset
from lipreading.errors import ConcurrentWriteError
from lipreading.storage.errors import is_io_error
from lipreading.table.shard import CorruptShardError
from trainer.data.clip_dataset import ShardsReplacedError
from trainer.training.training_data import TrainingData

_POLL_INTERVAL_SECONDS = 5.0


class ShardMonitor:
    """Polls the transaction log for the removal of those shards of `data` that are not pinned."""

    def __init__(self, data: TrainingData) -> None:
        self._dataset = data.train_clips.dataset
        self._log = self._dataset.log
        reader = self._dataset.reader
        shards = [*data.train_clips.shards, *data.val_clips.shards]
        self._unpinned_shards = {shard for shard in shards if not all(map(reader.is_pinned, shard.files))}
        self._last_poll_time = time.monotonic()

    def poll_removed_shards(self) -> bool:
        """Return whether a commit has removed a monitored shard. Between two polls, return False without a request."""
        if not self._unpinned_shards or time.monotonic() - self._last_poll_time < _POLL_INTERVAL_SECONDS:
            return False
        self._last_poll_time = time.monotonic()
        try:
            if not self._log.has_newer_commits():
                return False
            latest = Dataset.open(self._dataset.location)
        except Exception as error:
            if is_io_error(error):  # A failed poll must not stop training.
                return False
            raise
        if not self._unpinned_shards <= set(latest.list_shards("cubes")):
            return True
        self._log = latest.log
        return False


@contextmanager
def translate_replaced_shards(dataset: Dataset) -> Iterator[None]:
    """Raise `ShardsReplacedError` instead of `CorruptShardError` for a file that a commit removed from `dataset`."""
    try:
        yield
    except CorruptShardError as error:
        if error.path in Dataset.open(dataset.location).get_active_paths():
            raise
        raise ShardsReplacedError.from_location(dataset.location) from None


@contextmanager
def report_changed_clips(data: TrainingData) -> Iterator[None]:
    """If the block fails because shards of `data` were replaced, raise an error that lists the changed clips."""
    dataset = data.train_clips.dataset
    try:
        with translate_replaced_shards(dataset):
            yield
    except ShardsReplacedError:
        changes = Dataset.open(dataset.location).read_with_retry(data.describe_changes)
        if not changes:
            raise
        raise ConcurrentWriteError(
            f"The train or val clips of {dataset.location} changed during training: {', '.join(changes)}.\n"
            "When the extraction has ended, add --accept-changes to resume from the last checkpoint with the current "
            "clips."
        ) from None
