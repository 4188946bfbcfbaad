"""Tests for jobs whose videos have the paths of stored ones."""

import shutil

import pytest

from lipreading import api
from lipreading.engine import replacements
from tests.support.commands import read_rows, write_manifest, write_video

VIDEO_PATH = "yes/IMG_0001.MOV"


def write_clip(corpus, seed, path=VIDEO_PATH):
    return write_video(corpus / path, seed=seed)


def count_replaced(source, dataset, **options):
    """Return `replaced` of a job, and assert that its dry run reports the same."""
    expected_count = api.extract(source, dataset, dry_run=True, **options).replaced
    assert api.extract(source, dataset, **options).replaced == expected_count
    return expected_count


@pytest.fixture
def dataset(tmp_path):
    write_clip(tmp_path / "day1", seed=0)
    api.extract(tmp_path / "day1", tmp_path / "dataset", crop="none", size="8x8")
    return tmp_path / "dataset"


@pytest.mark.parametrize("is_first_corpus_deleted", [False, True])
def test_extract_raises_when_second_corpus_has_other_video_at_same_path(is_first_corpus_deleted, dataset, tmp_path):
    write_clip(tmp_path / "day2", seed=1)
    if is_first_corpus_deleted:
        shutil.rmtree(tmp_path / "day1")
    files = sorted(dataset.rglob("*"))
    for options in ({}, {"dry_run": True}, {"prune": True}):
        with pytest.raises(api.InvalidInputError, match=r"IMG_0001\.MOV in .*day2 differs .*day1"):
            api.extract(tmp_path / "day2", dataset, **options)
    assert sorted(dataset.rglob("*")) == files
    assert count_replaced(tmp_path / "day2", dataset, force_replace=True) == 1


def test_extract_keeps_both_videos_when_manifest_has_absolute_path(dataset, tmp_path):
    video = write_clip(tmp_path / "day2", seed=1)
    assert count_replaced(write_manifest(tmp_path / "day2.csv", [(video, "yes")], "path,label"), dataset) == 0
    assert len({row["cube"] for row in read_rows(dataset)}) == 2


def test_extract_distinguishes_edit_from_conflict_when_both_corpora_are_stored(spark, dataset, tmp_path):
    write_clip(tmp_path / "day2", seed=1, path="yes/IMG_0002.MOV")
    assert count_replaced(tmp_path / "day2", dataset) == 0
    write_clip(tmp_path / "day2", seed=2, path="yes/IMG_0002.MOV")
    assert count_replaced(tmp_path / "day2", dataset) == 1
    write_clip(tmp_path / "day2", seed=1)
    with pytest.raises(api.InvalidInputError, match="--force-replace"):
        api.extract(tmp_path / "day2", dataset)


def test_extract_replaces_nothing_when_corpus_is_moved(dataset, tmp_path):
    rows = read_rows(dataset)
    shutil.rmtree(tmp_path / "day1")
    write_clip(tmp_path / "moved", seed=0)
    assert api.extract(tmp_path / "moved", dataset, dry_run=True).replaced == 0
    result = api.extract(tmp_path / "moved", dataset)
    assert (result.extracted, result.skipped, result.replaced) == (0, 1, 0)
    assert read_rows(dataset) == rows
    write_clip(tmp_path / "moved", seed=1)
    assert count_replaced(tmp_path / "moved", dataset) == 1


def test_replaced_counts_cube_once_when_two_new_clips_overlap_it(tmp_path):
    write_video(tmp_path / "a.mp4")
    manifest = write_manifest(tmp_path / "clips.csv", [("a.mp4", "a", "train", 0.2, 0.8)])
    assert count_replaced(manifest, tmp_path / "dataset", crop="none", size="8x8") == 0
    write_manifest(manifest, [("a.mp4", "a", "train", 0.2, 0.5), ("a.mp4", "b", "train", 0.5, 0.8)])
    assert count_replaced(manifest, tmp_path / "dataset") == 1


def test_dry_run_of_large_copy_hashes_only_videos_with_new_size(dataset, tmp_path, monkeypatch):
    edited_video = write_clip(tmp_path / "day1", seed=0, path="yes/IMG_0002.MOV")
    api.extract(tmp_path / "day1", dataset)
    edited_video.write_bytes(edited_video.read_bytes() + bytes(8))
    (tmp_path / "day1" / VIDEO_PATH).write_bytes(edited_video.read_bytes()[::-1][8:])
    assert api.extract(tmp_path / "day1", dataset, dry_run=True).replaced == 2
    monkeypatch.setattr(replacements, "_MAX_SAME_SIZE_VIDEOS_IN_DRY_RUN", 0)
    result = api.extract(tmp_path / "day1", dataset, dry_run=True)
    assert (result.replaced, result.to_check) == (1, 2)
