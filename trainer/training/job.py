"""The entry point of `train` and `pretrain`: plans the run, and trains it to completion.

Only the chief reads and writes the run directory, and it broadcasts what the other ranks need. TensorFlow is imported
only when there is work for it, so that a finished run and most invalid commands return immediately.
"""

import os
from contextlib import ExitStack
from typing import Any

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidArgumentError
from lipreading.storage.arguments import parse_writable_location
from lipreading.storage.location import Location, PathLike
from lipreading.table.pinning import pin_shards
from trainer.config.options import TrainConfig
from trainer.config.pretrain_options import PretrainConfig
from trainer.distributed.cluster import SINGLE_WORKER_HINT, discover_cluster
from trainer.distributed.communicator import Communicator
from trainer.runs.migrations import needs_ood_detector
from trainer.runs.provenance import record_command
from trainer.runs.run import Run
from trainer.runs.writer import RunWriter
from trainer.runtime.allocator import limit_malloc_arenas
from trainer.runtime.signals import handle_termination_signals
from trainer.tasks.registry import get_task
from trainer.training.callbacks import Callbacks
from trainer.training.dataset_changes import report_changed_clips, translate_replaced_shards
from trainer.training.results import Pretrained, Trained
from trainer.training.run_planner import plan_run
from trainer.training.training_data import TrainingData


def run_training(dataset_path: PathLike, run_path: PathLike, config: TrainConfig, callbacks: Callbacks) -> Trained:
    """Create or resume the run at `run_path`, train it on the dataset at `dataset_path`, and return its summary.

    Raise `Stopped` after saving a checkpoint if the process receives SIGTERM or SIGINT.
    """
    run = _run_job(dataset_path, run_path, config, callbacks, task_type=None)
    return Trained.from_run(run, get_task(run.config.task_type))


def run_pretraining(
    dataset_path: PathLike, run_path: PathLike, config: PretrainConfig, callbacks: Callbacks
) -> Pretrained:
    """Train an encoder to predict audio, as `run_training` trains a model, and return the summary of its run."""
    run = _run_job(dataset_path, run_path, config.to_train_config(), callbacks, TaskType.AUDIO_PREDICTION)
    return Pretrained.from_run(run, get_task(run.config.task_type))


def _run_job(
    dataset_path: PathLike, run_path: PathLike, config: TrainConfig, callbacks: Callbacks, task_type: TaskType | None
) -> Run:
    limit_malloc_arenas()
    dataset = Dataset.open(dataset_path)
    run_directory = parse_writable_location(run_path, "RUN")
    writer = RunWriter(run_directory)
    with pin_shards(dataset), translate_replaced_shards(dataset), ExitStack() as stack:
        communicator = _create_communicator(config, callbacks)
        stack.enter_context(communicator.translate_worker_failures())
        if not communicator.is_chief:
            callbacks = Callbacks()

        def lock_and_plan() -> dict[str, Any]:
            stack.enter_context(writer.lock_directory())
            with translate_replaced_shards(dataset):  # `broadcast_result` keeps only the message of an error.
                return plan_run(config, dataset, run_directory, task_type).to_json()

        run = Run.from_json(run_directory, communicator.broadcast_result(lock_and_plan))
        _validate_same_job(communicator, dataset, run_directory)
        data = TrainingData(run, dataset, communicator, config.accept_changes)
        if run.result.is_finished:
            if communicator.is_chief and get_task(run.config.task_type).uses_labels and needs_ood_detector(run.result):
                from trainer.training.upgrade import add_ood_detector

                add_ood_detector(run, data, writer)
                callbacks.on_message(f"Added an out-of-distribution detector to {run_directory}. Export it again.")
            callbacks.on_message(f"{run_directory} is finished. A larger --epochs extends it.")
        else:
            with report_changed_clips(data):
                _train_to_completion(run, data, communicator, writer, config, callbacks)
        communicator.barrier()  # The scheduler may terminate all workers when the first one exits.
    return run


def _create_communicator(config: TrainConfig, callbacks: Callbacks) -> Communicator:
    cluster = discover_cluster(os.environ)
    if cluster is None:
        return Communicator()
    # TensorFlow's GrpcServer::Init binds "0.0.0.0:PORT", whatever host the cluster specifies, and has no option for it.
    if not config.distributed:
        raise InvalidArgumentError(
            f"TF_CONFIG or the Slurm step defines a cluster of {cluster.world_size} workers. A worker listens on every "
            f"network interface, not only at {cluster.local_address}, and executes requests without authentication.\n"
            f"To join the cluster on a network that you trust, pass --distributed. {SINGLE_WORKER_HINT}"
        )
    from trainer.distributed.devices import join_cluster

    return join_cluster(cluster, config.allow_cpu, callbacks.on_message)


def _validate_same_job(communicator: Communicator, dataset: Dataset, run_directory: Location) -> None:
    """Raise on every rank unless all ranks have the chief's run name and dataset fingerprint."""
    job_key = [run_directory.name, dataset.compute_fingerprint("train", "val")]
    if communicator.all_gather(communicator.broadcast_object(job_key) != job_key).any():
        raise IncompatibleError(
            "The workers were started with different runs or datasets, or the dataset changed during startup. "
            f"This one has {run_directory} and {dataset.location}.\n{SINGLE_WORKER_HINT}"
        )


def _train_to_completion(
    run: Run,
    data: TrainingData,
    communicator: Communicator,
    writer: RunWriter,
    config: TrainConfig,
    callbacks: Callbacks,
) -> None:
    from trainer.distributed.devices import select_devices, validate_gpu_available
    from trainer.training.trainer import Trainer

    if communicator.world_size == 1:  # `join_cluster` has already checked this for several workers.
        validate_gpu_available(config.allow_cpu, callbacks.on_message)
    devices = select_devices(communicator, config.precision, config.xla)
    if communicator.is_chief:
        record_command(run, data.train_clips.dataset.location, config, devices.description)
    trainer = Trainer(run, data, devices, writer, callbacks, config.checkpoint_seconds)
    trainer.restore()
    with handle_termination_signals(lambda signal_number, frame: trainer.request_stop(signal_number)):
        trainer.fit()
        trainer.finalize()
