"""Tests of Petastorm's own readers on a dataset, through the compatibility module."""

import re
import subprocess
import sys
import zlib

import numpy as np
import pytest

import trainer.data.petastorm_compat  # noqa: F401

# isort: split
from petastorm import TransformSpec, make_batch_reader
from petastorm.predicates import in_lambda
from petastorm.workers_pool.thread_pool import ThreadPool

from lipreading.config import CubeSettings
from lipreading.errors import InvalidArgumentError, NotFoundError
from tests.support.commands import CHECKOUT, build_environment, wait_until
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, generate_sentence_rows, write_dataset

SETTINGS = CubeSettings()
TRAIN_CLIP_COUNT = 70
IMPORT_AFTER_LOADER_SCRIPT = """
import sys
from lipreading.datasets.cubes import Dataset
from trainer.data.clip_dataset import ClipDataset
from trainer.data.vocabulary import Vocabulary

assert "petastorm" not in sys.modules
clips = ClipDataset(Dataset.open(sys.argv[1]), "train", Vocabulary(("a", "b")))
list(clips.iter_cubes(clips.rows))

from petastorm import make_batch_reader

assert not {"pyarrow.filesystem", "pyarrow.hdfs", "distutils.version"} & sys.modules.keys()
with make_batch_reader(f"file://{sys.argv[1]}/cubes/split=train") as reader:
    print(sum(len(batch.cube) for batch in reader))
"""


def create_row(index, split):
    """Return a row whose pixels equal `index`. Only rows 0, 2 and 4 have a speaker and audio weights."""
    row = {"clip_id": str(index), "label": "ab"[index % 2], "split": split, "cube": np.full(SETTINGS.shape, index)}
    if index in (0, 2, 4):
        row |= {"speaker": "s1", "audio_weights": [0.5] * SETTINGS.frames}
    return row


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    train_rows = [create_row(index, "train") for index in range(TRAIN_CLIP_COUNT)]
    shards = [train_rows[:50], train_rows[50:], [create_row(TRAIN_CLIP_COUNT, "val")]]
    return write_dataset(tmp_path_factory.mktemp("petastorm") / "dataset", shards, SETTINGS)


def read_rows(url, **options):
    with make_batch_reader(url, workers_count=2, **options) as reader:
        return [
            dict(zip(batch._fields, values, strict=True)) for batch in reader for values in zip(*batch, strict=True)
        ]


def test_petastorm_is_importable_after_loader_epoch(dataset):
    command = [sys.executable, "-c", IMPORT_AFTER_LOADER_SCRIPT, dataset]
    output = subprocess.check_output(command, env=build_environment(), text=True, timeout=240)
    assert output.splitlines()[0] == str(TRAIN_CLIP_COUNT)


def test_batch_reader_reads_every_row_and_fills_nulls(dataset):
    rows = read_rows(f"file://{dataset}/cubes")
    assert sorted(int(row["clip_id"]) for row in rows) == list(range(TRAIN_CLIP_COUNT + 1))
    for row in rows:
        index = int(row["clip_id"])
        assert row["cube"] == bytes([index]) * SETTINGS.cube_bytes
        assert zlib.crc32(row["cube"]) == row["crc32"]
        assert row["split"] == ("train" if index < TRAIN_CLIP_COUNT else "val")
        assert row["speaker"] == ("s1" if index in (0, 2, 4) else "")
        assert row["audio_weights"].tolist() == [0.5 if index in (0, 2, 4) else 1.0] * SETTINGS.frames


def test_batch_reader_pads_variable_length_lists_with_nan(tmp_path):
    expected_rows = [
        *generate_sentence_rows("abc", 5, "train", timed=True),
        *generate_sentence_rows("abc", 9, "train", timed=False),
    ]
    write_dataset(tmp_path, [expected_rows], SMALL_SENTENCE_SETTINGS)
    rows = sorted(read_rows(f"file://{tmp_path}/cubes"), key=lambda row: int(row["clip_id"].rpartition("-")[2]))
    for row, expected in zip(rows, expected_rows, strict=True):
        assert row["cube"] == expected["cube"].astype(np.uint8).tobytes()
        assert row["word_starts"][~np.isnan(row["word_starts"])].tolist() == list(expected.get("word_starts", []))


