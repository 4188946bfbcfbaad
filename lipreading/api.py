"""The Python API for extraction, alignment, enrollment, inference and serving. It does not import TensorFlow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lipreading.config import CubeSettings
from lipreading.corpus.clip import validate_split
from lipreading.datasets.cubes import Dataset
from lipreading.engine.config import ProgressCallback
from lipreading.enrollment.config import EnrollConfig
from lipreading.enrollment.job import run_enroll_job
from lipreading.enrollment.profile import Profile
from lipreading.enrollment.results import Enrolled
from lipreading.errors import (
    ConcurrentWriteError,
    CorruptDataError,
    IncompatibleError,
    InfrastructureError,
    InvalidArgumentError,
    InvalidInputError,
    LipreadingError,
    MissingDependencyError,
    NotFoundError,
    Rejected,
    RejectRateError,
    UnsupportedFormatError,
)
from lipreading.features.cube import Cube
from lipreading.features.loading import cube_from_frames, read_cube
from lipreading.inference.predictor import LipReader
from lipreading.inference.results import Event, Prediction, TimedWord, Transcript
from lipreading.inference.streaming.phrase_listener import PhraseListener, PhraseUtterance
from lipreading.inference.streaming.recognizer import Listener
from lipreading.serving.config import ServeConfig
from lipreading.serving.server import Server, start_server
from lipreading.stages.align import run_align_job
from lipreading.stages.config import AlignConfig, ExtractConfig, PredictConfig
from lipreading.stages.extract import run_extract_job
from lipreading.stages.predict import run_predict_job
from lipreading.stages.results import Aligned, Extracted, Predicted
from lipreading.storage.errors import describe_error, is_io_error
from lipreading.storage.location import PathLike
from lipreading.storage.registry import reset_connections
from lipreading.utils.options import accept_arguments

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = [
    "Aligned",
    "ConcurrentWriteError",
    "CorruptDataError",
    "Cube",
    "CubeSettings",
    "Enrolled",
    "Event",
    "Extracted",
    "IncompatibleError",
    "InfrastructureError",
    "InvalidArgumentError",
    "InvalidInputError",
    "LipReader",
    "LipreadingError",
    "Listener",
    "MissingDependencyError",
    "NotFoundError",
    "PhraseListener",
    "PhraseUtterance",
    "Predicted",
    "Prediction",
    "Profile",
    "RejectRateError",
    "Rejected",
    "Server",
    "TimedWord",
    "Transcript",
    "UnsupportedFormatError",
    "align",
    "cube_from_frames",
    "enroll",
    "extract",
    "iter_dataset",
    "predict_table",
    "read_cube",
    "serve",
]


@dataclass(frozen=True)
class _ExtractCall(ExtractConfig):
    source: PathLike
    dataset: PathLike
    spark: SparkSession | None = None
    on_progress: ProgressCallback | None = None


@dataclass(frozen=True)
class _AlignCall(AlignConfig):
    source: PathLike
    table: PathLike
    spark: SparkSession | None = None
    on_progress: ProgressCallback | None = None


@dataclass(frozen=True)
class _PredictCall(PredictConfig):
    model: PathLike
    source: PathLike
    table: PathLike
    spark: SparkSession | None = None
    on_progress: ProgressCallback | None = None


@dataclass(frozen=True)
class _EnrollCall(EnrollConfig):
    source: PathLike
    profile: PathLike
    on_progress: ProgressCallback | None = None


@dataclass(frozen=True)
class _ServeCall(ServeConfig):
    model: PathLike | None = None
    block: bool = True


@accept_arguments(_ExtractCall)
def extract(call: _ExtractCall) -> Extracted:
    """Extract the clips of `source` into `dataset`. The keywords are the options of `lipreading extract`.

    The job runs on `spark`, or else on the active session, and leaves that session running and unmodified. Without
    either, it starts and stops Spark as needed. `on_progress` receives the committed and the total clip count.
    """
    with _open_job_context():
        return run_extract_job(call.source, call.dataset, call, call.on_progress, call.spark)


@accept_arguments(_AlignCall)
def align(call: _AlignCall) -> Aligned:
    """Align the recordings of `source` into `table`. The keywords are the options of `lipreading align`.

    `spark` and `on_progress` are the same as for `extract`.
    """
    with _open_job_context():
        return run_align_job(call.source, call.table, call, call.on_progress, call.spark)


@accept_arguments(_PredictCall)
def predict_table(call: _PredictCall) -> Predicted:
    """Run `model` on `source`, into `table`. The keywords are the options of `lipreading predict --table`.

    `spark` and `on_progress` are the same as for `extract`.
    """
    with _open_job_context():
        return run_predict_job(call.model, call.source, call.table, call, call.on_progress, call.spark)


@accept_arguments(_EnrollCall)
def enroll(call: _EnrollCall) -> Enrolled:
    """Store the examples of `source` in `profile`. The keywords are the options of `lipreading enroll`."""
    with _open_job_context():
        return run_enroll_job(call.source, call.profile, call, call.on_progress)


@accept_arguments(_ServeCall)
def serve(call: _ServeCall) -> Server:
    """Serve the web app and the HTTP API for `model`. The keywords are the options of `lipreading serve`.

    Without `model`, the user's own profile is served. The call blocks until it is interrupted. With `block=False`, it
    returns the running `Server`, which has `url` and `close()`, and is a context manager.
    """
    server = start_server(call.model, call)
    if call.block:
        with server:
            server.wait()
    return server


def iter_dataset(dataset: PathLike, split: str | None = None) -> Iterator[dict[str, Any]]:
    """Return an iterator over the checksum-verified rows of `dataset`, or of one `split`.

    Each row includes its `split`, and its `cube` is a uint8 array.
    """
    if split is not None:
        validate_split(split)
    snapshot = Dataset.open(dataset)
    return (row for shard in snapshot.list_shards("cubes", split) for row in snapshot.iter_rows(shard))


@contextmanager
def _open_job_context() -> Iterator[None]:
    """Reconnect to storage, and convert the I/O errors of the block into `InfrastructureError`."""
    reset_connections()  # Cached credentials can expire in a long-lived process such as a notebook.
    try:
        yield
    except Exception as error:
        if is_io_error(error):
            raise InfrastructureError(describe_error(error)) from error
        raise
