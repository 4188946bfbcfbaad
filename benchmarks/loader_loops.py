"""The loops that `benchmarks.training` times, each in a separate process. Each prints one JSON object.

python -m benchmarks.loader_loops NAME ARGUMENT...
"""

import itertools
import json
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from benchmarks.interfaces.baselines import iter_cube_batches

_MIN_SECONDS = 6
_WARMUP_BATCHES = 20


def _measure_throughput(iter_batch_sizes: Callable[[int], Iterable[int]]) -> dict[str, float]:
    """Return clips per wall second and per CPU second, over whole epochs of `iter_batch_sizes(epoch_index)`."""
    sum(itertools.islice(iter_batch_sizes(0), _WARMUP_BATCHES))
    start_time = time.monotonic()
    start_cpu_time = time.process_time()
    clip_count = 0
    epoch_index = 0
    while time.monotonic() - start_time < _MIN_SECONDS:
        epoch_index += 1
        clip_count += sum(iter_batch_sizes(epoch_index))
    return {
        "rate": clip_count / (time.monotonic() - start_time),
        "cpu_rate": clip_count / (time.process_time() - start_cpu_time),
    }


def measure_pyarrow(dataset_path: str) -> dict[str, float]:
    return _measure_throughput(lambda epoch_index: map(len, iter_cube_batches(dataset_path)))


def measure_loader(dataset_path: str) -> dict[str, float]:
    """Return the throughput of the training data loader with the default recipe."""
    from lipreading.datasets.cubes import Dataset
    from trainer.runtime.allocator import limit_malloc_arenas

    limit_malloc_arenas()
    from trainer.config.options import TrainConfig
    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.loader import DataShardSpec, TrainingDataLoader
    from trainer.tasks.registry import get_task
    from trainer.training.run_planner import plan_run

    dataset = Dataset.open(dataset_path)
    config = plan_run(TrainConfig(), dataset, dataset.location / "no-run").config
    clips = ClipDataset(dataset, "train", config.vocabulary)
    collator = get_task(config.task_type).create_collator(clips, config.recipe)
    loader = TrainingDataLoader(clips, collator, config.recipe, 0, DataShardSpec())

    def iter_batch_sizes(epoch_index: int) -> Iterator[int]:
        for [(cubes, _)] in loader.iter_packed_batches(loader.plan_epoch(epoch_index)):
            yield cubes.shape[0]

    return _measure_throughput(iter_batch_sizes)


def measure_memory(dataset_path: str, run_path: str, epoch_count: str) -> dict[str, Any]:
    """Return the peak resident memory of training at the end of each epoch, in megabytes."""
    from trainer import api

    peak_megabytes = []

    def record_peak(record: dict[str, Any]) -> None:
        peak_megabytes.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)

    api.train(dataset_path, run_path, record_peak, epochs=int(epoch_count))
    return {"peaks": peak_megabytes}


_LOOPS: dict[str, Callable[..., dict[str, Any]]] = {
    "pyarrow": measure_pyarrow,
    "feed": measure_loader,
    "memory": measure_memory,
}

if __name__ == "__main__":
    print(json.dumps(_LOOPS[sys.argv[1]](*sys.argv[2:])))
