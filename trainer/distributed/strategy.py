"""Creates the `tf.distribute` strategies, which are used only for all-reduce."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from lipreading.errors import InfrastructureError, InvalidArgumentError, get_first_line
from lipreading.utils.runtime import suppress_native_logs
from trainer.distributed.cluster import ClusterConfig
from trainer.distributed.communicator import Communicator
from trainer.runtime.backend import tf
from trainer.runtime.signals import handle_termination_signals

_WORKER_FAILURE_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.FailedPreconditionError,
)
_MAX_CAUSE_LENGTH = 300  # Characters of a TensorFlow error that a message quotes.


class MultiWorkerCommunicator(Communicator):
    """Runs the collectives through a `MultiWorkerMirroredStrategy`."""

    def __init__(self, strategy: tf.distribute.Strategy, rank: int, world_size: int) -> None:
        self.strategy = strategy
        self.rank = rank
        self.world_size = world_size
        self.device_names = list(strategy.extended.worker_devices)
        self._traced_all_reduce = tf.function(self._all_reduce_tensor, reduce_retracing=True, autograph=False)

    def all_reduce_sum(self, values: np.ndarray) -> np.ndarray:
        if not values.size:
            return values
        total = self._traced_all_reduce(tf.constant(values.ravel(), tf.float64))
        return total.numpy().astype(values.dtype).reshape(values.shape)

    @contextmanager
    def translate_worker_failures(self) -> Iterator[None]:
        try:
            yield
        except _WORKER_FAILURE_ERRORS as error:
            raise InfrastructureError(
                "Another worker has stopped or is unreachable. See its log for the cause.\n"
                "Restart all workers to resume from the last checkpoint."
            ) from error

    def _all_reduce_tensor(self, values: tf.Tensor) -> tf.Tensor:
        """Return the sum of `values` over all workers. Only the first local device contributes a nonzero term."""
        replica_values = []
        for index, device_name in enumerate(self.device_names):
            with tf.device(device_name):
                replica_values.append(tf.identity(values) if index == 0 else tf.zeros_like(values))
        return all_reduce_replicas(self.strategy, replica_values)[0]


def all_reduce_replicas[T](strategy: tf.distribute.Strategy, replica_values: list[T]) -> list[T]:
    """Return, for each local device, the sum of `replica_values` over the whole cluster. Call it in a graph."""
    per_replica = strategy.experimental_distribute_values_from_function(
        lambda context: replica_values[context.replica_id_in_sync_group % len(replica_values)]
    )
    totals = strategy.run(lambda value: tf.distribute.get_replica_context().all_reduce("SUM", value), (per_replica,))
    return list(strategy.experimental_local_results(totals))


@cache
def get_local_strategy() -> tuple[tf.distribute.Strategy | None, list[str]]:
    """Return the strategy of a single worker, which is None for one device, and the names of its devices."""
    with suppress_native_logs():
        # TensorFlow lists several CPUs only if virtual devices were configured.
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    device_names = [device.name for device in devices]
    strategy = tf.distribute.MirroredStrategy(device_names) if len(device_names) > 1 else None
    return strategy, device_names


def connect_to_cluster(cluster: ClusterConfig) -> Communicator:
    """Block until all workers of `cluster` have connected, and return their communicator."""
    return _connect_once(json.dumps(cluster.addresses), cluster.job_name, cluster.task_index)


@cache  # A process can start TensorFlow's server only once, but may train several runs.
def _connect_once(addresses_json: str, job_name: str, task_index: int) -> Communicator:
    cluster = ClusterConfig(json.loads(addresses_json), job_name, task_index)
    communicator = MultiWorkerCommunicator(_create_multi_worker_strategy(cluster), cluster.rank, cluster.world_size)
    try:
        communicator.barrier()
    except tf.errors.OpError as error:
        raise InfrastructureError(
            f"The first all-reduce between the workers failed: {get_first_line(error.message)[:_MAX_CAUSE_LENGTH]}\n"
            f"Every worker needs the same kind and number of devices. This one has {len(communicator.device_names)}."
        ) from error
    return communicator


def _create_multi_worker_strategy(cluster: ClusterConfig) -> tf.distribute.Strategy:
    gpu_count = len(tf.config.get_visible_devices("GPU"))
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec(cluster.addresses),
        task_type=cluster.job_name,
        task_id=cluster.task_index,
        num_accelerators={"GPU": gpu_count},
        rpc_layer="grpc",
    )
    # By default, TensorFlow would send GPU gradients through gRPC instead of NCCL.
    implementations = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=implementations.NCCL if gpu_count else implementations.RING
    )
    try:
        # The constructor blocks in native code, where Python's SIGINT handler cannot run, and it installs a handler
        # that ignores SIGTERM.
        with suppress_native_logs(), handle_termination_signals(signal.SIG_DFL):
            return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
    except RuntimeError as error:
        raise InvalidArgumentError(
            "TensorFlow is already initialized. With several workers, call `train` before any other use of it."
        ) from error
    except tf.errors.OpError as error:
        raise InfrastructureError(
            f"The worker at {cluster.local_address} could not join the cluster: {get_first_line(error.message)}"
        ) from error
