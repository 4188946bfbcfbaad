"""Tests of inference with an export, from Python and through `predict`."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lipreading.api import LipReader, iter_dataset
from lipreading.errors import (
    CorruptDataError,
    IncompatibleError,
    MissingDependencyError,
    NotFoundError,
    UnsupportedFormatError,
)
from lipreading.inference.backends.registry import open_model
from lipreading.inference.inputs import CUBE
from lipreading.inference.model import PROBABILITIES
from tests.compatibility.archives import extract_format_archive
from tests.support.commands import run_command, run_expecting_error, run_json, write_video

# The command and its decoder process both import this. It blocks the optional libraries, and injects decoder faults.
FAULT_INJECTION_SITECUSTOMIZE = """
import ctypes, sys
sys.modules.update(dict.fromkeys(["tensorflow", "keras", "petastorm", "pyspark", "trainer", "matplotlib"]))
import av
original_open = av.open
def open_with_faults(file, *args, **options):
    content = file.read(10**7)
    file.seek(0)
    if content.endswith(b"crash"):
        ctypes.string_at(0)
    while content.endswith(b"hang"):
        pass
    return original_open(file, *args, **options)
av.open = open_with_faults
"""


@pytest.fixture
def export(tmp_path):
    extract_format_archive(4, tmp_path)
    return tmp_path / "export"


def test_predict_runs_without_tensorflow_or_spark_and_continues_after_decoder_crash_or_timeout(export, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULT_INJECTION_SITECUSTOMIZE)
    videos = [write_video(tmp_path / f"{name}.mp4") for name in ("crash", "hang", "valid")]
    for video in videos[:2]:
        video.write_bytes(video.read_bytes() + video.stem.encode())
    options = ["--json", "--hang-seconds", 1, "--threshold", 0]
    process = run_command("predict", export, *videos, *options, env={"PYTHONPATH": str(tmp_path)})
    crash_result, hang_result, valid_result = json.loads(process.stdout)["videos"]
    assert process.returncode == 1
    assert "crashes the decoder" in crash_result["error"]
    assert "hangs the decoder" in hang_result["error"]
    expected = LipReader(export).predict(videos[2])
    assert [(entry["word"], entry["probability"]) for entry in valid_result["words"]] == expected.words
    assert valid_result["sure"]
    assert process.stderr == f"{open_model(export).metadata.caveat}\n"


def test_predict_applies_threshold_and_reports_invalid_arguments(export, tmp_path):
    video = write_video(tmp_path / "word.mp4")
    assert run_json("predict", export, video, "--threshold", 1)["videos"][0]["doubt"] == "low_probability"
    assert "before any video" in run_expecting_error("predict", video, export)
    assert "Correct --landmarks" in run_expecting_error("predict", export, video, "--landmarks", tmp_path / "absent")


def test_export_on_s3_matches_local_export_under_concurrent_calls(export, store, proxy, tmp_path):
    cubes = np.stack([row["cube"] for row in iter_dataset(tmp_path / "dataset")])
    expected = open_model(export).predict({CUBE: cubes})[PROBABILITIES]
    remote_model = open_model(store.upload(export, "litert-export"))
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda cube: remote_model.predict({CUBE: cube[None]})[PROBABILITIES], cubes))
    assert (np.concatenate(outputs) == expected).all()


def test_embed_asks_to_export_again_for_export_without_embeddings(export):
    model = open_model(export)
    assert model.metadata.embedding_size is None
    with pytest.raises(IncompatibleError, match="Export the run again"):
        model.embed({CUBE: np.zeros((1, *model.metadata.cube.shape), np.uint8)})


@pytest.mark.parametrize(
    ("overrides", "error_type", "message"),
    [
        ({"format_version": 99}, UnsupportedFormatError, "newer lipreading"),
        ({"calibration": None}, CorruptDataError, "model.json is corrupt"),
        ({"uses": ["depth"]}, CorruptDataError, "model.json is corrupt"),
        ({"known_faces": {"centres": [[1]], "radii": [1], "whitening": [[1]]}}, CorruptDataError, "json is corrupt"),
        ({"vocabulary": ["a", "b", "c"]}, CorruptDataError, "does not match model.json"),
    ],
)
def test_open_model_raises_for_invalid_metadata(export, overrides, error_type, message):
    file = export / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | overrides))
    with pytest.raises(error_type, match=message):
        open_model(export)


@pytest.mark.parametrize("byte_count", [1000, 0])
def test_open_model_raises_for_truncated_model_file(export, byte_count):
    file = export / "model.tflite"
    file.write_bytes(file.read_bytes()[:byte_count])
    with pytest.raises(CorruptDataError, match=r"model\.tflite cannot be loaded"):
        open_model(export)


def test_open_model_raises_for_missing_model_file_or_directory(export):
    (export / "model.tflite").unlink()
    with pytest.raises(NotFoundError, match=r"has no model\.tflite"):
        open_model(export)
    shutil.rmtree(export)
    with pytest.raises(NotFoundError, match="not a run or an export"):
        open_model(export)


def test_open_model_raises_when_litert_is_not_installed(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(MissingDependencyError, match="pip install ai-edge-litert"):
        open_model(export)
