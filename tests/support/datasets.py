"""Datasets written directly with the dataset writer, for tests of the trainer that need no video."""

from dataclasses import replace

import cv2
import numpy as np

from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.table.compaction import rewrite_shards
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter

SMALL_SETTINGS = CubeSettings(frames=5, height=32, width=32)


def create_table_writer(directory, settings=SMALL_SETTINGS):
    location = Location.parse(directory)
    dataset = Dataset.find(location) or Dataset.create(location, settings)
    return TableWriter(dataset, {"source": str(location), "labelling": {"keep_case": False, "split_by": "video"}})


def write_dataset(directory, shards, settings=SMALL_SETTINGS):
    """Commit each list of rows in `shards`. A row needs at least label, split and cube."""
    writer = create_table_writer(directory, settings)
    writer.acquire_ownership()
    for shard_index, rows in enumerate(shards):
        shard_writer = ShardWriter(writer.staging)
        for index, row in enumerate(rows):
            name = f"{writer.staging.job_id}-{shard_index}-{index}"
            defaults = {"clip_id": name, "source": name, "time": 1.0, "lip_movement": 0.1, "filled_frames": 0}
            shard_writer.add_row("cubes", defaults | row | {"cube": row["cube"].astype(np.uint8).tobytes()})
        writer.commit(shard_writer.finish(), [])
    writer.finish()
    return directory


def compact_dataset(directory, edits=None):
    """Merge each split's shards in reverse order, as `extract` might, and apply `edits` by clip_id."""
    writer = create_table_writer(directory)
    writer.acquire_ownership()
    old_shards = writer.table.list_shards("cubes")
    writer.commit(rewrite_shards(writer.staging, old_shards[::-1], edits or {}), old_shards)
    writer.finish()
    return directory


def generate_word_rows(words, clips_per_word, split, seed=0):
    """Yield rows that are easy to classify: each word brightens a different frame."""
    rng = np.random.default_rng(seed)
    for _ in range(clips_per_word):
        for index, word in enumerate(words):
            cube = rng.integers(90, 110, SMALL_SETTINGS.shape)
            cube[index % SMALL_SETTINGS.frames, 8:24, 8:24] += 100
            weights = rng.uniform(0.9, 1.1, SMALL_SETTINGS.frames).tolist()
            yield {
                "label": word,
                "split": split,
                "cube": cube,
                "audio_weights": weights,
                "word_start": 0.97,
                "word_end": 1.07,
            }


def generate_speaker_rows(speaker, words, clips_per_word, split):
    """Yield word rows with an added smooth pattern that simulates the face of `speaker`."""
    pattern = cv2.resize(np.random.default_rng(speaker).uniform(-80, 40, (6, 6)), SMALL_SETTINGS.shape[1:])
    for row in generate_word_rows(words, clips_per_word, split, [speaker, *split.encode()]):
        yield row | {"speaker": f"s{speaker}", "cube": (row["cube"] + pattern).astype(np.uint8)}


def write_word_dataset(directory, words=("a", "b", "c"), clips_per_word=16):
    sizes = {"train": clips_per_word, "val": 4, "test": 4}
    return write_dataset(
        directory, [list(generate_word_rows(words, size, split, size)) for split, size in sizes.items()]
    )


SMALL_SENTENCE_SETTINGS = replace(SMALL_SETTINGS, frames=VARIABLE_LENGTH)


def generate_sentence_rows(words, count, split, timed=True, max_words=5):
    """Yield sentences in which each word brightens different pixel rows for five frames. Adjacent words differ."""
    rng = np.random.default_rng([count, *split.encode()])
    for _ in range(count):
        steps = rng.integers(1, len(words), rng.integers(1, max_words + 1))
        word_indices = (rng.integers(len(words)) + np.cumsum(steps)) % len(words)
        ends = rng.integers(2, 8) + np.cumsum(rng.integers(7, 10, len(word_indices)))
        starts = ends - 5
        cube = rng.integers(90, 110, (ends[-1] + rng.integers(2, 8), *SMALL_SETTINGS.shape[1:]))
        for index, start, end in zip(word_indices, starts, ends, strict=True):
            cube[start:end, 8 * index : 8 * index + 8] += 100
        times = {
            "word_starts": starts / 25,
            "word_ends": ends / 25,
            "word_start": starts[0] / 25,
            "word_end": ends[-1] / 25,
        }
        yield {
            "label": " ".join(words[index] for index in word_indices),
            "split": split,
            "cube": cube,
            "frames": len(cube),
            "time": len(cube) // 2 / 25,
            "lip_movements": [0.1] * len(cube),
        } | (times if timed else {})


def write_sentence_dataset(directory, words=("a", "b", "c"), timed=True, count=48):
    sizes = {"train": count, "val": 10, "test": 10}
    shards = [list(generate_sentence_rows(words, size, split, timed)) for split, size in sizes.items()]
    return write_dataset(directory, shards, SMALL_SENTENCE_SETTINGS)
