"""Writes review pages in process, and parses them without a browser."""

import json
import re

import numpy as np
from click.testing import CliRunner

from lipreading.cli.review import review
from lipreading.corpus.clip import compute_clip_id
from lipreading.table.shard_writer import ShardWriter
from tests.support.datasets import SMALL_SETTINGS, create_table_writer, write_dataset


def create_clip(source, label="a", split="train", **columns):
    return {
        "clip_id": compute_clip_id(source, columns.get("start"), columns.get("end")),
        "source": source,
        "label": label,
        "split": split,
        "cube": np.zeros(SMALL_SETTINGS.shape),
        **columns,
    }


def write_clips(dataset_directory, clips, settings=SMALL_SETTINGS):
    """Write `clips` to a dataset and return its directory. A clip that has a `reason` becomes a reject."""
    cubes = [clip for clip in clips if "reason" not in clip]
    write_dataset(dataset_directory, [cubes[::2], cubes[1::2]], settings)
    writer = create_table_writer(dataset_directory)
    writer.acquire_ownership()
    shard_writer = ShardWriter(writer.staging)
    for clip in clips:
        if "reason" in clip:
            shard_writer.add_row("rejects", {"detail": "extraction failed", **clip})
    writer.commit(shard_writer.finish(), [])
    writer.finish()
    return dataset_directory


def write_page(dataset, page, *options):
    """Run `review`, and return its JSON output."""
    arguments = [str(argument) for argument in (dataset, "--out", page, "--json", *options)]
    return json.loads(CliRunner().invoke(review, arguments, catch_exceptions=False).stdout)


def read_page_data(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.read_text("utf-8"))[1])


def read_page_sources(page):
    return [clip["source"] for clip in read_page_data(page)["clips"]]
