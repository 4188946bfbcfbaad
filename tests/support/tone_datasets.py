"""Datasets whose audio is predictable from their pixels: the position of a bright band selects each frame's tone."""

import numpy as np

from lipreading.config import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipreading.datasets.cubes import Dataset
from lipreading.storage.location import Location
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, SMALL_SETTINGS

_BAND_HEIGHT = 8
_TONE_FREQUENCIES = np.array([300, 900, 2000, 5000])
WORD_BANDS = {"a": [0, 1, 2, 1, 0], "b": [3, 2, 0, 2, 3], "c": [1, 3, 3, 0, 2]}


def synthesize_tones(band_indices):
    """Return int16 audio of shape (frames, samples) with the tone of each of `band_indices`."""
    times = np.arange(SAMPLES_PER_FRAME) / SAMPLE_RATE
    return (8000 * np.sin(2 * np.pi * _TONE_FREQUENCIES[band_indices, None] * times)).astype(np.int16)


def create_tone_row(band_indices, split, rng, label=None):
    cube = rng.integers(90, 110, (len(band_indices), *SMALL_SETTINGS.shape[1:])).astype(np.uint8)
    for frame, band_index in zip(cube, band_indices, strict=True):
        frame[_BAND_HEIGHT * band_index : _BAND_HEIGHT * (band_index + 1)] += 100
    return {"label": label, "split": split, "cube": cube.tobytes(), "audio": synthesize_tones(band_indices).tobytes()}


def write_audio_rows(directory, rows, settings=SMALL_SETTINGS, is_labeled=True):
    dataset = Dataset.create(Location.parse(directory), settings, has_audio=True, is_labeled=is_labeled)
    writer = TableWriter(dataset, {"source": str(directory), "labelling": {"keep_case": False, "split_by": "video"}})
    writer.acquire_ownership()
    shard_writer = ShardWriter(writer.staging)
    for index, row in enumerate(rows):
        defaults = {"clip_id": f"clip-{index}", "source": f"clip-{index}", "time": 1.0, "lip_movement": 0.1}
        shard_writer.add_row("cubes", defaults | row)
    writer.commit(shard_writer.finish(), [])
    writer.finish()
    return directory


def write_tone_words(directory):
    rng = np.random.default_rng(0)
    splits = ["train"] * 8 + ["val"] * 7 + ["test"] * 2
    rows = [create_tone_row(bands, split, rng, word) for split in splits for word, bands in WORD_BANDS.items()]
    return write_audio_rows(directory, rows)


def write_tone_segments(directory, frame_counts, label=None):
    """Write one train segment for each of `frame_counts`, and two val segments. Without `label`, it is unlabeled."""
    rng = np.random.default_rng(0)
    rows = []
    for split, counts in {"train": frame_counts, "val": frame_counts[:2]}.items():
        for frame_count in counts:
            row = create_tone_row(rng.integers(len(_TONE_FREQUENCIES), size=frame_count), split, rng, label)
            rows.append(row | {"frames": frame_count, "lip_movements": [0.1] * frame_count})
    return write_audio_rows(directory, rows, SMALL_SENTENCE_SETTINGS, is_labeled=label is not None)
