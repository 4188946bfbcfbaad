"""Discovers the other workers of a run from TF_CONFIG or from Slurm's environment variables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from lipreading.errors import InvalidArgumentError

SINGLE_WORKER_HINT = "To train on a single worker, set TF_CONFIG='{}'."
_SLURM_PORTS = range(20000, 30000)  # Below the kernel's ephemeral port range.


@dataclass(frozen=True)
class ClusterConfig:
    """Identifies this process among the workers, in the terms of TF_CONFIG."""

    addresses: dict[str, list[str]]  # "host:port" strings by job name, which is "chief" or "worker".
    job_name: str
    task_index: int

    @property
    def world_size(self) -> int:
        return sum(map(len, self.addresses.values()))

    @property
    def rank(self) -> int:
        """The index of this process among all workers. A task of the job "chief" has rank 0."""
        follows_chief = self.job_name == "worker" and "chief" in self.addresses
        return self.task_index + 1 if follows_chief else self.task_index

    @property
    def local_address(self) -> str:
        return self.addresses[self.job_name][self.task_index]


def discover_cluster(environment: Mapping[str, str]) -> ClusterConfig | None:
    """Return the cluster that the `environment` variables define, or None for a single worker."""
    tf_config = environment.get("TF_CONFIG")
    if not tf_config:
        return _discover_slurm_cluster(environment)
    try:
        return _parse_tf_config(tf_config)
    except ValueError, KeyError, TypeError, AttributeError:
        raise InvalidArgumentError(
            f"TF_CONFIG must list only workers and at most one chief, including this task, got {tf_config!r}.\n"
            'Example: {"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        ) from None


def _parse_tf_config(tf_config: str) -> ClusterConfig | None:
    parsed = json.loads(tf_config)
    addresses = {job_name: list(tasks) for job_name, tasks in parsed.get("cluster", {}).items() if tasks}
    if sum(map(len, addresses.values())) < 2:
        return None
    cluster = ClusterConfig(addresses, parsed["task"]["type"], int(parsed["task"]["index"]))
    if not addresses.keys() <= {"chief", "worker"} or len(addresses.get("chief", ())) > 1:
        raise ValueError(f"unsupported jobs: {list(addresses)}")
    if not 0 <= cluster.task_index < len(addresses[cluster.job_name]):
        raise ValueError(f"task index {cluster.task_index} is out of range")
    return cluster


def _discover_slurm_cluster(environment: Mapping[str, str]) -> ClusterConfig | None:
    """Return the cluster of a Slurm step with one task on each of several nodes, or None for any other step."""
    task_count = environment.get("SLURM_STEP_NUM_TASKS", "1")
    if task_count == "1":
        return None
    import trainer.runtime.backend  # noqa: F401, I001

    # This function is private to TensorFlow. The public SlurmClusterResolver sorts node10 before node9, unlike Slurm,
    # and fails without GPUs.
    from tensorflow.python.distribute.cluster_resolver.slurm_cluster_resolver import expand_hostlist

    hostnames = expand_hostlist(environment.get("SLURM_STEP_NODELIST", ""))
    if task_count != str(len(hostnames)):
        return None
    # The offset depends on the job and the step, so that jobs on the same node use different ports.
    port_offset = 101 * int(environment.get("SLURM_JOB_ID", 0)) + 37 * int(environment.get("SLURM_STEP_ID", 0))
    addresses = [
        f"{hostname}:{_SLURM_PORTS[(port_offset + index) % len(_SLURM_PORTS)]}"
        for index, hostname in enumerate(hostnames)
    ]
    return ClusterConfig({"worker": addresses}, "worker", int(environment["SLURM_PROCID"]))
