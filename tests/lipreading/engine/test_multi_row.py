"""Tests clips that produce any number of rows, on real Spark and with the selector of `extract`."""

import itertools
import shutil
from contextlib import suppress
from dataclasses import dataclass

import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.engine.config import JobConfig
from lipreading.engine.job import run_job
from lipreading.engine.persisted_options import resolve_options
from lipreading.engine.stage import MultiRowResult, Stage
from lipreading.errors import Rejected
from lipreading.stages.selection.selector import create_selector
from lipreading.storage.location import Location
from lipreading.table.transaction import TableWriter
from tests.support.commands import read_rows
from tests.support.datasets import SMALL_SETTINGS


@dataclass(frozen=True)
class LetterStage(Stage):
    """Emits a row for each letter of the file, and a reject for a question mark."""

    shard_kind = "cubes"

    def load(self):
        return None

    def emits_multiple_rows(self, clip):
        return True

    def process_video(self, file, video, clips, side_input):
        letters = file.read().decode()
        yield MultiRowResult(
            {letter: Rejected("no_face", "") if letter == "?" else {"cube": letter.encode()} for letter in letters}
        )


class LetterCorpus:
    def __init__(self, directory, letters_by_path):
        self.root = directory / "corpus"
        self.dataset = directory / "dataset"
        self.write_videos(letters_by_path)

    def write_videos(self, letters_by_path):
        for path, letters in letters_by_path.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(letters)

    def write_id_file(self, *ids):
        (self.root / "ids.txt").write_text("\n".join(ids))
        return str(self.root / "ids.txt")

    def run_job(self, *, label_overrides=None, exclude=None, readmit=None, **config_options):
        source = Location.parse(self.root)
        location = Location.parse(self.dataset)
        table = Dataset.find(location) or Dataset.create(location, SMALL_SETTINGS)
        options = resolve_options(table, source, label_overrides=label_overrides)
        stage = LetterStage({})
        selector = create_selector(
            table, options, words=None, stratify_by_label=True, emits_multiple_rows=stage.emits_multiple_rows
        )
        config = JobConfig(**config_options)
        return run_job(stage, source, table, config, options, selector=selector, exclude=exclude, readmit=readmit)

    def read_by_letter(self, column="clip_id"):
        rows = read_rows(self.dataset)
        assert len({row["cube"] for row in rows}) == len(rows)
        return {row["cube"].decode(): row[column] for row in rows}


def test_rows_of_one_clip_are_kept_repaired_and_replaced_together(spark, tmp_path):
    corpus = LetterCorpus(tmp_path, {"one/1.mp4": "abc?de", "two/1.mp4": "fg", "two/2.mp4": "hi", "none/1.mp4": ""})
    metrics = corpus.run_job().metrics
    assert (metrics.written_row_count, metrics.rejected_count) == (9, 1)
    assert metrics.multi_partition_clips_by_label == {"one": 1}
    ids = corpus.read_by_letter()
    splits = corpus.read_by_letter("split")
    assert [splits[letter] for letter in "abcde"] == ["train"] * 3 + ["val", "test"]
    assert splits["f"] == splits["g"] != splits["h"] == splits["i"]

    files = sorted(corpus.dataset.rglob("*"))
    assert corpus.run_job().metrics.skipped_count == 10
    assert sorted(corpus.dataset.rglob("*")) == files

    for file in [*corpus.dataset.glob("cubes/split=test/*"), *corpus.dataset.glob("_index/*")]:
        file.unlink()
    assert corpus.run_job().metrics.written_row_count == 5
    assert corpus.read_by_letter() == ids
    assert corpus.read_by_letter("split") == splits

    corpus.write_videos({"one/1.mp4": "axy"})
    (corpus.root / "two" / "2.mp4").unlink()
    assert corpus.run_job(prune=True).metrics.pruned_count == 2
    assert corpus.read_by_letter("split") == {"a": "train", "x": "val", "y": "test", "f": splits["f"], "g": splits["g"]}
    assert corpus.read_by_letter()["a"] == ids["a"]
    assert not read_rows(corpus.dataset, "rejects")
    assert len(read_rows(corpus.dataset, "_receipts")) == 3


def test_excluded_row_stays_deleted_until_readmitted(spark, tmp_path, monkeypatch):
    corpus = LetterCorpus(tmp_path, {"one/1.mp4": "abc", "one/2.mp4": "d"})
    corpus.run_job()
    ids = corpus.read_by_letter()
    original_commit = TableWriter.commit

    def interrupt_before_removal(writer, added, removed):
        if removed:
            raise KeyboardInterrupt
        original_commit(writer, added, removed)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TableWriter, "commit", interrupt_before_removal)
        corpus.run_job(exclude=corpus.write_id_file(ids["b"], ids["d"]))
    metrics = corpus.run_job().metrics
    assert (metrics.removed_count, metrics.written_row_count) == (2, 0)
    assert corpus.read_by_letter().keys() == {"a", "c"}

    shutil.rmtree(corpus.dataset / "_receipts")  # Both videos are then processed again.
    result = corpus.run_job(exclude=corpus.write_id_file(ids["b"], "0" * 32, "typo"))
    assert result.metrics.written_row_count == 2
    assert result.unknown_ids == ["0" * 32, "typo"]
    assert corpus.read_by_letter().keys() == {"a", "c"}

    corpus.run_job(readmit=corpus.write_id_file(ids["b"]))
    assert corpus.read_by_letter() == {letter: ids[letter] for letter in "abc"}


def test_min_clips_counts_rows_of_multi_row_clips(spark, tmp_path):
    corpus = LetterCorpus(tmp_path, {"many/1.mp4": "abc", "few/1.mp4": "de?"})
    result = corpus.run_job(label_overrides={"min_clips": 3})
    assert result.metrics.written_row_count == 3
    assert result.dropped_labels == {"few": 2}
    assert corpus.read_by_letter().keys() == set("abc")
    assert corpus.run_job(dry_run=True).metrics.to_process_count == 0
    corpus.write_videos({"few/2.mp4": "f"})
    assert not corpus.run_job().dropped_labels
    assert corpus.read_by_letter().keys() == set("abcdef")


def test_min_clips_withdraws_rare_word_when_job_is_interrupted_at_any_commit(tmp_path, monkeypatch):
    original_commit = TableWriter.commit
    remaining_commit_count = 0

    def commit_until_interrupt(writer, added, removed):
        nonlocal remaining_commit_count
        if not remaining_commit_count:
            raise KeyboardInterrupt
        remaining_commit_count -= 1
        original_commit(writer, added, removed)

    for commit_count in itertools.count():
        corpus = LetterCorpus(tmp_path / str(commit_count), {"many/1.mp4": "abc", "few/1.mp4": "de"})
        remaining_commit_count = commit_count
        is_finished = False
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(TableWriter, "commit", commit_until_interrupt)
            corpus.run_job(label_overrides={"min_clips": 3})
            is_finished = True
        assert corpus.run_job(label_overrides={"min_clips": 3}).dropped_labels == {"few": 2}
        assert corpus.read_by_letter().keys() == set("abc"), commit_count
        if is_finished:
            break

    # The rows of a finished job are no longer provisional, so a higher --min-clips keeps them.
    corpus.write_videos({"most/1.mp4": "wxyz"})
    corpus.run_job(label_overrides={"min_clips": 4})
    assert corpus.read_by_letter().keys() == set("abcwxyz")
