"""Maps URL schemes to storage backends, and caches this process's connections."""

from lipreading.storage.base import StorageBackend
from lipreading.storage.local import LocalStorage
from lipreading.storage.s3 import S3Storage

# Any other scheme that fsspec supports is read-only.
BACKENDS: dict[str, type[StorageBackend]] = {
    "file": LocalStorage,
    "local": LocalStorage,
    "s3": S3Storage,
    "s3a": S3Storage,
}

_connections: dict[str, StorageBackend] = {}
_inherited_connections: list[StorageBackend] = []


def get_backend_class(root: str) -> type[StorageBackend]:
    """Return the backend class for the path or URL `root`, without connecting."""
    scheme, separator, _ = root.partition("://")
    return BACKENDS.get(scheme, StorageBackend) if separator else LocalStorage


def get_backend(root: str) -> StorageBackend:
    """Return the cached backend for the path or URL `root`."""
    backend = _connections.get(root)
    if backend is None:
        backend = get_backend_class(root)(root)
        _connections[root] = backend
    return backend


def reset_connections() -> None:
    """Drop all cached connections, so that later requests use the current credentials."""
    _connections.clear()
    for backend_class in set(BACKENDS.values()):
        backend_class.clear_connections()


def reset_connections_after_fork() -> None:
    """Reset the connections in a forked process."""
    # The parent shares these sockets, so the child must never finalize them.
    _inherited_connections.extend(_connections.values())
    reset_connections()
