"""Tests corpora and datasets on a real S3 server on loopback."""

import signal
import socket
import zipfile

import pytest
from PIL import Image

from lipreading import api
from lipreading.engine.planning.plan import MAX_IN_MEMORY_VIDEO_BYTES
from lipreading.storage.location import Location
from tests.support.commands import (
    ON_SPARK,
    extract_and_count,
    read_rows,
    render_video_bytes,
    run_command,
    run_expecting_error,
    run_json,
    start_command,
    wait_until,
    write_large_corpus,
    write_video,
)
from tests.support.s3 import Response, create_error_response


@pytest.fixture
def unreachable_address():
    """Provide a loopback address that refuses connections: its port is bound, and does not listen."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def write_one_video_corpus(directory):
    write_video(directory / "open" / "a.mp4")
    return directory


def test_extract_status_and_train_work_on_s3(store, tmp_path):
    for word in ("open", "up"):
        for split in ("train", "val"):
            for seed in range(2):
                store.put(f"corpus/{split}/{word}/clip #{seed}?.mp4", render_video_bytes(word, seed))
    for index in range(1001):  # These keys fill the first page of the listing, before the videos.
        store.put(f"corpus/train/open/a{index}.txt", b"")
    source = "s3://bucket/corpus"
    dataset = "s3://bucket/dataset"
    assert extract_and_count(source, dataset, env=store.env) == (8, 0, 0)
    store.put("corpus/val/up/clip #0?.mp4", render_video_bytes("up", 2))
    assert extract_and_count(source, dataset, env=store.env) == (1, 0, 7)
    assert run_json("status", dataset, "--verify", env=store.env)["cubes"] == 8
    assert not store.list_keys("dataset/_staging")
    result = run_json("train", dataset, tmp_path / "run", "--epochs", 2, "--model", "cnn3d-1", env=store.env)
    assert result["epochs"] == 2
    contents = [store.get(key) for key in store.list_keys("dataset/")]
    contents.append((tmp_path / "run" / "run.json").read_bytes())
    assert not any(b"dummy-" in content for content in contents)


def test_extract_stores_each_clip_once_on_s3_after_kill_and_takeover(store, tmp_path):
    video_count = 1000
    dataset = "s3://bucket/contended"
    arguments = [write_large_corpus(tmp_path, video_count), dataset, "--crop", "none", "--size", "8x8", *ON_SPARK]

    def start_and_wait_for_commit():
        initial_keys = set(store.list_keys("contended/cubes"))
        job = start_command("extract", *arguments, env=store.env)
        wait_until(lambda: set(store.list_keys("contended/cubes")) - initial_keys, job)
        return job

    killed_job = start_and_wait_for_commit()
    killed_job.kill()
    killed_job.communicate()
    assert 0 < run_json("status", dataset, "--verify", env=store.env)["cubes"] < video_count
    paused_job = start_and_wait_for_commit()
    paused_job.send_signal(signal.SIGSTOP)
    try:
        assert sum(extract_and_count(*arguments, env=store.env)) == video_count
    finally:
        paused_job.send_signal(signal.SIGCONT)
    assert "Another extraction" in paused_job.communicate()[1]
    assert paused_job.returncode == 1
    assert len(read_rows(store.download("contended", tmp_path / "copy"))) == video_count


@pytest.mark.parametrize(
    "response", [Response(200, b""), create_error_response(501, "NotImplemented")], ids=["ignored", "unsupported"]
)
def test_extract_fails_before_any_work_without_conditional_writes(response, store, proxy, tmp_path):
    def override_conditional_writes(request, forward):
        upstream_response = forward()
        return response if "If-None-Match" in request.headers else upstream_response

    proxy.handler = override_conditional_writes
    corpus = write_one_video_corpus(tmp_path)
    env_without_java = {"JAVA_HOME": str(tmp_path)}  # An attempt to start Spark would fail with another message.
    message = run_expecting_error("extract", corpus, "s3://bucket/unsafe", *ON_SPARK, env=env_without_java)
    assert "does not support If-None-Match" in message
    assert not store.list_keys("unsafe")


@pytest.mark.parametrize(
    ("case", "response", "expected_pattern"),
    [
        ("expired", create_error_response(400, "ExpiredToken"), "ExpiredToken.*renew them"),
        ("forbidden", create_error_response(403, "AccessDenied"), "AccessDenied.*renew them"),
        ("throttled", create_error_response(429, "TooManyRequests"), "TooManyRequests.*throttling"),
        ("decoding", create_error_response(400, "ExpiredToken"), "ExpiredToken.*renew them"),
    ],
)
def test_extract_reports_store_error_without_rejecting_clips(
    case, response, expected_pattern, spark, store, proxy, tmp_path
):
    # A large video is read to its end for its hash, and then again by the decoder.
    fails_in_decoder = case == "decoding"
    video = render_video_bytes("open", 0) + bytes(MAX_IN_MEMORY_VIDEO_BYTES if fails_in_decoder else 0)
    store.put(f"{case}/open/a.mp4", video)
    served_ranges = []

    def fail_video_reads(request, forward):
        if request.command != "GET" or not request.path.endswith(".mp4"):
            return forward()
        is_hashed = any(byte_range.endswith(f"-{len(video) - 1}") for byte_range in served_ranges)
        if is_hashed or not fails_in_decoder:
            return response
        served_ranges.append(request.headers["Range"])
        return forward()

    proxy.handler = fail_video_reads
    with pytest.raises(api.LipreadingError, match=f"(?s){expected_pattern}.*run the same command again"):
        api.extract(f"s3://bucket/{case}", tmp_path, crop="none")
    assert not read_rows(tmp_path, "rejects")
    proxy.reset()
    assert api.extract(f"s3://bucket/{case}", tmp_path).extracted == 1


def test_extract_fails_without_rejecting_clips_during_store_outage(store, proxy, tmp_path):
    for index in range(60):
        store.put(f"many/open/{index}.mp4", render_video_bytes("open", 0))
    dataset = tmp_path / "dataset"

    def disconnect_after_first_shard(request, forward):
        has_shard = any(dataset.glob("cubes/*/*")) or any(dataset.glob("_staging/*/cubes*"))
        return None if has_shard else forward()

    proxy.handler = disconnect_after_first_shard
    arguments = ["s3://bucket/many", dataset, "--crop", "none"]
    process = run_command("extract", *arguments, "--master", "local[1]", env={"AWS_MAX_ATTEMPTS": "1"})
    assert process.returncode == 1
    assert "run the same command again" in process.stderr
    assert "Traceback" not in process.stderr
    assert "dummy-" not in process.stderr
    assert not read_rows(dataset, "rejects")
    assert sum(extract_and_count(*arguments, env=store.env)) == len(read_rows(dataset)) == 60


def test_extract_uses_renewed_credentials_in_next_call(spark, proxy, tmp_path, monkeypatch):
    corpus = write_one_video_corpus(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(api.LipreadingError, match="renew them"):
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-invalid")
        api.extract(corpus, "s3://bucket/renewed", crop="none")
    assert api.extract(corpus, "s3://bucket/renewed", crop="none").extracted == 1


@pytest.mark.parametrize("operation", [Location.get_fingerprint, Location.get_size, Location.open])
def test_location_distinguishes_http_503_from_missing_file(operation, proxy):
    proxy.handler = lambda request, forward: Response(503 if "busy" in request.path else 404, b"")
    assert Location(f"http://127.0.0.1:{proxy.server_port}/missing.mp4").get_fingerprint() is None
    with pytest.raises(OSError, match="returned HTTP status 503"):
        operation(Location(f"http://127.0.0.1:{proxy.server_port}/busy.mp4"))


def test_status_reports_invalid_credentials_without_printing_them(store):
    env = {**store.env, "AWS_SECRET_ACCESS_KEY": "dummy-invalid"}
    message = run_expecting_error("status", "s3://bucket/any", env=env)
    assert "SignatureDoesNotMatch" in message
    assert "credentials" in message
    assert "dummy-" not in message


def test_output_is_written_to_s3_and_unsupported_urls_are_rejected(spark, store, proxy, unreachable_address, tmp_path):
    api.extract(write_one_video_corpus(tmp_path / "corpus"), "s3://bucket/previewed", crop="none")
    working_directory = tmp_path / "empty"
    working_directory.mkdir()
    preview = ["preview", "s3://bucket/previewed", "--out"]
    assert run_command(*preview, "s3://bucket/images/a.png", cwd=working_directory).returncode == 0
    assert Image.open(store.download("images", tmp_path) / "a.png").width > 1000
    assert "neither" in run_expecting_error(*preview, f"http://{unreachable_address}/a.png", cwd=working_directory)
    assert "lacks a slash" in run_expecting_error(*preview, "s3:/bucket/a.png", cwd=working_directory)
    assert "must be a local path" in run_expecting_error("demo", "--out", "s3://bucket/demo", cwd=working_directory)
    assert not list(working_directory.iterdir())


def test_extract_reads_fsspec_url_and_redacts_url_credentials(unreachable_address, tmp_path):
    with zipfile.ZipFile(tmp_path / "corpus.zip", "w") as archive:
        archive.write(write_video(tmp_path / "a.mp4"), "videos/a.mp4")
        archive.writestr("clips.csv", "path,label\nvideos/a.mp4,open\n")
    assert extract_and_count(f"zip://clips.csv::{tmp_path / 'corpus.zip'}", tmp_path / "dataset") == (1, 0, 0)
    url = f"http://anna:hunter2@{unreachable_address}/clips.csv?token=hunter2"
    process = run_command("extract", url, tmp_path / "other")
    assert process.returncode == 1
    assert "127.0.0.1" in process.stderr
    assert "hunter2" not in process.stderr
