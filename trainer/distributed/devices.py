"""Selects the devices, the precision and the compiler for training."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lipreading.errors import InfrastructureError
from trainer.distributed.cluster import SINGLE_WORKER_HINT, ClusterConfig
from trainer.distributed.communicator import Communicator
from trainer.distributed.strategy import (
    MultiWorkerCommunicator,
    all_reduce_replicas,
    connect_to_cluster,
    get_local_strategy,
)
from trainer.runtime.backend import tf
from trainer.runtime.cuda import diagnose_missing_gpu

_PRECISIONS = ("float32", "float16", "bfloat16")  # A device that accelerates one also supports all earlier ones.


@dataclass(frozen=True)
class DeviceContext:
    """Holds this worker's devices, and the numeric settings that all workers share."""

    communicator: Communicator
    strategy: tf.distribute.Strategy | None  # None for a single device.
    device_names: list[str]
    dtype_policy: str  # The name of a Keras dtype policy.
    use_xla: bool
    is_cpu: bool
    description: str

    def all_reduce_sum[T](self, replica_values: list[T]) -> list[T]:
        """Return, for each local device, the sum of `replica_values` over all devices. Call it in a graph."""
        return all_reduce_replicas(self.strategy, replica_values) if self.strategy else replica_values


def validate_gpu_available(allow_cpu: bool, on_message: Callable[[str], None]) -> None:
    """Raise if NVIDIA's driver is installed but TensorFlow finds no GPU. With `allow_cpu`, only report the cause."""
    if tf.config.list_physical_devices("GPU"):
        return
    diagnosis = diagnose_missing_gpu()
    if not diagnosis:
        return
    if not allow_cpu:
        raise InfrastructureError(f"{diagnosis} To train on the CPU, pass --allow-cpu.")
    on_message(diagnosis)


def join_cluster(cluster: ClusterConfig, allow_cpu: bool, on_message: Callable[[str], None]) -> Communicator:
    """Connect to the other workers of `cluster`, and return their communicator."""
    validate_gpu_available(allow_cpu, on_message)  # Without its GPUs, a worker would fail the first all-reduce.
    on_message(
        f"Joining {cluster.world_size} workers as {cluster.job_name} {cluster.task_index}, "
        f"at {cluster.local_address}. That port is open on every interface. {SINGLE_WORKER_HINT}"
    )
    return connect_to_cluster(cluster)


def select_devices(communicator: Communicator, precision: str = "auto", use_xla: bool | None = None) -> DeviceContext:
    """Return all local devices, with the `precision` that every worker supports. By default, XLA is used on GPUs."""
    gpu_names = list_gpu_names()
    if isinstance(communicator, MultiWorkerCommunicator):
        strategy = communicator.strategy
        device_names = communicator.device_names
    else:
        strategy, device_names = get_local_strategy()
    if precision == "auto":
        precision = _detect_gpu_precision() if gpu_names else _detect_cpu_precision()
    precision = _PRECISIONS[int(communicator.all_gather(_PRECISIONS.index(precision)).min())]
    if use_xla is None:
        use_xla = bool(gpu_names)  # On a CPU, XLA's 3D convolution is seven times slower.
    hardware = _format_hardware(gpu_names, len(device_names) * communicator.world_size, communicator.world_size)
    return DeviceContext(
        communicator=communicator,
        strategy=strategy,
        device_names=device_names,
        dtype_policy=precision if precision == "float32" else f"mixed_{precision}",
        use_xla=use_xla,
        is_cpu=not gpu_names,
        description=f"{hardware} in {precision}{' with XLA' if use_xla else ''}",
    )


def list_gpu_names() -> list[str]:
    """Return the model name of each visible GPU."""
    return [details.get("device_name", "GPU") for details in _list_gpu_details()]


def _list_gpu_details() -> list[dict[str, Any]]:
    return [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.get_visible_devices("GPU")]


def _format_hardware(gpu_names: list[str], device_count: int, world_size: int) -> str:
    device_type = "GPU" if gpu_names else "CPU"
    text = f"{device_count} {device_type}s" if device_count > 1 else f"the {device_type}"
    if gpu_names:
        text += f" ({', '.join(sorted(set(gpu_names)))})"
    if world_size > 1:
        text += f" of {world_size} workers"
    return text


def _detect_gpu_precision() -> str:
    # Tensor cores support float16 from compute capability 7, and bfloat16 from 8.
    min_capability = min(details.get("compute_capability", (0, 0)) for details in _list_gpu_details())
    if min_capability >= (8, 0):
        return "bfloat16"
    return "float16" if min_capability >= (7, 0) else "float32"


def _detect_cpu_precision() -> str:
    # Without the AVX-512 BF16 instructions, bfloat16 is emulated and much slower.
    cpu_info = Path("/proc/cpuinfo")
    return "bfloat16" if cpu_info.exists() and "avx512_bf16" in cpu_info.read_text() else "float32"
