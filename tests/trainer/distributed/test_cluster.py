"""Tests of cluster discovery from environment variables."""

import json

import pytest

from lipreading.errors import InvalidArgumentError
from tests.support.commands import run_expecting_error_in_process
from trainer.distributed.cluster import discover_cluster

SLURM = {"SLURM_STEP_NODELIST": "node[9-10]", "SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "1", "SLURM_JOB_ID": "5"}


def test_discover_cluster_keeps_slurm_node_order_and_varies_ports_by_job():
    """This also fails if an upgrade removes TensorFlow's private `expand_hostlist`."""
    cluster = discover_cluster(SLURM)
    assert [address.split(":")[0] for address in cluster.addresses[cluster.job_name]] == ["node9", "node10"]
    assert cluster.task_index == 1
    assert cluster.addresses != discover_cluster(SLURM | {"SLURM_JOB_ID": "6"}).addresses


@pytest.mark.parametrize(
    "environment",
    [{}, SLURM | {"TF_CONFIG": "{}"}, SLURM | {"SLURM_STEP_NODELIST": "a"}, {"SLURM_JOB_NODELIST": "a,b"}],
)
def test_discover_cluster_returns_none_for_single_worker(environment):
    assert discover_cluster(environment) is None


@pytest.mark.parametrize("cluster", [{"worker": ["a:1", "b:1"]}, {"worker": ["a:1"] * 3, "ps": ["b:1"]}, "a:1"])
def test_discover_cluster_raises_for_invalid_tf_config(cluster):
    tf_config = {"cluster": cluster, "task": {"type": "worker", "index": 2}}
    with pytest.raises(InvalidArgumentError, match="TF_CONFIG must"):
        discover_cluster({"TF_CONFIG": json.dumps(tf_config)})


def test_worker_ranks_follow_the_chief():
    tf_config = {"cluster": {"chief": ["a:1"], "worker": ["b:1", "c:1"]}, "task": {"type": "worker", "index": 1}}
    cluster = discover_cluster({"TF_CONFIG": json.dumps(tf_config)})
    assert (cluster.rank, cluster.world_size, cluster.local_address) == (2, 3, "c:1")


@pytest.mark.parametrize("uses_slurm", [False, True])
def test_train_joins_cluster_only_with_distributed_option(uses_slurm, dataset, tmp_path, monkeypatch):
    def raise_instead_of_listening(cluster):
        raise InvalidArgumentError(f"Connecting as rank {cluster.rank}.")

    monkeypatch.setattr("trainer.distributed.devices.connect_to_cluster", raise_instead_of_listening)
    tf_config = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 1}}
    environment = SLURM if uses_slurm else {"TF_CONFIG": json.dumps(tf_config)}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    command = ["train", dataset, tmp_path / "run"]
    message = run_expecting_error_in_process(*command)
    assert "every network interface" in message
    assert "pass --distributed" in message
    assert not (tmp_path / "run").exists()
    assert "Connecting as rank 1" in run_expecting_error_in_process(*command, "--distributed")
