"""Classifies an error during decoding or cropping as either bad input or an infrastructure failure."""

import errno
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import av
import cv2

from lipreading.errors import Rejected, RejectReason

_MEMORY_PROBE_BYTES = 2**29


class ErrorTrackingFile:
    """A file proxy that records the first read error.

    FFmpeg can treat a read error as the end of the file, and s3fs reports many errors as EINVAL.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read_error: Exception | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except Exception as error:
            self._read_error = self._read_error or error
            raise

    def raise_read_error(self) -> None:
        """Raise the recorded read error, if there is one."""
        if self._read_error:
            raise self._read_error


@contextmanager
def classify_decode_errors(file: ErrorTrackingFile | None) -> Iterator[None]:
    """Convert errors that the video causes to `Rejected`, and propagate infrastructure errors.

    `file` is None for an image sequence.
    """
    try:
        yield
    except (av.FFmpegError, cv2.error, OSError) as error:
        # Images are decoded from memory, so for an image sequence an OSError comes from the storage.
        if is_infrastructure_error(error) or (isinstance(error, OSError) and not file):
            raise
        raise Rejected(RejectReason.UNREADABLE, f"the video cannot be decoded: {str(error).strip()[-100:]}") from error
    finally:
        if file:
            file.raise_read_error()


def is_infrastructure_error(error: Exception) -> bool:
    """Return whether `error`, from FFmpeg, OpenCV or the OS, is independent of the content of the video."""
    if isinstance(error, av.FFmpegError):
        # FFmpeg also raises MemoryError when a corrupt header requests a huge allocation.
        return isinstance(error, MemoryError) and not _has_free_memory()
    if isinstance(error, cv2.error):
        return bool(error.code == cv2.Error.StsNoMem)
    # EINVAL is a seek to a negative offset, as when an empty file is probed. `ErrorTrackingFile` covers reads.
    return getattr(error, "errno", None) != errno.EINVAL


def _has_free_memory() -> bool:
    try:
        mmap.mmap(-1, _MEMORY_PROBE_BYTES).close()
    except OSError:
        return False
    return True
