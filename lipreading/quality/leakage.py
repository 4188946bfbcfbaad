"""Detects clips with duplicate content across splits, regardless of file names.

Two clips are duplicates if they cover the same time in the same video file, or if their cubes are identical, which
the index files show. They are near-duplicates if their signatures show that one is a re-encoded copy of the other.
"""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import FPS, CubeSettings, TaskType
from lipreading.corpus.clip import SPLITS
from lipreading.datasets.content_hash import parse_digests, parse_frame_rates, parse_repetition_flags
from lipreading.datasets.cubes import Dataset
from lipreading.quality.near_duplicates import SignedClips, find_near_duplicates
from lipreading.quality.signature_store import SignatureStore, compute_cube_keys
from lipreading.quality.timeline import Timeline

# The columns that identify the content of a clip. Runs store them in memory.parquet.
CONTENT_SCHEMA = pa.schema(
    [
        ("clip_id", pa.string()),
        ("source", pa.string()),
        ("label", pa.string()),
        ("speaker", pa.string()),
        ("video", pa.string()),  # The digest of the video file.
        ("from_ms", pa.int64()),  # The interval in which the word or sentence is spoken.
        ("to_ms", pa.int64()),
        ("crc32", pa.int64()),
        ("lip_movement", pa.float32()),
    ]
)
_COPIED_COLUMNS = ["clip_id", "source", "label", "speaker", "crc32", "lip_movement"]
_TIME_COLUMNS = ["content_hash", "time", "word_start", "word_end"]
_SPLIT_PAIRS = (("test", "train"), ("test", "val"), ("val", "train"))
_WORD_HALF_WIDTH_SECONDS = 0.1  # Repetitions of a word are further apart than this.
_MIN_HALF_WIDTH_SECONDS = 0.005  # Gives a nonempty interval to a word whose start equals its end.
_WHOLE_VIDEO_START_SECONDS = -1
_WHOLE_VIDEO_END_SECONDS = 10**6
_VIDEO_STRIDE_MS = 2**36  # About two years.
_MAX_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class Leak:
    """A val or test clip and its duplicate in an earlier split, which the public `twin_` fields describe."""

    clip_id: str
    source: str
    label: str
    split: str
    twin_id: str
    twin_source: str
    twin_split: str

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            clip_id=stored["clip_id"],
            source=stored["source"],
            label=stored["label"],
            split=stored["split"],
            twin_id=stored["twin_id"],
            twin_source=stored["twin_source"],
            twin_split=stored["twin_split"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "clip_id": self.clip_id,
            "source": self.source,
            "label": self.label,
            "split": self.split,
            "twin_id": self.twin_id,
            "twin_source": self.twin_source,
            "twin_split": self.twin_split,
        }


def find_leaks(dataset: Dataset, update_cache: bool = False) -> list[Leak]:
    """Return one leak for each duplicated clip of `dataset`, test clips first. A duplicate in train is preferred.

    `update_cache` stores the result and the signatures in `dataset`, so that later calls need not read its cubes.
    """
    store = SignatureStore(dataset, is_writable=update_cache)
    cached_leaks = store.read_leaks()
    if cached_leaks is not None:
        return [Leak.from_json(leak) for leak in cached_leaks]
    leaks = _search_leaks(dataset, store)
    store.write_leaks([leak.to_json() for leak in leaks])
    return leaks


def _search_leaks(dataset: Dataset, store: SignatureStore) -> list[Leak]:
    contents = {split: read_contents(dataset, split) for split in SPLITS}
    read_signatures = cache(lambda split: store.read_signatures(compute_cube_keys(contents[split])))
    leaks_by_id: dict[str, Leak] = {}
    for split, earlier_split in _SPLIT_PAIRS:
        if not len(contents[split]) or not len(contents[earlier_split]):
            continue
        duplicate_indices = find_copies(
            contents[split], read_signatures(split), contents[earlier_split], read_signatures(earlier_split)
        )
        row_indices = np.flatnonzero(duplicate_indices >= 0)
        clips = contents[split].select(["clip_id", "source", "label"]).take(row_indices)
        duplicates = contents[earlier_split].select(["clip_id", "source"]).take(duplicate_indices[row_indices])
        pairs = zip(clips.to_pylist(), duplicates.to_pylist(), strict=True)
        for clip, duplicate in sorted(pairs, key=lambda pair: pair[0]["source"]):
            leak = Leak(
                clip_id=clip["clip_id"],
                source=clip["source"],
                label=clip["label"],
                split=split,
                twin_id=duplicate["clip_id"],
                twin_source=duplicate["source"],
                twin_split=earlier_split,
            )
            leaks_by_id.setdefault(leak.clip_id, leak)
    return list(leaks_by_id.values())


