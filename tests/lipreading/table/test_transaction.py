"""Commits under crashes, concurrent jobs and storage faults."""

import errno
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lipreading.api import iter_dataset
from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import ConcurrentWriteError, LipreadingError
from lipreading.storage.errors import describe_error
from lipreading.table.compaction import MAX_SMALL_SHARDS, plan_final_compaction, rewrite_shards
from lipreading.table.shard import Shard, StoredFile
from lipreading.table.shard_writer import MAX_SHARD_BYTES, ShardWriter
from tests.support.commands import copy_directory, read_rows
from tests.support.datasets import create_table_writer
from tests.support.s3 import Response, create_error_response

SETTINGS = CubeSettings(frames=2, height=8, width=8)


def upsert_clips(directory, names, label):
    """Run one job that inserts or replaces the clips `names`, and then compacts small shards."""
    writer = create_table_writer(directory, SETTINGS)
    with writer.create_sentinel_file():
        writer.recover()
        writer.acquire_ownership()
        shard_writer = ShardWriter(writer.staging)
        shared_columns = {"label": label, "split": "train", "cube": bytes(SETTINGS.cube_bytes)}
        for name in names:
            shard_writer.add_row("cubes", {"clip_id": name, "source": name, **shared_columns})
        table = writer.table
        old = [
            s for s in table.list_shards() if set(names) & set(table.reader.read_table(s.index)["clip_id"].to_pylist())
        ]
        rewritten_shards = [
            new for shard in old for new in rewrite_shards(writer.staging, [shard], dict.fromkeys(names))
        ]
        writer.commit(shard_writer.finish() + rewritten_shards, old)
        for group in plan_final_compaction(table.list_shards()):
            writer.commit(rewrite_shards(writer.staging, group, {}), group)
        writer.finish()


def get_labels_by_id(rows):
    return {row["clip_id"]: row["label"] for row in rows}


class SimulatedCrash(BaseException):
    pass


def test_commit_is_atomic_when_interrupted_at_any_file_operation(tmp_path, monkeypatch):
    old = dict.fromkeys("abcd", "old")
    new = {"a": "old", "d": "old"} | dict.fromkeys("bce", "new")
    outcomes = []
    for operation_count in itertools.count():
        directory = tmp_path / str(operation_count)
        upsert_clips(directory, "ab", "old")
        upsert_clips(directory, "cd", "old")
        remaining = iter(range(operation_count))

        def wrap_with_crash(operation, remaining=remaining):
            def call(*arguments, **options):
                if next(remaining, None) is None:
                    raise SimulatedCrash
                return operation(*arguments, **options)

            return call

        with monkeypatch.context() as patch:
            for name in ("link", "replace", "remove", "fsync"):
                patch.setattr(os, name, wrap_with_crash(getattr(os, name)))
            try:
                upsert_clips(directory, "bce", "new")
                break
            except SimulatedCrash:
                pass
        read_rows(directory)  # Asserts that the files are complete and the ids are unique.
        assert Dataset.open(directory).verify() == ([], ([], []))
        outcomes.append(get_labels_by_id(iter_dataset(directory)))
        assert outcomes[-1] in (old, new)
        upsert_clips(directory, "bce", "new")
        assert get_labels_by_id(read_rows(directory)) == new and not list((directory / "_staging").iterdir())
    assert old in outcomes and new in outcomes


@settings(max_examples=10)
@given(
    st.lists(st.sets(st.sampled_from("abcdefghijklmnopqrstuvwxyz"), min_size=1, max_size=3), min_size=15, max_size=25)
)
def test_compaction_bounds_shard_count_and_keeps_latest_rows(increments):
    with tempfile.TemporaryDirectory() as temp_directory:
        expected = {}
        for index, names in enumerate(increments):
            upsert_clips(Path(temp_directory), sorted(names), str(index))
            expected |= dict.fromkeys(names, str(index))
        assert get_labels_by_id(read_rows(Path(temp_directory))) == expected
        assert len(Dataset.open(temp_directory).list_shards()) <= MAX_SMALL_SHARDS


