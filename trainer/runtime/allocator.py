"""Tunes glibc's malloc for a process that allocates tensors of the same sizes at every step."""

import ctypes
import platform

# Parameter numbers of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def retain_freed_memory() -> None:
    """Keep freed memory in the heap, so that the next batch reuses it without page faults.

    Call this from inside the input pipeline, because tf.data can lower the mmap threshold to 128 kB when it starts.
    """
    _set_malloc_parameter(_M_MMAP_THRESHOLD, 2**25)
    _set_malloc_parameter(_M_TRIM_THRESHOLD, 2**28)


def limit_malloc_arenas() -> None:
    """Limit malloc to two arenas. With one arena per thread, memory usage grows as each epoch starts new threads."""
    _set_malloc_parameter(_M_ARENA_MAX, 2)


def _set_malloc_parameter(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