def format_leaks(leaks: list[Leak]) -> list[str]:
    """Return terminal lines that count `leaks` and name a few videos for each pair of splits, or [] without leaks."""
    if not leaks:
        return []
    lines = []
    for (split, earlier_split), group in itertools.groupby(leaks, lambda leak: (leak.split, leak.twin_split)):
        source_pairs = [(leak.source, leak.twin_source) for leak in group]
        distinct_pairs = list(dict.fromkeys(source_pairs))
        subject = "clip is" if len(source_pairs) == 1 else "clips are"
        lines.append(f"{len(source_pairs):,} {split} {subject} also in {earlier_split}:")
        lines += [f"  {source!r}, as {duplicate!r}" for source, duplicate in distinct_pairs[:_MAX_EXAMPLE_COUNT]]
        if len(distinct_pairs) > _MAX_EXAMPLE_COUNT:
            lines.append(f"  and {len(distinct_pairs) - _MAX_EXAMPLE_COUNT:,} more")
    lines.append("`evaluate` excludes a run's training clips. To fix the dataset, delete the copies and use --prune.")
    return lines


def read_contents(dataset: Dataset, split: str | None) -> pa.Table:
    """Return a table of `CONTENT_SCHEMA` with one row for each row of `dataset.read_index` in `split`."""
    index, starts, ends = _INTERVAL_READERS[dataset.settings.task_type](dataset, split)
    midpoints = (starts + ends) / 2
    half_widths = np.maximum((ends - starts) / 2, _MIN_HALF_WIDTH_SECONDS)
    # An image sequence can be extracted at any --fps, so its times are converted to those at the default rate.
    ms_per_second = 1000 * (parse_frame_rates(index["content_hash"], FPS) / FPS)
    columns = {
        **{name: index[name] for name in _COPIED_COLUMNS},
        "video": parse_digests(index["content_hash"]),
        "from_ms": np.rint((midpoints - half_widths) * ms_per_second).astype(np.int64),
        "to_ms": np.rint((midpoints + half_widths) * ms_per_second).astype(np.int64),
    }
    return pa.table(columns, CONTENT_SCHEMA)


def find_duplicates(clips: pa.Table, candidates: pa.Table) -> np.ndarray:
    """Return the row index of a duplicate in `candidates` for each of `clips`, or -1. Both have `CONTENT_SCHEMA`."""
    cube_matches = pc.index_in(_build_cube_keys(clips), _build_cube_keys(candidates), skip_nulls=True)
    by_cube = np.asarray(cube_matches.fill_null(-1).to_numpy())
    has_common_video = pc.any(pc.is_in(candidates["video"], clips["video"].unique(), skip_nulls=True)).as_py()
    if not has_common_video:
        return by_cube
    by_interval = _match_intervals(clips, candidates)
    by_label = _match_intervals(_build_label_intervals(clips), _build_label_intervals(candidates))
    return np.select([by_cube >= 0, by_interval >= 0], [by_cube, by_interval], by_label)


def find_copies(
    clips: pa.Table, clip_signatures: np.ndarray, candidates: pa.Table, candidate_signatures: np.ndarray
) -> np.ndarray:
    """Return the result of `find_duplicates`, with a near-duplicate for each of `clips` that has no duplicate."""
    duplicate_indices = find_duplicates(clips, candidates)
    if (duplicate_indices >= 0).all() or not candidate_signatures.any():
        return duplicate_indices
    videos = pa.chunked_array([*clips["video"].chunks, *candidates["video"].chunks], pa.string())
    video_codes = videos.combine_chunks().dictionary_encode().indices.fill_null(-1).to_numpy()
    video_ids = np.where(video_codes < 0, len(videos) + np.arange(len(videos)), video_codes)
    near_indices = find_near_duplicates(
        SignedClips(clip_signatures, video_ids[: len(clips)], _compute_midpoints(clips)),
        SignedClips(candidate_signatures, video_ids[len(clips) :], _compute_midpoints(candidates)),
    )
    return np.where(duplicate_indices >= 0, duplicate_indices, near_indices)


def _compute_midpoints(contents: pa.Table) -> np.ndarray:
    midpoints: np.ndarray = (contents["from_ms"].to_numpy() + contents["to_ms"].to_numpy()) // 2
    return midpoints


