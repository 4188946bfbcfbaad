"""Measures the detection of re-encoded copies: its recall, its false matches, and its cost on large datasets.

`recall` re-encodes training videos of MANIFEST, whose clips are in DATASET, and searches the train split for their
clips. "Alone" gives each clip a video of its own, as in a corpus of single words. `false-matches` searches DATASET for
its own clips. `scale` distorts the signatures of DATASET into those of many speakers with 500 clips each.

    python -m benchmarks.near_duplicates recall DATASET --manifest MANIFEST [--videos 55]
    python -m benchmarks.near_duplicates false-matches DATASET
    python -m benchmarks.near_duplicates scale DATASET [--clips 500000]
"""

import argparse
import resource
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.reencoding import REENCODINGS
from lipreading.config import FPS
from lipreading.datasets.cubes import Dataset
from lipreading.features.cube import Cube
from lipreading.features.extractor import extract_cubes
from lipreading.quality.loudness_signatures import fill_loudness
from lipreading.quality.near_duplicates import SignedClips, find_near_duplicates
from lipreading.quality.signature_store import SignatureStore, compute_cube_keys
from lipreading.quality.signatures import LOUDNESS_INDEX, compute_signatures
from lipreading.vision.landmarks.download import find_landmark_model

_CLIPS_PER_SPEAKER = 500
_QUERY_FRACTION = 0.1  # LRW's val and test splits.
_COPY_COUNT = 1000


def read_clips(dataset: Dataset, split: str | None) -> SignedClips:
    index = dataset.read_index(["source", "time", "crc32", "lip_movement"], split)
    return SignedClips(
        SignatureStore(dataset).read_signatures(compute_cube_keys(index)),
        index["source"].combine_chunks().dictionary_encode().indices.to_numpy(),
        np.rint(1000 * index["time"].to_numpy()).astype(int),
    )


def measure_recall(dataset: Dataset, manifest: Path, video_count: int) -> None:
    originals = read_clips(dataset, "train")
    spans_by_source = defaultdict(list)
    for row in dataset.read_index(["source", "start", "end"], "train").to_pylist():
        spans_by_source[row["source"]].append((row["start"], row["end"]))
    sources = np.random.default_rng(1).permutation(sorted(spans_by_source))[:video_count]
    first_video_id = len(spans_by_source)
    frame_count = originals.signatures.shape[1]
    for kind_index, (name, reencoding) in enumerate(REENCODINGS.items()):
        cubes: list[Cube] = []
        video_ids: list[int] = []
        for video_id, source in enumerate(sources[kind_index :: len(REENCODINGS)], first_video_id):
            with tempfile.TemporaryDirectory() as directory:
                copy = Path(directory, f"copy{reencoding.suffix}")
                replace(reencoding, has_audio=True).write_copy(manifest.parent / source, copy)
                with copy.open("rb") as file:
                    spans = sorted(spans_by_source[source])
                    results = extract_cubes(file, spans, dataset.settings, find_landmark_model())
                    cubes += [cube for cube in results if isinstance(cube, Cube)]
            video_ids += [video_id] * (len(cubes) - len(video_ids))
        starts = [len(cube.pixels) // 2 - frame_count // 2 for cube in cubes]
        pixels = [cube.pixels[start : start + frame_count] for cube, start in zip(cubes, starts, strict=True)]
        signatures = compute_signatures(np.array(pixels))
        silent_signatures = signatures.copy()
        fill_loudness(signatures, [cube.audio_weights for cube in cubes])
        times_ms = np.array([round(1000 * cube.time) for cube in cubes])
        found_counts = [
            np.count_nonzero(find_near_duplicates(SignedClips(copies, ids, times_ms), originals) >= 0)
            for copies in (signatures, silent_signatures)
            for ids in (np.array(video_ids), first_video_id + np.arange(len(cubes)))
        ]
        print(
            f"{name}: {found_counts[0]} of {len(cubes)} in their videos, and {found_counts[1]} alone; "
            f"without audio, {found_counts[2]} and {found_counts[3]}",
            flush=True,
        )


def list_false_matches(dataset: Dataset) -> None:
    clips = read_clips(dataset, None)
    matches = find_near_duplicates(clips, clips)
    rows = dataset.read_index(["source", "label", "time"]).to_pylist()
    print(f"{np.count_nonzero(matches >= 0)} of {len(matches):,} clips match a clip of another file")
    for index in np.flatnonzero(matches >= 0):
        print(" ", rows[index], rows[matches[index]])


def measure_scale(dataset: Dataset, clip_count: int) -> None:
    rng = np.random.default_rng(0)
    real = read_clips(dataset, None).signatures.astype(np.float32)
    real[:, :, LOUDNESS_INDEX] = 0
    spread = np.sqrt(np.square(real).mean(axis=(0, 1)))
    signatures = np.empty((clip_count, *real.shape[1:]), np.int8)
    take_indices = np.empty(clip_count, int)
    for rows in rng.permutation(clip_count).reshape(-1, _CLIPS_PER_SPEAKER):
        take_indices[rows] = rng.choice(len(real), len(rows), replace=False)
        takes = real[take_indices[rows]]
        distorted = takes * rng.normal(1, 0.6, len(spread)) + rng.normal(0, 0.4, len(spread)) * spread
        signatures[rows] = np.rint(distorted * 100 / np.abs(distorted).max(axis=(1, 2), keepdims=True))
    signatures[:, :, LOUDNESS_INDEX] = rng.integers(1, 128, signatures.shape[:2], np.int8)
    query_count = int(_QUERY_FRACTION * clip_count)
    originals = signatures[query_count : query_count + _COPY_COUNT]
    signatures[:_COPY_COUNT] = np.roll(originals, 1, axis=1) + rng.integers(-1, 1, originals.shape)
    take_indices[:_COPY_COUNT] = take_indices[query_count : query_count + _COPY_COUNT]
    ids = np.arange(clip_count)
    times_ms = np.full(clip_count, 14 * 1000 // FPS)
    start_time = time.process_time()
    matches = find_near_duplicates(
        SignedClips(signatures[:query_count], ids[:query_count], times_ms[:query_count]),
        SignedClips(signatures[query_count:], ids[query_count:], times_ms[query_count:]),
    )
    is_false_match = (matches >= 0) & (take_indices[:query_count] != take_indices[query_count + matches])
    print(
        f"{clip_count:,} clips: {time.process_time() - start_time:.1f} s of CPU, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB at most, "
        f"{np.mean(matches[:_COPY_COUNT] == np.arange(_COPY_COUNT)):.1%} of the copies found, "
        f"{np.count_nonzero(is_false_match)} matches of different takes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["recall", "false-matches", "scale"])
    parser.add_argument("dataset", type=Dataset.open)
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--videos", type=int, default=55)
    parser.add_argument("--clips", type=int, default=500_000)
    options = parser.parse_args()
    if options.measurement == "recall":
        measure_recall(options.dataset, options.manifest, options.videos)
    elif options.measurement == "scale":
        measure_scale(options.dataset, options.clips)
    else:
        list_false_matches(options.dataset)


if __name__ == "__main__":
    main()
