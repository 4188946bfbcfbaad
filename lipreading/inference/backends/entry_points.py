"""Calls the trainer through entry points, so that this package never imports it or TensorFlow."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from lipreading.errors import MissingDependencyError
from lipreading.inference.model import Model
from lipreading.storage.location import Location


def open_run(run_directory: Location, thread_count: int | None) -> Model:
    """Load the Keras model of the run in `run_directory`. By default it uses all CPU cores."""
    model: Model = _call_entry_point("lipreading.models", run_directory, thread_count)
    return model


def export_run(run_directory: Location, output_directory: Path) -> tuple[str, str | None]:
    """Export the run in `run_directory` to `output_directory`. Return the run's digest and its caveat."""
    digest, caveat = _call_entry_point("lipreading.exporters", run_directory, output_directory)
    return digest, caveat


def _call_entry_point(group: str, run_directory: Location, *arguments: object) -> Any:
    entry_point = next(iter(entry_points(group=group, name="run")), None)
    if entry_point is None:
        raise MissingDependencyError(
            f"{run_directory} is a run, but the trainer is not installed: there is no entry point in the group "
            f"{group!r}. Reinstall lipreading."
        )
    return entry_point.load()(run_directory, *arguments)
