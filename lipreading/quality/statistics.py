"""Computes the JSON summaries of `status`, from the transaction log, the index files and the cubes' signatures."""

import math
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import FPS, MIN_LIP_MOTION, TaskType
from lipreading.corpus.clip import BACKGROUND_LABEL, SPLITS
from lipreading.datasets.alignments import OMISSION_REASONS, AlignmentTable
from lipreading.datasets.cubes import Dataset
from lipreading.datasets.predictions import InferenceSettings, PredictionTable
from lipreading.errors import RejectReason
from lipreading.quality.leakage import find_leaks
from lipreading.quality.query import explode_labels
from lipreading.table.snapshot import Table
from lipreading.text.collation import sort_alphabetically
from lipreading.text.labels import normalize_label

_MAX_EXAMPLE_COUNT = 3
_MIN_FACELESS_FRACTION = 0.9
_MIN_CLIPS_VALUES = (1, 5, 20, 100, 500, 2000)  # The values of `extract --min-clips` whose effect is reported.
_INDEX_COLUMNS = ["source", "label", "word_start", "word_end", "lip_movement", "filled_frames"]


def summarize_dataset(dataset: Dataset) -> dict[str, Any]:
    task_type = dataset.settings.task_type
    cubes_by_split = {split: dataset.read_index(_INDEX_COLUMNS, split) for split in SPLITS}
    cubes = pa.concat_tables(cubes_by_split.values())
    word_counts = {
        split: _count_values(explode_labels(rows["label"], task_type)["word"]) for split, rows in cubes_by_split.items()
    }
    all_words: set[str] = set().union(*word_counts.values())
    rejects = _summarize_rejects(dataset)
    clip_count = len(cubes) + sum(rejects["rejects"].values())
    still_cubes = cubes.filter(pc.less(cubes["lip_movement"].cast(pa.float64()), MIN_LIP_MOTION))
    return {
        "cubes": len(cubes),
        **rejects,
        "kept": len(cubes) / clip_count if clip_count else None,
        "splits": {split: len(rows) for split, rows in cubes_by_split.items()},
        "words": {
            word: {split: word_counts[split][word] for split in SPLITS} for word in sort_alphabetically(all_words)
        },
        "mostly_faceless": has_high_no_face_rate(rejects["rejects"], clip_count, dataset.settings.crop),
        "words_without": {
            split: sort_alphabetically(all_words - word_counts[split].keys() - {BACKGROUND_LABEL}) for split in SPLITS
        },
        "excluded": sum(shard.row_count for shard in dataset.list_shards("excluded")),
        "still_lips": len(still_cubes),
        "still_examples": still_cubes.select(["source", "label"]).slice(0, _MAX_EXAMPLE_COUNT).to_pylist(),
        "with_filled_frames": int(np.count_nonzero(cubes["filled_frames"].to_numpy())),
        **_DURATION_SUMMARIZERS[task_type](dataset, cubes),
        "leaks": [leak.to_json() for leak in find_leaks(dataset)],
        "shards": len(dataset.list_shards("cubes")),
        "bytes": sum(file.size for shard in dataset.list_shards() for file in shard.files),
        "settings": dataset.settings.to_json(),
        "audio": dataset.has_audio,
        "labeled": dataset.is_labeled,
    }


def summarize_alignments(table: AlignmentTable) -> dict[str, Any]:
    rows = table.read_columns("words", ["word", "model_labelled"])
    videos = table.read_columns("receipts", list(OMISSION_REASONS))
    word_counts: Counter[str] = Counter()
    for word, count in _count_values(rows["word"]).items():
        word_counts[normalize_label(word)] += count  # `extract` counts normalized labels.
    words_by_frequency = sorted(sort_alphabetically(word_counts), key=lambda word: -word_counts[word])
    omission_counts = {reason: pc.sum(videos[reason]).as_py() for reason in OMISSION_REASONS}
    return {
        "rows": len(rows),
        "videos": len(videos),
        "language": table.language,
        "model_labelled": pc.sum(rows["model_labelled"]).as_py() or 0,
        "words": {word: word_counts[word] for word in words_by_frequency},
        "min_clips": _summarize_min_clips(word_counts),
        "left_out": {reason: count for reason, count in omission_counts.items() if count},
        **_summarize_rejects(table),
    }


