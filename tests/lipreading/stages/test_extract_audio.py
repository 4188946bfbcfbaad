"""Tests for `extract --audio`."""

import json

import numpy as np
import pytest

from lipreading import api
from lipreading.config import FPS, SAMPLES_PER_FRAME
from lipreading.datasets.cubes import Dataset
from lipreading.synthetic.corpus import write_video as encode_video
from lipreading.table.shard import CorruptShardError
from tests.support.commands import read_rows, run_json_in_process, write_manifest, write_video

SMALL_CUBES = {"crop": "none", "size": "8x8"}
FRAME_COUNT = 75
FLASH_INDICES = (2, 21, 44, 71)


def write_flashing_video(path):
    """Write a video whose frames at FLASH_INDICES are white and have a tone. The others are black and silent."""
    is_flash = np.isin(np.arange(FRAME_COUNT), FLASH_INDICES)
    frames = [np.full((64, 64, 3), 255 * flag, np.uint8) for flag in is_flash]
    tone = 0.5 * np.sin(np.arange(FRAME_COUNT * SAMPLES_PER_FRAME) / 3)
    encode_video(path, frames, (tone * is_flash.repeat(SAMPLES_PER_FRAME)).astype(np.float32))


def read_verified_rows(directory):
    dataset = Dataset.open(directory)
    return [row for shard in dataset.list_shards("cubes") for row in dataset.iter_rows(shard)]


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audio")
    write_flashing_video(directory / "flashes.mp4")
    write_video(directory / "silent.mp4")
    rows = [("flashes.mp4", "flash", "train", index / FPS, (index + 3) / FPS) for index in FLASH_INDICES]
    return write_manifest(directory / "clips.csv", [*rows, ("silent.mp4", "open", "train", 0.4, 0.8)])


@pytest.mark.parametrize("options", [{"frames": 11}, {"frames": 12}, {"sentences": True}])
def test_audio_is_in_step_with_frames_and_changes_no_pixel(options, manifest, tmp_path):
    result = api.extract(manifest, tmp_path / "audio", audio=True, **options, **SMALL_CUBES)
    assert (result.extracted, result.rejects_by_reason) == (4, {"no_sound": 1})
    api.extract(manifest, tmp_path / "video", **options, **SMALL_CUBES)
    video_rows = {row["clip_id"]: row for row in read_rows(tmp_path / "video")}
    for row in read_verified_rows(tmp_path / "audio"):
        assert row["audio"].dtype == np.int16
        is_loud = np.abs(row["audio"]).mean(axis=1) > 4000
        assert is_loud.any()
        assert is_loud.tolist() == (row["cube"].mean(axis=(1, 2)) > 128).tolist()
        assert row["crc32"] == video_rows[row["clip_id"]]["crc32"]
        assert "audio" not in video_rows[row["clip_id"]]
    assert json.loads((tmp_path / "audio/_dataset.json").read_text())["format_version"] == 4
    assert json.loads((tmp_path / "video/_dataset.json").read_text()).keys() == {"format_version", "cube"}


def test_audio_is_inherited_and_survives_a_rewrite(manifest, tmp_path):
    api.extract(manifest, tmp_path / "dataset", audio=True, **SMALL_CUBES)
    first_row, *other_rows = read_rows(tmp_path / "dataset")
    id_file = tmp_path / "ids.txt"
    id_file.write_text(first_row["clip_id"])
    api.extract(manifest, tmp_path / "dataset", exclude=id_file)
    assert read_rows(tmp_path / "dataset") == other_rows
    result = run_json_in_process("extract", manifest, tmp_path / "dataset", "--readmit", id_file)
    assert first_row in read_rows(tmp_path / "dataset")
    assert result["clips_per_second"] == pytest.approx(1 / result["seconds"], abs=0.01, rel=0.02)


def test_flipped_audio_byte_is_detected(manifest, tmp_path):
    api.extract(manifest, tmp_path / "dataset", audio=True, **SMALL_CUBES)
    [path] = (tmp_path / "dataset/cubes").rglob("*.parquet")
    content = bytearray(path.read_bytes())
    content[content.index(read_rows(tmp_path / "dataset")[0]["audio"])] ^= 1
    path.write_bytes(content)
    with pytest.raises(CorruptShardError, match="corrupt audio"):
        read_verified_rows(tmp_path / "dataset")


def test_audio_cannot_be_added_to_existing_dataset(manifest, tmp_path):
    api.extract(manifest, tmp_path / "dataset", **SMALL_CUBES)
    with pytest.raises(api.IncompatibleError, match="was made without --audio"):
        api.extract(manifest, tmp_path / "dataset", audio=True)


def test_reject_reasons_with_equal_counts_are_sorted_by_name(manifest, tmp_path):
    rows = [(path, "a") for path in (manifest, manifest.with_name("silent.mp4"), "absent.mp4")]
    with pytest.raises(api.RejectRateError, match=r"missing \(1\), no_sound \(1\), unreadable \(1\)") as error:
        api.extract(
            write_manifest(tmp_path / "clips.csv", rows, "path,label"), tmp_path / "out", audio=True, **SMALL_CUBES
        )
    assert list(error.value.result.rejects_by_reason) == ["missing", "no_sound", "unreadable"]
