"""Measures how well `review` detects label noise, and its cost on a large dataset. WORK caches the generated files.

python -m benchmarks.reviewing noise DATASET WORK [--seed 0] [--epochs 10]
python -m benchmarks.reviewing scale DATASET WORK [--clips 500000] [--repeats 3]
"""

import argparse
import itertools
import json
import os
import re
import shutil
import time
import uuid
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.browser import launch_chromium
from benchmarks.measurement import LIPREADING, MetricRecorder, measure_command
from lipreading.cli.output import print_table
from lipreading.corpus.clip import compute_clip_id
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.table.compaction import RowEdits, rewrite_shards
from lipreading.table.shard import Shard, StoredFile
from lipreading.table.transaction import TableWriter

_LABEL_NOISE_RATE = 0.03
_FILLED_CLIP_RATE = 0.03
_TOP_FRACTIONS = (0.025, 0.05, 0.1)
_VARIANTS_PER_LABEL = 10  # Expands GRID's 51 words to about the size of LRW's vocabulary.
_KEY_PRESS_COUNT = 100
_SCALE_METRIC_TITLES = {
    "cube_count": "cubes in the dataset",
    "shown_count": "cubes on the page",
    "write_seconds": "seconds to write the page",
    "peak_megabytes": "peak MB to write the page",
    "page_megabytes": "page size in MB",
    "load_seconds": "seconds until the first clip plays",
    "key_latency_ms": "ms from a key press to the next frame",
}


def measure_noise_detection(dataset: Path, work_directory: Path, seed: int, epoch_count: int) -> None:
    """Train on a copy of `dataset` with label noise, and count the noisy clips at the top of its review page."""
    noisy_dataset = work_directory / f"noisy-{seed}"
    run_directory = work_directory / f"run-{seed}"
    page = work_directory / f"page-{seed}.html"
    labels = _read_train_labels(dataset)
    if not noisy_dataset.exists():
        _write_noisy_copy(dataset, noisy_dataset, labels, seed)
    noisy_ids = {clip_id for clip_id, label in _read_train_labels(noisy_dataset).items() if label != labels[clip_id]}
    measure_command(*LIPREADING, "train", noisy_dataset, run_directory, "--epochs", epoch_count)
    measurement = measure_command(*LIPREADING, "review", noisy_dataset, "--run", run_directory, "--out", page)
    ranked_ids = re.findall(r'"clip_id":"(\w+)"', page.read_text("utf-8"))
    rows = []
    for fraction in _TOP_FRACTIONS:
        top_ids = ranked_ids[: int(fraction * len(ranked_ids))]
        rows.append([f"{fraction:.1%}", len(top_ids), len(noisy_ids.intersection(top_ids))])
    print_table(["top of the page", "clips", f"of the {len(noisy_ids)} noisy labels"], rows)
    print(f"Writing the page took {measurement.wall_seconds:.0f} s.")


def measure_scalability(dataset: Path, work_directory: Path, clip_count: int, repeat_count: int) -> None:
    """Replicate `dataset` to `clip_count` clips, and measure writing and using its review page."""
    large_dataset = work_directory / f"large-{clip_count}"
    page = work_directory / "large.html"
    if not large_dataset.exists():
        _replicate_dataset(Dataset.open(dataset), large_dataset, clip_count)
    recorder = MetricRecorder()
    for _ in range(repeat_count):
        measurement = measure_command(*LIPREADING, "review", large_dataset, "--out", page, "--json", watch_memory=True)
        result = json.loads(measurement.stdout)
        recorder.record(
            cube_count=result["cubes"],
            shown_count=result["shown_cubes"],
            write_seconds=measurement.wall_seconds,
            peak_megabytes=measurement.peak_megabytes["driver"],
            page_megabytes=result["bytes"] / 1e6,
            **_measure_browser_latency(page),
        )
    recorder.report([(title, name, None) for name, title in _SCALE_METRIC_TITLES.items()])


def _read_train_labels(dataset: Path) -> dict[str, str]:
    rows = Dataset.open(dataset).read_index(["clip_id", "label"], "train").to_pylist()
    return {row["clip_id"]: row["label"] for row in rows}


