"""Holds the latest recordings in memory, so that a client can play one back or keep it as an example."""

import secrets
import threading

from lipreading.errors import NotFoundError
from lipreading.features.cube import Cube

MAX_RECORDING_COUNT = 64


class RecordingStore:
    """A bounded, thread-safe mapping from random ids to cubes. Nothing in it is written to disk."""

    def __init__(self) -> None:
        self._cubes: dict[str, Cube] = {}
        self._lock = threading.Lock()

    def add(self, cube: Cube) -> str:
        """Store `cube` and return its id. The oldest recording is evicted if the store is full."""
        recording_id = secrets.token_hex(16)
        with self._lock:
            self._cubes[recording_id] = cube
            if len(self._cubes) > MAX_RECORDING_COUNT:
                del self._cubes[next(iter(self._cubes))]
        return recording_id

    def get_cube(self, recording_id: str) -> Cube:
        cube = self._cubes.get(recording_id)
        if cube is None:
            raise NotFoundError(
                f"There is no recording {recording_id!r}: only the last {MAX_RECORDING_COUNT} stay in memory."
            )
        return cube
