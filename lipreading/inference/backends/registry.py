"""Selects the backend for a model directory."""

from collections.abc import Callable

from lipreading.errors import InvalidArgumentError, NotFoundError
from lipreading.inference.backends.entry_points import open_run
from lipreading.inference.backends.litert import LiteRtModel
from lipreading.inference.backends.profile import ProfileModel
from lipreading.inference.model import EXPORT_FILENAME, RUN_FILENAME, Model
from lipreading.inference.phrases.manifest import PROFILE_FILENAME
from lipreading.storage.location import Location, PathLike

# Maps the metadata file that identifies a model format to a loader of (directory, thread count). The first match wins,
# so a run takes precedence over an export in the same directory, which may be older.
_LOADERS: dict[str, Callable[[Location, int | None], Model]] = {
    RUN_FILENAME: open_run,
    EXPORT_FILENAME: LiteRtModel,
    PROFILE_FILENAME: ProfileModel.open,
}


def open_model(path: PathLike | Location, threads: int | None = None) -> Model:
    """Load the run, export or profile at `path`, which may be a URL. By default only a run uses several threads."""
    if threads is not None and threads < 1:
        raise InvalidArgumentError(f"threads must be at least 1, got {threads}.")
    directory = path if isinstance(path, Location) else Location.parse(path)
    for filename, load_model in _LOADERS.items():
        if (directory / filename).exists():
            return load_model(directory, threads)
    if directory.get_fingerprint() is None:
        hint = "`lipreading train`, `export` and `enroll` create them."
    else:
        hint = "Specify the model directory before any video."
    filenames = ", ".join(_LOADERS)
    raise NotFoundError(f"{directory} is not a run or an export, nor a profile: it has none of {filenames}.\n{hint}")