def test_batch_reader_supports_filters_predicates_transforms_and_sharding(dataset):
    url = f"file://{dataset}/cubes"
    fields = ["clip_id", "label", "split"]
    assert [row["split"] for row in read_rows(url, schema_fields=fields, filters=[("split", "=", "val")])] == ["val"]
    predicate = in_lambda(["label"], lambda labels: labels == "b")
    assert [row["label"] for row in read_rows(url, schema_fields=fields, predicate=predicate)] == ["b"] * 35
    transform = TransformSpec(lambda frame: frame.assign(label=frame["label"].str.upper()))
    assert {row["label"] for row in read_rows(url, schema_fields=fields, transform_spec=transform)} == {"A", "B"}
    shards = [read_rows(url, schema_fields=fields, cur_shard=rank, shard_count=2) for rank in range(2)]
    assert sorted(int(row["clip_id"]) for rows in shards for row in rows) == list(range(TRAIN_CLIP_COUNT + 1))


def test_batch_reader_reads_from_s3(dataset, store):
    storage_options = {
        "key": store.env["AWS_ACCESS_KEY_ID"],
        "secret": store.env["AWS_SECRET_ACCESS_KEY"],
        "endpoint_url": store.env["AWS_ENDPOINT_URL"],
    }
    [row] = read_rows(f"{store.upload(dataset, 'for-petastorm')}/cubes/split=val", storage_options=storage_options)
    assert row["audio_weights"].tolist() == [1.0] * SETTINGS.frames


def test_batch_reader_raises_when_url_or_filters_are_invalid(dataset):
    with pytest.raises(NotFoundError, match="split=test"):
        make_batch_reader(f"file://{dataset}/cubes/split=test")
    with pytest.raises(InvalidArgumentError, match="partition columns"):
        make_batch_reader(f"file://{dataset}/cubes", filters=[("label", "=", "a")])


def test_batch_reader_returns_items_submitted_between_end_of_epoch_checks(dataset, monkeypatch):
    all_workers_done = ThreadPool.all_workers_done
    stale_results = [True]  # The first check saw idle workers, just before the ventilator submitted its items.
    with make_batch_reader(f"file://{dataset}/cubes", schema_fields=["clip_id"]) as reader:
        wait_until(reader.ventilator.completed)
        monkeypatch.setattr(
            ThreadPool,
            "all_workers_done",
            lambda pool: stale_results.pop() if stale_results else all_workers_done(pool),
        )
        assert sum(len(batch.clip_id) for batch in reader) == TRAIN_CLIP_COUNT + 1


def test_documented_petastorm_examples_read_dataset(dataset, tmp_path):
    page = (CHECKOUT / "docs" / "integrations.md").read_text("utf-8")
    section = page.partition("\n## Petastorm\n")[2].partition("\n## ")[0]
    script_path = tmp_path / "example.py"
    script_path.write_text("\n".join(re.findall("```python(.*?)```", section, re.DOTALL)))
    command = [sys.executable, script_path]
    output = subprocess.check_output(command, cwd=dataset.parent, env=build_environment(), text=True, timeout=240)
    numpy_batch_sizes = re.findall(r"^\((\d+), 11, 60, 100\) \(\1, 11\) \['(?:s1)?'", output, re.MULTILINE)
    assert sum(map(int, numpy_batch_sizes)) == TRAIN_CLIP_COUNT
    assert re.findall(r"^\((\d+), 11, 60, 100\) \(\1, 11\) \(\1,\)$", output, re.MULTILINE) == ["32", "32", "6"]