def _read_word_intervals(dataset: Dataset, split: str | None) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Return the index of `split`, and the start and end of each word in seconds."""
    index = dataset.read_index([*_COPIED_COLUMNS, *_TIME_COLUMNS], split)
    times = index["time"].to_numpy()
    word_starts = index["word_start"].to_numpy()
    word_ends = index["word_end"].to_numpy()
    midpoints = times + 0.5 / FPS
    starts = np.where(np.isnan(word_starts), midpoints - _WORD_HALF_WIDTH_SECONDS, word_starts)
    ends = np.where(np.isnan(word_ends), midpoints + _WORD_HALF_WIDTH_SECONDS, word_ends)
    # The stored settings are used, so that a run which takes fewer frames finds the same leaks.
    frame_count = CubeSettings.from_json(dataset.metadata["cube"]).frames
    starts, ends = _clamp_to_cubes(starts, ends, times, frame_count)
    # The only word of a video may be located at another time in a copy, such as an LRW clip that has been renamed.
    is_whole_video = np.isnan(word_starts) & ~parse_repetition_flags(index["content_hash"])
    starts[is_whole_video] = _WHOLE_VIDEO_START_SECONDS
    ends[is_whole_video] = _WHOLE_VIDEO_END_SECONDS
    return index, starts, ends


def _read_sentence_intervals(dataset: Dataset, split: str | None) -> tuple[pa.Table, np.ndarray, np.ndarray]:
    """Return the index of `split`, and the start and end of each sentence in seconds."""
    index = dataset.read_index([*_COPIED_COLUMNS, *_TIME_COLUMNS, "frames"], split)
    starts, ends = _clamp_to_cubes(
        starts=index["word_start"].to_numpy(),
        ends=index["word_end"].to_numpy(),
        times=index["time"].to_numpy(),
        frame_counts=index["frames"].to_numpy(),
    )
    return index, starts, ends


_INTERVAL_READERS = {TaskType.CLASSIFICATION: _read_word_intervals, TaskType.TRANSCRIPTION: _read_sentence_intervals}


def _clamp_to_cubes(
    starts: np.ndarray, ends: np.ndarray, times: np.ndarray, frame_counts: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Limit `starts` and `ends` to the cubes that are centered on `times`. NaN becomes the limit of the cube."""
    cube_starts = times - frame_counts // 2 / FPS
    return np.fmax(starts, cube_starts), np.fmin(ends, cube_starts + frame_counts / FPS)


def _build_label_intervals(contents: pa.Table) -> pa.Table:
    """Return fixed-width intervals keyed by video and label, since two alignments of a short word may not overlap."""
    midpoints = _compute_midpoints(contents)
    half_width = round(1000 * _WORD_HALF_WIDTH_SECONDS)
    keys = pc.binary_join_element_wise(contents["video"], contents["label"], " ")
    return pa.table({"video": keys, "from_ms": midpoints - half_width, "to_ms": midpoints + half_width})


def _build_cube_keys(contents: pa.Table) -> pa.Array:
    """Return the key of each cube of `contents`, or null where only its checksum is known."""
    return pa.array(compute_cube_keys(contents), mask=np.isnan(contents["lip_movement"].to_numpy()))


def _match_intervals(clips: pa.Table, candidates: pa.Table) -> np.ndarray:
    """Return for each of `clips` a row of `candidates` such that either contains the other's midpoint, or -1.

    The cubes of adjacent words share frames, but neither word contains the other's midpoint.
    """
    matches = np.full(len(clips), -1)
    timeline = Timeline(clips["video"], _VIDEO_STRIDE_MS)
    queries = timeline.project_intervals(clips["video"], clips["from_ms"], clips["to_ms"])
    targets = timeline.project_intervals(candidates["video"], candidates["from_ms"], candidates["to_ms"])
    if not len(targets.row_indices):
        return matches
    query_midpoints = (queries.starts + queries.ends) // 2
    target_midpoints = (targets.starts + targets.ends) // 2

    # Find the first target whose midpoint follows the start of each query.
    midpoint_order = np.argsort(target_midpoints)
    positions = np.searchsorted(target_midpoints[midpoint_order], queries.starts, side="right")
    inner = midpoint_order.take(positions, mode="clip")
    contains_target = (queries.starts < target_midpoints[inner]) & (target_midpoints[inner] < queries.ends)

    # Find the target that ends last among those that start before the midpoint of each query.
    start_order = np.argsort(targets.starts)
    sorted_ends = targets.ends[start_order]
    maximal_targets = start_order[sorted_ends == np.maximum.accumulate(sorted_ends)]
    outer = maximal_targets.take(np.searchsorted(targets.starts[maximal_targets], query_midpoints) - 1, mode="clip")
    is_inside_target = (targets.starts[outer] < query_midpoints) & (query_midpoints < targets.ends[outer])

    choices = [targets.row_indices[outer], targets.row_indices[inner]]
    matches[queries.row_indices] = np.select([is_inside_target, contains_target], choices, -1)
    return matches