def test_acquire_ownership_fails_for_second_concurrent_job(tmp_path):
    first = create_table_writer(tmp_path)
    second = create_table_writer(tmp_path)
    first.acquire_ownership()
    with pytest.raises(ConcurrentWriteError):
        second.acquire_ownership()


def test_commit_raises_when_staged_file_is_missing(tmp_path):
    upsert_clips(tmp_path, "ab", "old")
    writer = create_table_writer(tmp_path)
    writer.acquire_ownership()
    [rewritten] = rewrite_shards(writer.staging, writer.table.list_shards(), {"a": None})
    (tmp_path / rewritten.data.get_staged_path(writer.staging.job_id)).unlink()
    with pytest.raises(LipreadingError, match="was deleted before its commit"):
        writer.commit([rewritten], writer.table.list_shards())
    assert get_labels_by_id(iter_dataset(tmp_path)) == {"a": "old", "b": "old"}


def test_open_rejects_newer_format_version(tmp_path):
    upsert_clips(tmp_path, "a", "word")
    metadata_file = tmp_path / "_dataset.json"
    metadata_file.write_text(
        metadata_file.read_text().replace('"format_version": 2', f'"format_version": {Dataset.format_version + 1}')
    )
    with pytest.raises(LipreadingError, match="newer"):
        Dataset.open(tmp_path)


