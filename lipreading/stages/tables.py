"""Opens the output table of a batch job."""

from collections.abc import Callable

from lipreading.errors import IncompatibleError
from lipreading.storage.location import Location
from lipreading.table.snapshot import Table


def open_for_write[T: Table](
    table_class: type[T],
    location: Location,
    build_requested: Callable[[T | None], T],
    format_difference: Callable[[T, T], str | None],
) -> T:
    """Return the table stored at `location`, or a new one if there is none. This writes nothing.

    Args:
        table_class: The type of table that the job writes.
        location: The job's output directory.
        build_requested: Returns the table that the job's options describe. It receives the stored table or None, so
            that unspecified options can inherit their stored values.
        format_difference: Receives the stored and the requested table. Returns the first conflicting setting, as in
            "with --crop stable, not --crop box", or None if the two are compatible.
    """
    stored = table_class.find_for_write(location)
    requested = build_requested(stored)
    if stored is None:
        return requested
    difference = format_difference(stored, requested)
    if difference:
        raise IncompatibleError(
            f"{location} was made {difference}.\nUse the same settings, or specify a new output directory."
        )
    return stored