def _write_noisy_copy(dataset: Path, output_directory: Path, labels: dict[str, str], seed: int) -> None:
    rng = np.random.default_rng(seed)
    words = sorted(set(labels.values()))
    noisy_ids = rng.choice(sorted(labels), round(_LABEL_NOISE_RATE * len(labels)), replace=False).tolist()
    edits: RowEdits = {
        clip_id: {"label": str(rng.choice([word for word in words if word != labels[clip_id]]))}
        for clip_id in noisy_ids
    }
    copy = Dataset.open(shutil.copytree(dataset, output_directory))
    writer = TableWriter(copy, copy.log.commit_metadata[-1])
    old_shards = copy.list_shards("cubes", "train")
    writer.acquire_ownership()
    writer.commit(rewrite_shards(writer.staging, old_shards, edits), old_shards)
    writer.finish()


def _replicate_dataset(dataset: Dataset, output_directory: Path, clip_count: int) -> None:
    """Hard-link the data files of `dataset` under new index files, since copies of 500,000 clips would take 33 GB."""
    writer = TableWriter(Dataset.create(Location.parse(output_directory), dataset.settings), {})
    writer.acquire_ownership()
    job_id = writer.staging.job_id
    rng = np.random.default_rng(0)
    new_shards: list[Shard] = []
    for replica_index, shard in enumerate(itertools.cycle(dataset.list_shards("cubes"))):
        if sum(new_shard.row_count for new_shard in new_shards) >= clip_count:
            break
        assert shard.index
        name = uuid.uuid4().hex
        content = _build_replica_index(dataset.reader.read_table(shard.index), replica_index, rng)
        index_file = StoredFile(shard.index.path.replace(shard.name, name), len(content), zlib.crc32(content))
        data_file = replace(shard.data, path=shard.path.replace(shard.name, name))
        (writer.table.location / index_file.get_staged_path(job_id)).write_bytes(content)
        os.link((dataset.location / shard.path).path, output_directory / data_file.get_staged_path(job_id))
        new_shards.append(replace(shard, data=data_file, index=index_file))
    writer.commit(new_shards, [])
    writer.finish()


def _build_replica_index(index: pa.Table, replica_index: int, rng: np.random.Generator) -> bytes:
    """Return `index` as a Parquet file with unique ids, a new speaker, more labels, and some filled frames."""
    rows = index.to_pylist()
    for row in rows:
        row["source"] = f"{replica_index}/{row['source']}"
        row["speaker"] = f"s{replica_index}"
        row["clip_id"] = compute_clip_id(row["source"], row["start"], row["end"])
        row["label"] += str(rng.integers(_VARIANTS_PER_LABEL))
        row["filled_frames"] = int(rng.integers(1, 4)) if rng.random() < _FILLED_CLIP_RATE else 0
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, index.schema), sink)
    return bytes(sink.getvalue())


def _measure_browser_latency(page_file: Path) -> dict[str, float]:
    with launch_chromium() as browser:
        tab = browser.new_page(viewport={"width": 1440, "height": 900})
        start_time = time.monotonic()
        tab.goto(page_file.resolve().as_uri())
        # The player sets the width of a canvas when it draws the first frame.
        tab.locator(".card canvas[width]").first.wait_for(state="attached")
        load_time = time.monotonic()
        for _ in range(_KEY_PRESS_COUNT):
            tab.keyboard.press("x")
            tab.evaluate("new Promise(requestAnimationFrame)")
        key_latency_ms = 1000 * (time.monotonic() - load_time) / _KEY_PRESS_COUNT
        return {"load_seconds": load_time - start_time, "key_latency_ms": key_latency_ms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["noise", "scale"])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--clips", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.benchmark == "noise":
        measure_noise_detection(arguments.dataset, arguments.work, arguments.seed, arguments.epochs)
    else:
        measure_scalability(arguments.dataset, arguments.work, arguments.clips, arguments.repeats)


if __name__ == "__main__":
    main()
