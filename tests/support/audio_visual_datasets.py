"""Datasets whose audio is a function of each frame's pixels, so that a test can check that both stay in step."""

import numpy as np

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, SMALL_SETTINGS, generate_sentence_rows, generate_word_rows

WORDS = ("a", "b", "c")
TONE_AMPLITUDE = 8000


def find_bright_frames(cubes):
    """Return whether each frame of `cubes` shows a word."""
    return np.asarray(cubes).max(axis=(-2, -1)) > 150


def synthesize_audio(cube, frequencies):
    """Return a tone at each frame's entry of `frequencies` for the bright frames of `cube`, and silence elsewhere."""
    times = np.arange(len(cube) * SAMPLES_PER_FRAME).reshape(len(cube), -1) / SAMPLE_RATE
    tones = TONE_AMPLITUDE * np.sin(2 * np.pi * np.reshape(frequencies, (-1, 1)) * times)
    return (tones * find_bright_frames(cube)[:, None]).astype(np.int16)


def write_audio_dataset(directory, rows, settings=SMALL_SETTINGS):
    """Commit `rows`, each with at least label, split, cube and audio."""
    location = Location.parse(directory)
    job = {"source": str(location), "labelling": {"keep_case": False, "split_by": "video"}}
    writer = TableWriter(Dataset.create(location, settings, has_audio=True), job)
    writer.acquire_ownership()
    shard_writer = ShardWriter(writer.staging)
    for index, row in enumerate(rows):
        defaults = {"clip_id": str(index), "source": str(index), "time": 1.0, "lip_movement": 0.1, "filled_frames": 0}
        blobs = {"cube": row["cube"].astype(np.uint8).tobytes(), "audio": row["audio"].tobytes()}
        shard_writer.add_row("cubes", defaults | row | blobs)
    writer.commit(shard_writer.finish(), [])
    writer.finish()
    return directory


def write_audio_word_dataset(directory):
    rows = [
        row | {"audio": synthesize_audio(row["cube"], 500 * (1 + WORDS.index(row["label"])))}
        for split, size in {"train": 16, "val": 4, "test": 5}.items()
        for row in generate_word_rows(WORDS, size, split, size)
    ]
    return write_audio_dataset(directory, rows)


def write_audio_sentence_dataset(directory, min_words=1):
    rows = [
        row | {"audio": synthesize_audio(row["cube"], 500 * (1 + row["cube"][:, ::8, 0].argmax(axis=1)))}
        for split, size in {"train": 60, "val": 15, "test": 20}.items()
        for row in generate_sentence_rows(WORDS, size, split, max_words=6)
        if len(row["label"].split()) >= min_words
    ]
    return write_audio_dataset(directory, rows, SMALL_SENTENCE_SETTINGS)
