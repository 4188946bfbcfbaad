"""The contract that every writable storage backend must meet."""

import uuid

import pytest

from lipreading.errors import InvalidArgumentError
from lipreading.storage import s3_range_reads
from lipreading.storage.arguments import parse_writable_location
from lipreading.storage.base import get_fingerprint_size
from tests.support.datasets import write_word_dataset
from trainer.api import make_feed


@pytest.fixture(params=["path", "file", "s3"])
def root(request, tmp_path):
    if request.param == "s3":
        request.getfixturevalue("proxy")
    urls = {"path": tmp_path, "file": f"file://{tmp_path}", "s3": f"s3://bucket/{uuid.uuid4().hex}"}
    return parse_writable_location(urls[request.param], "DATASET")


def test_put_if_absent_keeps_first_content(root):
    (root / "log/0.json").put_if_absent(b"first")
    with pytest.raises(FileExistsError):
        (root / "log/0.json").put_if_absent(b"second")
    assert (root / "log/0.json").read_bytes() == b"first"


def test_read_range_returns_slice_or_raises_for_missing_file(root):
    (root / "digits").write_bytes(b"0123456789")
    assert (root / "digits").read_range(2, 5) == b"234"
    with pytest.raises(FileNotFoundError):
        (root / "missing").read_range(2, 5)


def test_listing_is_sorted_and_has_fingerprints(root):
    for name in ("c", "a", "b"):
        (root / name).write_bytes(b"12345")
    assert root.list_names_after("a") == ["b", "c"]
    assert [entry.fingerprint for entry in root.list_entries()] == [(root / name).get_fingerprint() for name in "abc"]
    assert get_fingerprint_size((root / "a").get_fingerprint()) == 5
    assert (root / "missing").list_entries() == []
    assert (root / "missing").get_fingerprint() is None


def test_move_files_is_idempotent(root):
    (root / "staging/a[1]*").write_bytes(b"content")
    for _ in range(2):
        root.move_files({"staging/a[1]*": "data/a"})
    assert (root / "data/a").read_bytes() == b"content"
    assert (root / "staging").list_entries() == []


def test_remove_tree_removes_nested_files(root):
    (root / "outer/inner/file").write_bytes(b"content")
    (root / "outer").remove_tree()
    assert not (root / "outer").exists()


def test_unregistered_scheme_is_read_only():
    with pytest.raises(InvalidArgumentError, match="DATASET must be a path or an s3:// URL"):
        parse_writable_location("memory://dataset", "DATASET")


@pytest.mark.parametrize(("bucket", "is_answered"), [("/bucket/", True), ("/absent/", False)])
def test_loader_reads_presigned_urls_and_falls_back_to_s3fs(store, proxy, tmp_path, bucket, is_answered, monkeypatch):
    fetch_range = s3_range_reads.fetch_range
    responses = []

    def record_response(url, start, stop):
        responses.append(fetch_range(url.replace("/bucket/", bucket), start, stop))
        return responses[-1]

    def read_batches(dataset):
        return [cubes.numpy().tobytes() for cubes, _ in make_feed(dataset)]

    monkeypatch.setattr(s3_range_reads, "fetch_range", record_response)
    dataset = write_word_dataset(tmp_path / "dataset")
    assert read_batches(store.upload(dataset, f"signed-{is_answered}")) == read_batches(dataset)
    assert set(map(bool, responses)) == {is_answered}
