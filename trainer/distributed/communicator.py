"""Collective operations between the workers of a run."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from lipreading.errors import LipreadingError
from lipreading.storage.errors import describe_error


class Communicator:
    """Builds every collective on `all_reduce_sum`. All ranks must make the same calls in the same order.

    This base class serves a single worker, without TensorFlow. `MultiWorkerCommunicator` serves several.
    """

    rank = 0
    world_size = 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        """Return the elementwise sum of `values` over all ranks. The transfer is exact for float32 and integers."""
        return values

    def all_gather(self, *values: float) -> np.ndarray:
        """Return every rank's `values`, as an array of shape (world_size, len(values))."""
        gathered = np.zeros((self.world_size, len(values)))
        gathered[self.rank] = values
        return self.all_reduce_sum(gathered)

    def barrier(self) -> None:
        """Block until every rank has called this method."""
        self.all_gather(0)

    def broadcast_arrays(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """Return the chief's `arrays`. The other ranks must pass arrays of the same shapes and dtypes."""
        return [self.all_reduce_sum(array if self.is_chief else np.zeros_like(array)) for array in arrays]

    def broadcast_object(self, value: Any) -> Any:
        """Return the chief's `value`, which must be JSON-serializable. The `value` of other ranks is ignored."""
        if self.world_size == 1:
            return value
        payload = json.dumps(value).encode() if self.is_chief else b""
        byte_count = int(self.all_gather(len(payload))[0, 0])
        buffer = np.frombuffer(payload.ljust(byte_count, b"\0"), np.uint8)
        return json.loads(self.all_reduce_sum(buffer).tobytes())

    def broadcast_result(self, function: Callable[[], Any]) -> Any:
        """Call `function` on the chief only, and return its JSON-serializable result on every rank.

        If `function` raises `LipreadingError` or `OSError`, every rank raises an error with its message.
        """
        if self.world_size == 1:
            return function()
        response = None
        if self.is_chief:
            try:
                response = {"result": function()}
            except (LipreadingError, OSError) as error:
                response = {"error": describe_error(error)}
        response = self.broadcast_object(response)
        if "error" in response:
            raise LipreadingError(response["error"])
        return response["result"]

    def translate_worker_failures(self) -> AbstractContextManager[None]:
        """Return a context manager that raises `InfrastructureError` if a collective fails because a worker is lost."""
        return nullcontext()
