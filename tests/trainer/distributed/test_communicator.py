"""Tests of the collectives, with threads as ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lipreading.errors import LipreadingError, NotFoundError
from trainer.distributed.communicator import Communicator

WORLD_SIZE = 3


class ThreadCommunicator(Communicator):
    world_size = WORLD_SIZE

    def __init__(self, rank, buffers, thread_barrier):
        self.rank = rank
        self._buffers = buffers
        self._thread_barrier = thread_barrier

    def all_reduce_sum(self, values):
        self._buffers[self.rank] = values
        self._thread_barrier.wait()
        total = np.sum(self._buffers, axis=0, dtype=values.dtype)
        self._thread_barrier.wait()
        return total


def run_on_all_ranks(function):
    """Return the future of `function(communicator)` for each rank."""
    buffers = [None] * WORLD_SIZE
    thread_barrier = threading.Barrier(WORLD_SIZE, timeout=30)
    communicators = [ThreadCommunicator(rank, buffers, thread_barrier) for rank in range(WORLD_SIZE)]
    with ThreadPoolExecutor(WORLD_SIZE) as executor:
        return [executor.submit(function, communicator) for communicator in communicators]


def test_all_gather_returns_one_row_per_rank():
    for future in run_on_all_ranks(lambda communicator: communicator.all_gather(communicator.rank, 7)):
        assert future.result().tolist() == [[0, 7], [1, 7], [2, 7]]


def test_broadcast_object_returns_the_value_of_the_chief():
    for future in run_on_all_ranks(lambda communicator: communicator.broadcast_object({"é": communicator.rank})):
        assert future.result() == {"é": 0}


def test_broadcast_result_raises_the_error_of_the_chief_on_all_ranks():
    def raise_not_found():
        raise NotFoundError("no run")

    for future in run_on_all_ranks(lambda communicator: communicator.broadcast_result(raise_not_found)):
        with pytest.raises(LipreadingError, match="no run"):
            future.result()