@pytest.mark.parametrize(
    "path_template", ["{}", "cubes/{name}", "cubes/split=val/{name}", "{}.bak", "cubes/cubes/a/{name}"]
)
@pytest.mark.parametrize("later_job_count", [0, 12])  # The second case has a log checkpoint.
def test_recover_quarantines_restored_copy_of_removed_shard(path_template, later_job_count, tmp_path):
    directory = tmp_path / "dataset"
    upsert_clips(directory, "ab", "old")
    [shard] = Dataset.open(directory).list_shards()
    backup = copy_directory(directory, tmp_path / "earlier")
    upsert_clips(directory, "a", "new")
    for _ in range(later_job_count):
        upsert_clips(directory, "c", "new")
    path = path_template.format(shard.path, name=f"{shard.name} (1).parquet")
    (directory / path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(backup / shard.path, directory / path)
    assert Dataset.open(directory).verify() == ([], ([path], []))
    assert create_table_writer(directory).recover() == [path]
    assert get_labels_by_id(read_rows(directory)).items() >= {"a": "new", "b": "old"}.items()
    assert [file.read_bytes() for file in (directory / "_damaged").iterdir()] == [(backup / shard.path).read_bytes()]


def test_snapshot_tolerates_concurrent_commit(tmp_path):
    upsert_clips(tmp_path, "ab", "old")
    snapshot = Dataset.open(tmp_path)
    upsert_clips(tmp_path, "a", "new")
    assert snapshot.verify() == ([], ([], []))
    assert sorted(snapshot.read_with_retry(lambda dataset: dataset.read_index(["label"]))["label"].to_pylist()) == [
        "new",
        "old",
    ]


def test_log_state_is_equal_with_valid_corrupt_or_missing_checkpoint(tmp_path):
    for index in range(25):
        upsert_clips(tmp_path, "abcdefghijklmno"[index % 15], str(index))
    checkpoint_file = tmp_path / "_log" / "summary.json.gz"

    def read_log_state():
        log = Dataset.open(tmp_path).log
        return (
            log.commit_count,
            log.last_commit,
            list(log.active_shards.items()),
            log.removed_names,
            log.commit_metadata,
        )

    expected_state = read_log_state()
    content = checkpoint_file.read_bytes()
    for corrupt_content in (b"", content[:100], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        checkpoint_file.write_bytes(corrupt_content)
        assert read_log_state() == expected_state
    checkpoint_file.unlink()
    assert read_log_state() == expected_state
    create_table_writer(tmp_path).recover()
    (tmp_path / "_log" / "00000003.json").unlink()
    assert read_log_state() == expected_state


def test_open_on_s3_reads_only_commits_after_checkpoint(store, proxy, tmp_path):
    writer = create_table_writer(tmp_path)
    writer.acquire_ownership()
    for _ in range(118):
        writer.commit([], [])
    assert Dataset.open(store.upload(tmp_path, "long-log")).log.commit_count == 119
    assert len(proxy.requests) == 19 + 3


@given(st.lists(st.integers(1, MAX_SHARD_BYTES), max_size=200))
def test_final_compaction_leaves_at_most_one_small_shard(sizes):
    def create_shard(name, size):
        return Shard("cubes", "train", 1, 1, StoredFile(name, size, 0), None)

    shards = [create_shard(str(index), size) for index, size in enumerate(sizes)]
    while groups := plan_final_compaction(shards, shards):
        merged = [create_shard(f"{group[0].path}+", sum(item.data.size for item in group)) for group in groups]
        shards = [item for item in shards if not any(item in group for group in groups)] + merged
    remaining = sorted(item.data.size for item in shards)
    assert sum(remaining) == sum(sizes) and all(
        MAX_SHARD_BYTES / 2 <= size <= MAX_SHARD_BYTES for size in remaining[1:]
    )


def test_commit_requires_hard_links_only_within_one_directory(tmp_path, monkeypatch):
    def link(source, target, real_link=os.link):
        if os.path.dirname(source) != os.path.dirname(target) or "exfat" in target:
            raise OSError(errno.EPERM, "Operation not permitted")
        real_link(source, target)

    monkeypatch.setattr(os, "link", link)
    upsert_clips(tmp_path / "beegfs", "a", "word")
    assert get_labels_by_id(read_rows(tmp_path / "beegfs")) == {"a": "word"}
    assert not list((tmp_path / "beegfs").rglob(".*"))
    with pytest.raises(LipreadingError, match="does not support hard links"):
        upsert_clips(tmp_path / "exfat", "a", "word")


def test_acquire_ownership_on_s3_fails_for_second_concurrent_job(proxy):
    first = create_table_writer("s3://bucket/concurrent")
    second = create_table_writer("s3://bucket/concurrent")
    first.acquire_ownership()
    with pytest.raises(ConcurrentWriteError):
        second.acquire_ownership()


@pytest.mark.parametrize("fault", ["conflict", "throttling", "lost-response"])
def test_commit_on_s3_retries_transient_fault(fault, proxy):
    faulted_requests = set()

    def handle_request(request, forward):
        if request.command == "GET" or (request.command, request.path) in faulted_requests:
            return forward()
        faulted_requests.add((request.command, request.path))
        if fault == "throttling":
            return create_error_response(503, "SlowDown")
        if "If-None-Match" not in request.headers:
            return forward()
        if fault == "conflict":
            return create_error_response(409, "ConditionalRequestConflict")
        forward()
        return None

    proxy.handler = handle_request
    upsert_clips(f"s3://bucket/{fault}", "ab", "old")
    proxy.reset()
    assert get_labels_by_id(iter_dataset(f"s3://bucket/{fault}")) == {"a": "old", "b": "old"}
    assert any("_log" in path for _, path in faulted_requests)


def test_commit_on_s3_exposes_no_duplicate_rows_when_delete_is_denied(store, proxy, tmp_path):
    upsert_clips("s3://bucket/undeletable", "ab", "old")
    [shard] = Dataset.open("s3://bucket/undeletable").list_shards()
    delete_result = (
        f"<DeleteResult><Error><Key>undeletable/{shard.path}</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    )
    responses = {"POST": Response(200, delete_result.encode()), "DELETE": create_error_response(403, "AccessDenied")}
    proxy.handler = lambda request, forward: responses.get(request.command) or forward()
    with pytest.raises(OSError) as failure:
        upsert_clips("s3://bucket/undeletable", "a", "new")
    assert "AccessDenied" in describe_error(failure.value) and "permission" in describe_error(failure.value)
    assert get_labels_by_id(read_rows(store.download("undeletable", tmp_path))) == {"a": "old", "b": "old"}
