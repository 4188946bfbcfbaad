"""Classifies and describes the errors of disks, object stores and networks."""

from lipreading.errors import LipreadingError, Rejected, RejectReason, redact_urls
from lipreading.storage.location import Location
from lipreading.storage.registry import BACKENDS

_STORAGE_LIBRARIES = ("botocore", "aiobotocore", "aiohttp", "fsspec", "s3fs")


def is_io_error(error: BaseException) -> bool:
    """Return whether `error` is a failure of a disk, an object store or the network, as opposed to a bug."""
    return isinstance(error, OSError) or type(error).__module__.startswith(_STORAGE_LIBRARIES)


def describe_error(error: BaseException) -> str:
    """Return a message for `error` that contains no URL credentials, and so is safe to display and log."""
    if isinstance(error, LipreadingError):
        return redact_urls(str(error))
    for backend_class in BACKENDS.values():
        message = backend_class.describe_error(error)
        if message:
            return redact_urls(message)
    return redact_urls(f"{type(error).__name__}: {error}")


def reject_permission_error(error: PermissionError, location: Location) -> Rejected:
    """Return a reject for a local file. Re-raise `error` for a remote `location`: its credentials are invalid."""
    if not location.is_local:
        raise error
    return Rejected(RejectReason.MISSING, "no permission to read it")
