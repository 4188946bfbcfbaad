"""Context managers that temporarily change process-wide settings."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_LOG_LEVEL = "3"  # The value of TF_CPP_MIN_LOG_LEVEL that logs only fatal errors.
_DEFERRED_GC_THRESHOLD = 1_000_003
_STDERR_DESCRIPTOR = 2


@contextmanager
def defer_garbage_collection() -> Iterator[None]:
    """Raise the collector's threshold. Cycle detection takes a third of planning and a sixth of TensorFlow's import."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_DEFERRED_GC_THRESHOLD)
    try:
        yield
    finally:
        if previous_thresholds[0] != _DEFERRED_GC_THRESHOLD:  # Otherwise another thread set it, and restores it.
            gc.set_threshold(*previous_thresholds)


@contextmanager
def suppress_native_logs() -> Iterator[None]:
    """Discard stderr, to which TensorFlow and LiteRT log at every level, unless the user set TF_CPP_MIN_LOG_LEVEL."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", QUIET_LOG_LEVEL) != QUIET_LOG_LEVEL:
        yield
        return
    sys.stderr.flush()
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
            os.close(saved_descriptor)