def summarize_predictions(table: PredictionTable) -> dict[str, Any]:
    settings = table.settings
    rows = table.read_columns("predictions", ["source", "label", "word", "doubt"])
    # A video without events has only a completion record.
    sources = pa.concat_tables([rows.select(["source"]), table.read_columns("receipts", ["source"])])["source"]
    accepted_counts = _count_values(rows.filter(pc.is_null(rows["doubt"]))["word"])
    return {
        "rows": len(rows),
        "videos": len(pc.unique(sources)),
        "sure": accepted_counts.total(),
        "words": {word: accepted_counts[word] for word in sort_alphabetically(accepted_counts)},
        "doubts": _rank_values(rows["doubt"]),
        **_summarize_accuracy(rows, settings),
        **_summarize_rejects(table),
        "model": table.model_path,
        "settings": {
            "listen": settings.is_streaming,
            "threshold": settings.threshold,
            "words": list(settings.words),
            "sentences": settings.task_type is TaskType.TRANSCRIPTION,
            "grammar": settings.grammar,
        },
    }


def has_high_no_face_rate(reject_counts: dict[str, int], clip_count: int, crop: str) -> bool:
    """Return whether nearly all existing clips have no face, which suggests that the videos show only a mouth."""
    existing_count = max(clip_count - reject_counts.get(RejectReason.MISSING, 0), 1)
    return crop != "none" and reject_counts.get(RejectReason.NO_FACE, 0) >= _MIN_FACELESS_FRACTION * existing_count


def _summarize_accuracy(rows: pa.Table, settings: InferenceSettings) -> dict[str, Any]:
    """Return the top-1 accuracy of classified clips, over the labels that are in the model's vocabulary."""
    if settings.is_streaming or settings.task_type is TaskType.TRANSCRIPTION:
        return {"labelled": 0, "top1": None}
    labeled = rows.filter(pc.is_in(rows["label"], pa.array(settings.words)))
    return {"labelled": len(labeled), "top1": pc.mean(pc.equal(labeled["label"], labeled["word"])).as_py()}


def _summarize_min_clips(word_counts: Counter[str]) -> list[dict[str, int]]:
    summaries = []
    for min_clips in _MIN_CLIPS_VALUES:
        kept_counts = [count for count in word_counts.values() if count >= min_clips]
        if kept_counts:
            summaries.append({"min_clips": min_clips, "words": len(kept_counts), "clips": sum(kept_counts)})
    return summaries


def _summarize_rejects(table: Table) -> dict[str, Any]:
    rejects = table.read_columns("rejects", ["source", "label", "reason", "detail"])
    reject_counts = _rank_values(rejects["reason"])
    examples = {
        reason: rejects.filter(pc.equal(rejects["reason"], reason)).slice(0, _MAX_EXAMPLE_COUNT).to_pylist()
        for reason in reject_counts
    }
    return {"rejects": reject_counts, "reject_examples": examples}


def _summarize_word_durations(dataset: Dataset, cubes: pa.Table) -> dict[str, Any]:
    seconds = np.sort(pc.subtract(cubes["word_end"], cubes["word_start"]).drop_null().to_numpy().round(6))
    if not len(seconds):
        return {"word_seconds": None, "sentences": None}
    durations = {
        "min": seconds[0],
        "median": seconds[len(seconds) // 2],
        "max": seconds[-1],
        "longer_than_window": int(np.count_nonzero(seconds > dataset.settings.frames / FPS)),
        "frames_to_hold_all": math.ceil(round(seconds[-1] * FPS, 4)) | 1,  # An odd count has a center frame.
    }
    return {"word_seconds": durations, "sentences": None}


def _summarize_sentence_durations(dataset: Dataset, cubes: pa.Table) -> dict[str, Any]:
    if not len(cubes):
        return {"word_seconds": None, "sentences": None}
    seconds = dataset.read_frame_counts() / FPS
    durations = {"min": seconds.min(), "median": np.median(seconds), "max": seconds.max(), "total": seconds.sum()}
    timed_count = len(cubes) - cubes["word_start"].null_count
    return {"word_seconds": None, "sentences": {"seconds": durations, "timed": timed_count}}


_DURATION_SUMMARIZERS = {
    TaskType.CLASSIFICATION: _summarize_word_durations,
    TaskType.TRANSCRIPTION: _summarize_sentence_durations,
}


def _rank_values(column: pa.ChunkedArray) -> dict[str, int]:
    """Return the count of each value of `column`, by descending count and then by name."""
    return dict(sorted(_count_values(column).items(), key=lambda item: (-item[1], item[0])))


def _count_values(column: pa.ChunkedArray) -> Counter[str]:
    return Counter({entry["values"]: entry["counts"] for entry in pc.value_counts(column.drop_null()).to_pylist()})
