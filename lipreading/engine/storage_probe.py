"""Detects executors that do not share the driver's storage."""

from typing import NamedTuple

from lipreading.errors import InvalidArgumentError
from lipreading.storage.location import Location


class SharedStorageProbe(NamedTuple):
    """A path that exists on the driver. An executor that lacks it would read or write a different file system."""

    sentinel: Location | None = None  # None disables the probe.
    argument_name: str = ""  # The command-line argument that contains the sentinel.

    def verify(self) -> None:
        """Raise `InvalidArgumentError` if the sentinel does not exist for this process."""
        if self.sentinel and not self.sentinel.exists():
            raise InvalidArgumentError(
                f"A task cannot find {self.sentinel}, which existed when the job started.\n"
                f"{self.argument_name} must be on storage that every node reaches by the same path, or on s3://."
            )
