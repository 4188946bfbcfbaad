"""Tests of detecting duplicate content across splits."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.datasets.cubes import Dataset
from lipreading.quality.leakage import CONTENT_SCHEMA, find_duplicates, find_leaks, format_leaks, read_contents
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, SMALL_SETTINGS, write_dataset

VIDEO = "a" * 32
OTHER_VIDEO = "b" * 32
# Each interval is (video, midpoint, half width).
INTERVALS = st.lists(st.tuples(st.sampled_from(["a", "b", None]), st.integers(-5, 30), st.integers(1, 12)), max_size=8)
_seeds = itertools.count()


def create_row(split, video=VIDEO, span=None, time=1.0, **columns):
    """Return a row with a unique random cube. `span` is the word's start and end, and then determines the time."""
    frame_count = columns.get("frames", SMALL_SETTINGS.frames)
    cube = np.random.default_rng(next(_seeds)).integers(0, 255, (frame_count, 32, 32))
    times = {"word_start": span[0], "word_end": span[1], "time": int(sum(span) * 12.5) / 25} if span else {"time": time}
    return {"label": "a", "split": split, "cube": cube, "content_hash": video, **times, **columns}


def find_leaks_in_rows(directory, *rows):
    return find_leaks(Dataset.open(write_dataset(directory, [rows])))


def build_content_table(intervals):
    rows = [
        {"video": video, "from_ms": midpoint - half_width, "to_ms": midpoint + half_width, "crc32": 0}
        for video, midpoint, half_width in intervals
    ]
    return pa.Table.from_pylist(rows, CONTENT_SCHEMA)


def test_find_leaks_reports_each_clip_once_with_its_duplicate_in_train(tmp_path):
    rows = [create_row(split, source=f"{split}/x.mp4") for split in ("train", "val", "test")]
    leaks = find_leaks_in_rows(tmp_path, *rows, create_row("test", OTHER_VIDEO))
    assert [(leak.source, leak.twin_source) for leak in leaks] == [
        ("test/x.mp4", "train/x.mp4"),
        ("val/x.mp4", "train/x.mp4"),
    ]
    assert format_leaks(leaks)[:2] == ["1 test clip is also in train:", "  'test/x.mp4', as 'train/x.mp4'"]


@pytest.mark.parametrize(
    ("train_columns", "test_columns", "is_leak"),
    [
        ({"span": (1.0, 1.3)}, {"span": (1.04, 1.32), "label": "b"}, True),
        ({"span": (0.9, 1.2)}, {"video": f"{VIDEO} in repetitions"}, True),
        ({"span": (1.0, 1.0)}, {"span": (1.0, 1.0)}, True),
        ({"video": f"{VIDEO} at 25.0 fps"}, {"video": f"{VIDEO} at 12.5 fps", "time": 2.0}, True),
        ({"span": (1.0, 1.05)}, {"span": (1.05, 1.08), "label": "b"}, False),  # Adjacent words with similar cubes.
        ({"span": (1.0, 1.06)}, {"span": (1.04, 1.1)}, True),  # Two alignments of one short word.
        ({"span": (1.0, 1.1)}, {"span": (1.1, 1.2)}, False),  # A repeated word.
        ({"video": f"{VIDEO} in repetitions"}, {"video": f"{VIDEO} in repetitions", "time": 1.4}, False),
        ({"span": (0.43, 0.73)}, {"time": 0.8}, True),  # An LRW clip, and a renamed copy without word times.
        ({"time": 0.2}, {"span": (3, 3.2)}, True),
        ({"span": (0, 9)}, {"span": (1.0, 1.3)}, False),  # The overlap is outside the first cube.
        ({"video": None}, {"video": None}, False),
    ],
)
def test_find_leaks_requires_same_time_in_same_video(train_columns, test_columns, is_leak, tmp_path):
    leaks = find_leaks_in_rows(tmp_path, create_row("train", **train_columns), create_row("test", **test_columns))
    assert len(leaks) == int(is_leak)


def test_find_duplicates_matches_identical_cube_but_not_checksum_collision(tmp_path):
    original = create_row("train")
    identical = create_row("test", OTHER_VIDEO, cube=original["cube"], lip_movement=0.1)
    colliding = create_row("test", OTHER_VIDEO, cube=original["cube"], lip_movement=0.1001)
    dataset = Dataset.open(write_dataset(tmp_path / "both", [[original, identical, colliding]]))
    assert find_duplicates(read_contents(dataset, "test"), read_contents(dataset, "train")).tolist() == [0, -1]
    assert format_leaks(find_leaks_in_rows(tmp_path / "only-train", original)) == []


def test_find_duplicates_matches_word_inside_unlabeled_segment(tmp_path):
    segment_rows = [create_row("train", f"{VIDEO} in segments", time=2.0, frames=50, label=None)]
    word_rows = [create_row("test", span=span) for span in ((1.5, 1.7), (3.5, 3.7))]
    segments = read_contents(Dataset.open(write_dataset(tmp_path / "a", [segment_rows], SMALL_SENTENCE_SETTINGS)), None)
    words = read_contents(Dataset.open(write_dataset(tmp_path / "b", [word_rows])), None)
    assert find_duplicates(words, segments).tolist() == [0, -1]
    assert find_duplicates(segments, words).tolist() == [0]


def test_find_duplicates_matches_word_with_enclosing_sentence(tmp_path):
    sentence_rows = [
        create_row("train", f"{VIDEO} timed 0123", (1.0, 2.0), frames=50),
        create_row("train", f"{OTHER_VIDEO} timed 4567", frames=50),
    ]
    word_rows = [create_row("test", video, span) for video in (VIDEO, OTHER_VIDEO) for span in ((1.0, 1.1), (2.0, 2.2))]
    sentence_dataset = Dataset.open(write_dataset(tmp_path / "sentences", [sentence_rows], SMALL_SENTENCE_SETTINGS))
    word_dataset = Dataset.open(write_dataset(tmp_path / "words", [word_rows]))
    sentences = read_contents(sentence_dataset, "train")
    words = read_contents(word_dataset, "test")
    assert find_duplicates(words, sentences).tolist() == [0, -1, 1, -1]
    assert find_duplicates(sentences, words).tolist() == [0, 2]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(INTERVALS, INTERVALS)
def test_find_duplicates_agrees_with_pairwise_comparison(clips, candidates):
    duplicate_indices = find_duplicates(build_content_table(clips), build_content_table(candidates))
    for (video, midpoint, half_width), duplicate_index in zip(clips, duplicate_indices, strict=True):
        expected_indices = [
            index
            for index, (other_video, other_midpoint, other_half_width) in enumerate(candidates)
            if video and other_video == video and abs(other_midpoint - midpoint) < max(other_half_width, half_width)
        ]
        assert duplicate_index in (expected_indices or [-1])
