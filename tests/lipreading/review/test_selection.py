"""Tests of which clips the review page contains, and of their order."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.s3_server import BUCKET
from lipreading.config import CubeSettings
from lipreading.errors import LipreadingError
from lipreading.inference.inputs import AUDIO_WEIGHTS, WORD_BOUNDARIES
from lipreading.inference.metadata import ModelMetadata
from tests.compatibility.archives import extract_format_archive
from tests.lipreading.inference.helpers import FakeModel
from tests.lipreading.review.helpers import create_clip, read_page_data, read_page_sources, write_clips, write_page
from tests.support.datasets import SMALL_SETTINGS, generate_word_rows

METADATA = ModelMetadata(words=("a", "b", "c"), vocabulary=("a", "b", "c"), cube=SMALL_SETTINGS)


@pytest.fixture
def page(tmp_path):
    return tmp_path / "review.html"


def create_pixel_model(**metadata_overrides):
    """Return a model whose class probabilities are proportional to the first three pixels of a cube."""

    def compute_probabilities(cubes):
        scores = cubes[:, 0, 0, :3].astype(float)
        return scores / scores.sum(axis=1, keepdims=True)

    return FakeModel(replace(METADATA, **metadata_overrides), compute_probabilities)


def create_scored_clip(source, label, scores, **columns):
    clip = create_clip(source, label, **columns)
    clip["cube"][0, 0, :3] = scores
    return clip


def write_page_with_model(model, dataset, page, monkeypatch):
    monkeypatch.setattr("lipreading.inference.backends.registry.open_model", lambda path: model)
    return write_page(dataset, page, "--run", "model")


def test_review_orders_flagged_cubes_first_and_rejects_last(tmp_path, page):
    clips = [
        create_clip("faceless", reason="no_face"),
        create_clip("high motion", lip_movement=0.2),
        create_clip("one gap", filled_frames=1),
        create_clip("low motion", split="val", lip_movement=0.04),
        create_clip("still", split="test", lip_movement=0.01),
        create_clip("three gaps", filled_frames=3),
        create_clip("still with a gap", lip_movement=0.01, filled_frames=1),
    ]
    result = write_page(write_clips(tmp_path / "dataset", clips), page)
    expected = ["still with a gap", "still", "three gaps", "one gap", "low motion", "high motion", "faceless"]
    assert read_page_sources(page) == expected
    assert (result["cubes"], result["doubtful"], result["rejects"]) == (6, 4, 1)
    assert read_page_data(page)["metadata"]["summary"] == "All 6 cubes, 4 of them flagged. Rejects: 1."


def test_review_ranks_improbable_label_above_similar_class(tmp_path, page, monkeypatch):
    clips = [
        create_scored_clip("large margin", "a", [200, 1, 1]),
        create_scored_clip("small margin", "a", [100, 90, 1], lip_movement=0.3),
        create_scored_clip("similar class", "a", [40, 200, 0]),
        create_scored_clip("unknown word", "z", [200, 1, 1], lip_movement=0.2),
        create_scored_clip("incorrect label", "a", [1, 120, 110], split="val"),
        create_scored_clip("still", "a", [1, 200, 1], lip_movement=0.029),
    ]
    result = write_page_with_model(create_pixel_model(), write_clips(tmp_path / "dataset", clips), page, monkeypatch)
    assert [(clip["source"], clip["issues"]) for clip in read_page_data(page)["clips"]] == [
        ("incorrect label", {"model disagrees": "predicts “b” 52%"}),
        ("still", {"still lips": "still lips"}),
        ("similar class", {"model disagrees": "predicts “b” 83%"}),
        ("small margin", {}),
        ("large margin", {}),
        ("unknown word", {}),
    ]
    assert "did not score 1 of 6" in result["notes"][0]


def test_review_passes_auxiliary_inputs_and_skips_clips_without_them(tmp_path, page, monkeypatch):
    model = create_pixel_model(auxiliary_inputs=(AUDIO_WEIGHTS, WORD_BOUNDARIES))
    clips = [
        create_scored_clip("untimed", "a", [1, 200, 1]),
        create_scored_clip("timed", "a", [1, 9, 1], word_start=1.0, word_end=1.08, audio_weights=[0, 1, 2, 1, 1]),
    ]
    assert write_page_with_model(model, write_clips(tmp_path / "dataset", clips), page, monkeypatch)["doubtful"] == 1
    assert read_page_sources(page) == ["timed", "untimed"]
    assert model.last_inputs[WORD_BOUNDARIES].tolist() == [[0, 0, 1, 1, 0]]
    assert model.last_inputs[AUDIO_WEIGHTS].tolist() == [[0, 1, 2, 1, 1]]


def test_review_with_stored_export_ranks_swapped_label_first(tmp_path, page):
    extract_format_archive(4, tmp_path / "archive")
    clips = [create_clip(f"{index}.mp4", **row) for index, row in enumerate(generate_word_rows("ab", 40, "train"))]
    clips[50]["label"] = "b"
    write_page(write_clips(tmp_path / "dataset", clips), page, "--run", tmp_path / "archive" / "export")
    first_clip = read_page_data(page)["clips"][0]
    assert first_clip["source"] == "50.mp4"
    assert first_clip["issues"]["model disagrees"].startswith("predicts “a”")


def test_review_sample_is_deterministic_and_includes_flagged_cubes_and_every_label_and_reason(tmp_path, page):
    clips = [
        *(create_clip(f"still {index}", lip_movement=index / 2000) for index in range(50)),
        *(create_clip(f"common {index}") for index in range(200)),
        create_clip("rare", "b"),
        *(create_clip(f"lost {index}", reason="missing") for index in range(30)),
        create_clip("faceless", reason="no_face"),
    ]
    dataset = write_clips(tmp_path / "dataset", clips)
    flagged_count = write_page(dataset, page, "--clips", 40)["shown_doubtful"]
    sources = read_page_sources(page)
    assert len(sources) == 40
    assert flagged_count >= 24
    assert {"rare", "faceless"} < set(sources)
    assert sources[:flagged_count] == [f"still {index}" for index in range(flagged_count)]
    assert f"still {flagged_count}" not in sources
    summary = read_page_data(page)["metadata"]["summary"]
    assert f"A sample of 37 of 251 cubes: the worst {flagged_count} of the 50 flagged" in summary
    assert "Rejects: a sample of 3 of 31" in summary
    write_page(dataset, page, "--clips", 40)
    assert read_page_sources(page) == sources


def test_review_fills_page_up_to_byte_limit(tmp_path, page, monkeypatch):
    rng = np.random.default_rng(0)
    # The flagged cubes are blank and compress well, so the first batch underestimates the mean card size.
    clips = [create_clip(f"still {index}", lip_movement=0.0) for index in range(60)]
    clips += [create_clip(f"noise {index}", cube=rng.integers(0, 256, SMALL_SETTINGS.shape)) for index in range(300)]
    dataset = write_clips(tmp_path / "dataset", clips)
    overhead_bytes = write_page(dataset, page, "--clips", 1)["bytes"]
    monkeypatch.setattr("lipreading.review.page.MAX_CARD_BYTES", 500_000)
    result = write_page(dataset, page)
    assert 490_000 < result["bytes"] - overhead_bytes <= 500_000
    assert result["shown_doubtful"] == 60
    assert len(read_page_sources(page)) == result["shown_cubes"] < 360


def test_review_filters_cubes_and_rejects_by_words_speaker_and_split(tmp_path, page):
    clips = [
        create_clip(f"{word} {speaker} {split}{suffix}", word, split, speaker=speaker, **columns)
        for word in "abc"
        for speaker in ("s1", "s2")
        for split in ("train", "val")
        for suffix, columns in (("", {}), (" lost", {"reason": "missing"}))
    ]
    write_page(write_clips(tmp_path / "dataset", clips), page, "--words", "A,c", "--speaker", "s2", "--split", "val")
    assert sorted(read_page_sources(page)) == ["a s2 val", "a s2 val lost", "c s2 val", "c s2 val lost"]
    summary = read_page_data(page)["metadata"]["summary"]
    assert summary.startswith("With --words A,c --speaker s2 --split val: All 2 cubes")


def test_review_writes_page_for_dataset_with_only_rejects(tmp_path, page, monkeypatch):
    dataset = write_clips(tmp_path / "dataset", [create_clip("lost", reason="missing")])
    write_page_with_model(create_pixel_model(), dataset, page, monkeypatch)
    assert read_page_sources(page) == ["lost"]


def test_review_reports_errors_and_preserves_existing_page(tmp_path, page, monkeypatch):
    dataset = write_clips(tmp_path / "dataset", [create_clip("one")])
    page.write_text("old")
    (tmp_path / "directory.html").mkdir()
    for arguments, message in [
        ((tmp_path / "absent", page), "is not a dataset"),
        ((write_clips(tmp_path / "empty", []), page), "has no clip"),
        ((dataset, page, "--speaker", "nobody"), "has no clip with --speaker nobody"),
        ((dataset, page, "--words", "z"), "No clip has the word 'z'"),
        ((dataset, page, "--run", dataset), "is not a run or an export"),
        ((dataset, dataset / "_dataset.json"), "ends in .html"),
        ((dataset, tmp_path / "directory.html"), "must be a file"),
        ((dataset, "memory://review.html"), "a path or an s3:// URL"),
    ]:
        with pytest.raises(LipreadingError, match=message):
            write_page(*arguments)
    with pytest.raises(LipreadingError, match=r"--frames 11 --size 60x100, and .* has --frames 5 --size 32x32"):
        write_page_with_model(create_pixel_model(cube=CubeSettings()), dataset, page, monkeypatch)
    model = create_pixel_model()
    with pytest.raises(OSError, match=r"review\.html"):
        write_page_with_model(model, dataset, page / "under a file.html", monkeypatch)
    assert model.last_inputs is None  # The output path is checked before inference.
    next(dataset.glob("cubes/*/*.parquet")).unlink()
    with pytest.raises(LipreadingError, match="is missing"):
        write_page(dataset, page)
    assert page.read_text() == "old"


def test_review_reads_dataset_from_s3_and_writes_page_to_s3(tmp_path, page, store, proxy):
    dataset = write_clips(tmp_path / "dataset", [create_clip("clean"), create_clip("still", lip_movement=0.0)])
    write_page(store.upload(dataset, "reviewed"), f"s3://{BUCKET}/pages/review.html")
    page.write_bytes(store.get("pages/review.html"))
    assert read_page_sources(page) == ["still", "clean"]
