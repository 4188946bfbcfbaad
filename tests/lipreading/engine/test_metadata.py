"""Tests the job's counters, and the strings and keys that the engine stores."""

import hashlib
from collections import Counter

import pytest

from lipreading.corpus.scan import CorpusFile
from lipreading.datasets.cubes import Dataset
from lipreading.engine.metrics import JobMetrics
from lipreading.engine.persisted_options import resolve_options
from lipreading.engine.planning.listing import format_combined_fingerprint
from lipreading.storage.location import Location
from lipreading.table.transaction import TableWriter
from tests.support.datasets import SMALL_SETTINGS


def test_job_metrics_add_counts_and_counters():
    total = JobMetrics(skipped_count=1, rejects_by_reason=Counter(no_face=1))
    other = JobMetrics(skipped_count=2, pruned_count=3, rejects_by_reason=Counter(no_face=1, missing=4))
    total += other
    assert total == JobMetrics(skipped_count=3, pruned_count=3, rejects_by_reason=Counter(no_face=2, missing=4))
    assert other.rejects_by_reason == Counter(no_face=1, missing=4)


def test_job_metrics_raise_for_misspelled_counter():
    with pytest.raises(AttributeError):
        JobMetrics().skiped_count = 1


def test_combined_fingerprint_matches_stored_format():
    digest = hashlib.sha256(b"[File(path='a.srt', stamp='3:4', is_pictures=False)]").hexdigest()[:16]
    assert format_combined_fingerprint("1:2", [CorpusFile("a.srt", "3:4")]) == f"1:2 with {digest}"


@pytest.mark.parametrize(("video_fingerprint", "sidecar_fingerprint"), [("", "3:4"), ("1:2", "")])
def test_combined_fingerprint_is_empty_if_any_file_has_none(video_fingerprint, sidecar_fingerprint):
    assert format_combined_fingerprint(video_fingerprint, [CorpusFile("a.srt", sidecar_fingerprint)]) == ""


def test_resolve_options_applies_overrides_to_stored_options(tmp_path):
    source = Location.parse(tmp_path)
    table = Dataset.create(source / "dataset", SMALL_SETTINGS)
    stored = {"labelling": {"keep_case": True, "split_by": "video", "min_clips": 1}, "stage": {"fps": 15.0}}
    TableWriter(table, {"source": str(source), **stored}).acquire_ownership()
    inherited = resolve_options(table, source, stage_overrides={"fps": 15.0})
    assert inherited.to_json() == stored
    assert not inherited.has_changed

    changed = resolve_options(table, source, label_overrides={"min_clips": 2}, stage_overrides={"repetitions": True})
    assert changed.has_changed
    assert changed.to_json() == {
        "labelling": {"keep_case": True, "split_by": "video", "min_clips": 2},
        "stage": {"fps": 15.0, "repetitions": True},
    }
