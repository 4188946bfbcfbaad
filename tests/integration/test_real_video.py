"""End-to-end tests on real faces. They are skipped unless LIPREADING_TEST_DATA is set."""

import csv
import itertools

import av
import numpy as np
import pytest

from benchmarks import speech_activity
from benchmarks.published_recipe import PublishedRecipe
from lipreading.api import Cube, CubeSettings, Rejected, cube_from_frames, extract, iter_dataset, read_cube
from lipreading.config import FACE_MODELS
from lipreading.features.extractor import extract_cubes
from lipreading.vision.landmarks.download import find_landmark_model
from tests.support.commands import extract_and_count, read_rows, read_rows_by_source
from tests.support.videos import compute_motion_correlation, measure_shift
from trainer.api import train


def decode_frames(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("face_model", FACE_MODELS)
@pytest.mark.parametrize("manifest_name", ["clips.csv", "field.csv"])
def test_extract_returns_expected_result_for_each_edge_case_video(manifest_name, face_model, real_data, tmp_path):
    manifest = real_data / "awkward" / manifest_name
    extract(manifest, tmp_path, faces=face_model)
    cubes = {row["source"]: row["cube"] for row in iter_dataset(tmp_path)}
    reject_reasons = {source: row["reason"] for source, row in read_rows_by_source(tmp_path, "rejects").items()}
    with manifest.open(encoding="utf-8") as file:
        expected_outcomes = {row["path"]: row["expect"] for row in csv.DictReader(file)}
    assert dict.fromkeys(cubes, "cube") | reject_reasons == expected_outcomes
    reference = cubes["reference.mpg"]
    assert {source for source, cube in cubes.items() if compute_motion_correlation(cube, reference) < 0.75} == set()


@pytest.mark.parametrize("face_model", FACE_MODELS)
def test_tracking_succeeds_during_head_motion(face_model, real_data):
    spans = [(step / 5, step / 5) for step in range(1, 40)]
    outcomes = []
    for video in sorted((real_data / "talks").glob("*.mp4")):
        with video.open("rb") as file:
            outcomes += extract_cubes(file, spans, CubeSettings(faces=face_model), find_landmark_model(face_model))
    assert np.mean([isinstance(cube, Cube) and not cube.filled_frames for cube in outcomes]) >= 0.95


def test_read_cube_rejects_face_with_corrupt_lower_half(real_data):
    with pytest.raises(Rejected, match="occluded"):
        read_cube(real_data / "grid" / "s1" / "pbio7a.mp4", 1.71)


def test_mustache_is_not_detected_as_occlusion(real_data):
    for video in sorted((real_data / "grid" / "s26").glob("*.mp4")):
        assert read_cube(video, 1.5).filled_frames == 0


def test_both_face_models_produce_same_crop_geometry(real_data):
    for speaker_directory in sorted((real_data / "grid").glob("s*/")):
        video = min(speaker_directory.glob("*.mp4"))
        first, second = (read_cube(video, 1.5, CubeSettings(faces=face_model)) for face_model in FACE_MODELS)
        assert second.face_size == pytest.approx(first.face_size, rel=0.08)
        assert measure_shift(first.pixels[5], second.pixels[5]) <= 4


def test_speech_activity_detection_finds_repetitions(real_data):
    videos = itertools.islice(speech_activity.iter_repetition_videos(real_data, "val", "words.csv", perturb=False), 6)
    counts = [speech_activity.count_detections(frames, midpoints) for frames, midpoints in videos]
    reference_count, hit_count, false_alarm_count = np.sum(counts, axis=0)
    assert hit_count >= 0.9 * reference_count
    assert false_alarm_count <= 0.1 * reference_count


def test_box_crop_matches_published_recipe_exactly(real_data, tmp_path):
    assert extract_and_count(real_data / "lrw-layout", tmp_path, "--crop", "box", "--words", "now") == (34, 0, 0)
    recipe = PublishedRecipe(find_landmark_model())
    # Only every third clip is checked, because the published recipe runs face detection on every frame.
    for row in itertools.islice(iter_dataset(tmp_path), 0, None, 3):
        assert (row["cube"] == recipe(real_data / "lrw-layout" / row["source"])).all()


def test_grid_layout_lists_same_clips_as_manifest(real_data, tmp_path):
    extract_and_count(real_data / "grid", tmp_path, "--words", "q")
    with (real_data / "grid" / "speakers.csv").open() as file:
        expected_clips = {
            (row["path"], float(row["start"]), row["speaker"]) for row in csv.DictReader(file) if row["label"] == "q"
        }
    assert expected_clips
    assert expected_clips <= {(row["source"], row["start"], row["speaker"]) for row in read_rows(tmp_path)}


def test_default_model_converges_on_small_dataset(real_data, tmp_path):
    """It trains on eight words, with a quarter of the default pixels and a third of the recipe's steps."""
    assert extract_and_count(real_data / "lrw-layout", tmp_path / "dataset", "--size", "30x50") == (272, 0, 0)
    assert train(tmp_path / "dataset", tmp_path / "run", epochs=28).val_top1 >= 0.9


def test_speech_activity_detection_locates_word_among_idle_frames(real_data):
    errors = speech_activity.iter_localization_errors(real_data, "val", sentence_count=10, perturb=True)
    assert (np.abs(list(errors)) <= 5.5).mean() >= 0.9


@pytest.mark.parametrize("other_speaker", ["s2", "s3", "s33"])
def test_tracker_does_not_switch_speaker_after_scene_cut(other_speaker, real_data):
    video = real_data / "grid" / "s1" / "bbaf2n.mp4"
    other_video = min((real_data / "grid" / other_speaker).glob("*.mp4"))
    cube = cube_from_frames(decode_frames(video)[:40] + decode_frames(other_video)[40:], 25, at=37 / 25)
    assert cube.filled_frames == 3
    assert compute_motion_correlation(cube.pixels[:8], read_cube(video, 37 / 25).pixels[:8]) > 0.85
