"""Tests of joining a dataset's cubes to the confidence in alignment tables."""

import pytest

from lipreading.datasets.alignments import AlignmentTable
from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from lipreading.storage.location import Location
from lipreading.table.shard_writer import ShardWriter
from lipreading.table.transaction import TableWriter
from tests.lipreading.review.helpers import create_clip, read_page_data, write_clips, write_page

CLIPS = [
    create_clip("from a manifest"),
    create_clip("talk", "high", start=1.0, end=1.2),
    create_clip("talk", "low", start=1.2, end=1.5),
    create_clip("talk", "a whole sentence", start=5.0, end=7.0),
    create_clip("other talk", "medium", start=1.2, end=1.5),
]
ALIGNED_WORDS = [
    ("talk", 0.2, 0.4, 0.1),  # The first three words have no cube.
    ("talk", 3.0, 3.2, 0.1),
    ("third talk", 1.0, 1.2, 0.1),
    ("talk", 1.0, 1.2, 0.99),
    ("talk", 1.2, 1.5, 0.55),
    ("talk", 5.0, 5.5, 1.0),
    ("talk", 5.5, 6.0, 0.7),
    ("talk", 6.0, 7.0, 0.9),
]


def add_alignment_table(dataset, table_directory, words):
    """Write `words` to a new table, and record that table as a source of `dataset`."""
    writer = TableWriter(AlignmentTable.create(Location.parse(table_directory), "en"), {})
    writer.acquire_ownership()
    for shard_words in (words[::2], words[1::2]):
        shard_writer = ShardWriter(writer.staging)
        for source, start, end, confidence in shard_words:
            shard_writer.add_row("words", {"source": source, "start": start, "end": end, "confidence": confidence})
        writer.commit(shard_writer.finish(), [])
    TableWriter(Dataset.open(dataset), {"words_table": str(table_directory)}).acquire_ownership()
    return table_directory


def test_review_orders_by_alignment_confidence_from_latest_table(tmp_path):
    dataset = write_clips(tmp_path / "dataset", CLIPS)
    page = tmp_path / "review.html"
    add_alignment_table(dataset, tmp_path / "earlier", [("other talk", 1.2, 1.5, 0.9), ("talk", 1.0, 1.2, 0.2)])
    add_alignment_table(dataset, tmp_path / "later", ALIGNED_WORDS)
    assert write_page(dataset, page)["notes"] == []
    clips = read_page_data(page)["clips"]
    assert [(clip["label"], clip.get("confidence"), list(clip["issues"].values())) for clip in clips] == [
        ("low", 0.55, ["alignment 0.55"]),
        ("a whole sentence", 0.7, ["alignment 0.70"]),
        ("medium", 0.9, []),
        ("high", 0.99, []),
        ("a", None, []),
    ]


def test_review_warns_about_moved_table_and_accepts_its_new_path(tmp_path):
    dataset = write_clips(tmp_path / "dataset", CLIPS)
    page = tmp_path / "review.html"
    moved_table = add_alignment_table(dataset, tmp_path / "table", ALIGNED_WORDS).rename(tmp_path / "moved")
    result = write_page(dataset, page)
    assert (result["shown_cubes"], result["doubtful"]) == (5, 0)
    assert read_page_data(page)["metadata"]["warnings"][0].startswith(f"{tmp_path / 'table'} cannot be read")
    assert write_page(dataset, page, "--words-table", moved_table)["doubtful"] == 2
    with pytest.raises(LipreadingError, match=f"is not an? {AlignmentTable.display_name}"):
        write_page(dataset, page, "--words-table", tmp_path / "table")
