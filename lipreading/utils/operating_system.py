"""Checks that the operating system has the POSIX features that the decoder sandbox requires."""

import signal
import sys

from lipreading.errors import MissingDependencyError


def require_posix() -> None:
    """Raise MissingDependencyError on a system without POSIX signals, such as Windows."""
    if sys.platform == "win32" or not hasattr(signal, "SIGPROF"):
        raise MissingDependencyError(
            f"`align`, `extract` and `predict` require Linux or macOS, but sys.platform is {sys.platform!r}: their "
            "decoder process uses POSIX signals. On Windows, run them in WSL 2 or in a Linux container."
        )
