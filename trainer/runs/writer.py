"""Writes a run directory in a background thread, and excludes concurrent writers."""

import errno
import os
import tempfile
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from lipreading.errors import ConcurrentWriteError, InvalidInputError
from lipreading.inference.model import RUN_FILENAME
from lipreading.storage.location import Location
from trainer.runs.checkpoint import Checkpoint, save_checkpoint
from trainer.runs.result import EpochRecord
from trainer.runs.run import Run

if TYPE_CHECKING:
    import keras

_OWNER_FILENAME = ".owner"
_LOCK_FILENAME = ".lock"
_TENSORBOARD_DIRECTORY = "tensorboard"


class RunWriter:
    """Saves the checkpoint, the model, the TensorBoard events and run.json. Only the chief calls its methods.

    Object stores and some mounts have no lock that is released on a crash. A fencing token protects those: the process
    that acquired ownership last can write, and an earlier one fails at its next save.
    """

    def __init__(self, run_directory: Location) -> None:
        self.last_save_seconds = 0.0
        self._directory = run_directory
        self._fencing_token = uuid.uuid4().hex.encode()
        self._executor = ThreadPoolExecutor(1)
        self._pending_save: Future[None] | None = None
        self._logged_epoch_count = 0

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """Hold the directory's file lock, where there is one, until the block and its last save have finished."""
        self._validate_directory()
        with ExitStack() as stack:
            if self._directory.is_local:
                self._acquire_file_lock(stack)
            stack.callback(self.wait_for_save)
            yield

    def acquire_ownership(self, run: Run) -> None:
        """Write the fencing token. Call it after all validation, so that an invalid command does not stop `run`."""
        (self._directory / _OWNER_FILENAME).write_bytes(self._fencing_token)
        self._logged_epoch_count = len(run.result.history)

    def start_save(self, run: Run, checkpoint: Checkpoint | None = None, model: keras.Model | None = None) -> None:
        """Start writing `run`, `checkpoint` and `model` in the background. Raise the error of the previous save."""
        self.wait_for_save()
        start_time = time.monotonic()
        model_bytes = None if model is None else _serialize_model(model)
        self._pending_save = self._executor.submit(self._write_files, run.copy(), checkpoint, model_bytes, start_time)

    def wait_for_save(self) -> None:
        """Block until the pending save has finished, and raise its error if it failed."""
        pending_save = self._pending_save
        self._pending_save = None
        if pending_save:
            pending_save.result()

    def _validate_directory(self) -> None:
        directory = self._directory
        is_file = directory.is_local and os.path.isfile(directory.path)
        names = [] if is_file else [entry.name for entry in directory.list_entries() if not entry.name.startswith(".")]
        if is_file or (names and RUN_FILENAME not in names):
            raise InvalidInputError(f"{directory} is not a run, and is not an empty directory. Pass a new RUN.")

    def _acquire_file_lock(self, stack: ExitStack) -> None:
        os.makedirs(self._directory.path, exist_ok=True)
        try:
            # The kernel releases this lock when the process terminates, so a crash leaves no stale lock.
            stack.enter_context(FileLock((self._directory / _LOCK_FILENAME).path, timeout=0, fallback_to_soft=False))
        except Timeout:
            raise ConcurrentWriteError(
                f"Another process is training {self._directory}. Wait for it to exit, or use another directory."
            ) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise

    def _write_files(
        self, run: Run, checkpoint: Checkpoint | None, model_bytes: bytes | None, start_time: float
    ) -> None:
        if (self._directory / _OWNER_FILENAME).read_bytes() != self._fencing_token:
            raise ConcurrentWriteError(
                f"Another process has acquired ownership of {self._directory}, so this one has stopped."
            )
        # The checkpoint is written first, because a resumed run can regenerate the other files from it.
        if checkpoint:
            save_checkpoint(self._directory, checkpoint)
        if model_bytes:
            run.model_file.write_bytes(model_bytes)
        new_records = run.result.history[self._logged_epoch_count :]
        if new_records:
            self._write_tensorboard_events(new_records)
        self._logged_epoch_count = len(run.result.history)
        run.save()
        self.last_save_seconds = time.monotonic() - start_time

    def _write_tensorboard_events(self, records: list[EpochRecord]) -> None:
        """Write `records` to a new event file, because object stores do not support appending."""
        from trainer.runtime.backend import tf

        with tempfile.TemporaryDirectory() as temp_directory, tf.device("CPU"):
            summary_writer = tf.summary.create_file_writer(temp_directory)
            for record in records:
                with summary_writer.as_default(record["epoch"]):
                    for tag in _list_tensorboard_tags(record):
                        if record.get(tag) is not None:
                            tf.summary.scalar(tag, record[tag])
            summary_writer.close()
            [event_file] = Path(temp_directory).iterdir()
            with (self._directory / _TENSORBOARD_DIRECTORY / event_file.name).create() as output_file:
                output_file.write(event_file.read_bytes())


def _list_tensorboard_tags(record: EpochRecord) -> list[str]:
    """Return the keys of `record` to plot, which include the validation metrics of any task."""
    val_keys = [key for key in record if key.startswith("val_")]
    return ["loss", "top1", *val_keys, "learning_rate", "clips_per_second", "waiting_for_data"]


def _serialize_model(model: keras.Model) -> bytes:
    with tempfile.TemporaryDirectory() as temp_directory:
        temp_path = Path(temp_directory, "model.keras")
        model.save(temp_path)
        return temp_path.read_bytes()
