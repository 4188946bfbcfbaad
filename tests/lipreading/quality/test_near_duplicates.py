"""Tests of detecting re-encoded copies, and of the cache of signatures."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.reencoding import Reencoding
from lipreading import api
from lipreading.config import VARIABLE_LENGTH
from lipreading.datasets.cubes import Dataset
from lipreading.quality import signature_store
from lipreading.quality.leakage import find_leaks
from lipreading.quality.loudness_signatures import fill_loudness
from lipreading.quality.near_duplicates import SignedClips, find_near_duplicates
from lipreading.quality.nearest_neighbors import NeighborIndex
from lipreading.quality.signatures import compute_signatures, normalize_vectors
from lipreading.synthetic.corpus import render_word_frames
from tests.support.datasets import compact_dataset, write_dataset
from tests.support.takes import TAKE_SETTINGS, create_take_row, crop_take, distort_take, generate_take

TAKES = [generate_take(seed) for seed in range(30)]
CUBES = [crop_take(take) for take in TAKES]


def sign_cubes(cubes, video_ids):
    """Return `cubes` as clips that are 0.4 s apart."""
    return SignedClips(compute_signatures(np.array(cubes)), np.array(video_ids), 400 * np.arange(len(cubes)))


def list_leaks(directory, **options):
    return [(leak.source, leak.twin_source) for leak in find_leaks(Dataset.open(directory), **options)]


@pytest.fixture
def dataset(tmp_path):
    train_rows = [create_take_row(f"take{index}", "train", cube) for index, cube in enumerate(CUBES[:-1])]
    test_rows = [
        create_take_row("copy", "test", distort_take(TAKES[20]), label="b"),
        create_take_row("new", "test", CUBES[-1]),
    ]
    return write_dataset(tmp_path, [train_rows[:10], train_rows[10:], test_rows], TAKE_SETTINGS)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("shift", [-2, 0, 1])
def test_find_near_duplicates_matches_distorted_copies_but_not_other_takes(shift, is_mirrored):
    copies = [distort_take(take, shift, is_mirrored=is_mirrored) for take in TAKES[17:23]]
    matches = find_near_duplicates(sign_cubes(copies, range(100, 106)), sign_cubes(CUBES[:20], range(20)))
    assert matches.tolist() == [17, 18, 19, -1, -1, -1]


def test_poor_copy_is_matched_only_with_adjacent_clips_of_its_video():
    originals = sign_cubes(CUBES, np.arange(30) // 6)
    copies = [distort_take(take, noise_level=25 if index == 2 else 2) for index, take in enumerate(TAKES[:5])]
    copies.append(CUBES[0][::-1])  # Other content, in a video that is otherwise a copy.
    assert find_near_duplicates(sign_cubes(copies, [9] * 6), originals).tolist() == [0, 1, 2, 3, 4, -1]
    assert find_near_duplicates(sign_cubes(copies, range(9, 15)), originals).tolist() == [0, 1, -1, 3, 4, -1]


@pytest.mark.parametrize("shift", [-2, 0, 1])
def test_poor_copy_is_matched_by_its_loudness_at_any_gain(tmp_path, shift):
    loudness = np.random.default_rng(0).uniform(0.1, 3, (len(TAKES), 15))
    train_rows = [
        create_take_row(f"take{index}", "train", CUBES[index], audio_weights=loudness[index, 2:13].tolist())
        for index in range(20)
    ]
    weights = (0.5 * loudness[:, 2 + shift : 13 + shift]).tolist()
    poor_copies = [distort_take(take, shift, noise_level=25) for take in TAKES[:3]]
    test_rows = [
        create_take_row("copy", "test", poor_copies[0], audio_weights=weights[0]),
        create_take_row("silent", "test", poor_copies[1]),
        create_take_row("dubbed", "test", poor_copies[2], audio_weights=weights[25]),
        create_take_row("new", "test", CUBES[25], audio_weights=weights[3]),
    ]
    write_dataset(tmp_path, [train_rows, test_rows], TAKE_SETTINGS)
    assert list_leaks(tmp_path) == [("copy", "take0")]


@pytest.mark.parametrize(
    ("weights", "sharing_count"),
    [([1.0] * 11, 1), ([0.0] * 5 + [1.0] + [0.0] * 5, 1), ([1.0, 3.0, 0.2] * 3 + [2.0, 0.5], 30)],
    ids=["constant", "gated", "common"],
)
def test_uninformative_loudness_does_not_confirm_poor_copy(weights, sharing_count):
    originals = sign_cubes(CUBES, range(30))
    copies = sign_cubes([distort_take(TAKES[0], 0, noise_level=25)], [99])
    fill_loudness(originals.signatures, [weights] * sharing_count)
    fill_loudness(copies.signatures, [weights])
    assert find_near_duplicates(copies, originals) == [-1]


def test_clips_of_one_file_are_not_near_duplicates():
    assert find_near_duplicates(sign_cubes([crop_take(TAKES[0], 2)], [0]), sign_cubes(CUBES, range(30))) == [-1]


@pytest.mark.parametrize("frame", [CUBES[0][0], np.full((32, 32), 99, np.uint8)])
def test_motionless_clips_are_not_near_duplicates(frame):
    cube = np.repeat(frame[None], 11, axis=0)
    assert find_near_duplicates(sign_cubes([cube], [99]), sign_cubes([cube, *CUBES], range(31))) == [-1]


def test_rendered_faces_that_say_one_word_are_not_near_duplicates():
    cubes = [api.cube_from_frames(list(render_word_frames("up", seed)), 25).pixels for seed in range(0, 40, 2)]
    clips = sign_cubes(cubes, range(len(cubes)))
    assert (find_near_duplicates(clips, clips) == -1).all()


def test_neighbor_index_with_many_cells_finds_perturbed_vectors():
    rng = np.random.default_rng(0)
    vectors = normalize_vectors(rng.normal(size=(8000, 32)).astype(np.float32))
    queries = normalize_vectors(vectors[:200] + rng.normal(0, 0.02, (200, 32)).astype(np.float32))
    indices, similarities = NeighborIndex(vectors).search(queries, 2)
    assert indices[np.arange(200), similarities.argmax(axis=1)].tolist() == list(range(200))


def test_find_leaks_reports_copy_under_another_label(dataset):
    assert list_leaks(dataset) == [("copy", "take20")]


def test_find_leaks_reports_trimmed_copy_of_sentence(tmp_path):
    takes = [generate_take(seed, frame_count) for seed, frame_count in enumerate([60, 12, 40, 75, 50, 30])]
    cubes = {f"take{index}": ("train", crop_take(take)) for index, take in enumerate(takes[:-1])}
    cubes |= {"copy": ("test", distort_take(takes[3])[10:]), "new": ("test", crop_take(takes[-1]))}
    rows = [create_take_row(name, split, cube, frames=len(cube)) for name, (split, cube) in cubes.items()]
    write_dataset(tmp_path, [rows], replace(TAKE_SETTINGS, frames=VARIABLE_LENGTH))
    assert list_leaks(tmp_path) == [("copy", "take3")]


def test_cache_is_written_only_on_request_and_follows_shards(dataset, monkeypatch):
    monkeypatch.setattr(signature_store, "MIN_CACHED_BYTES", 0)
    cache_directory = dataset / signature_store.CACHE_DIRECTORY
    expected_leaks = list_leaks(dataset)
    assert not cache_directory.exists()
    assert list_leaks(dataset, update_cache=True) == expected_leaks
    with monkeypatch.context() as patch:
        patch.delattr(signature_store, "compute_signatures")
        assert list_leaks(dataset) == expected_leaks
        next(cache_directory.glob("*.json")).write_text("[{")
        assert list_leaks(dataset) == expected_leaks
    for file in cache_directory.glob("*.npz"):
        file.write_bytes(file.read_bytes()[:-50])
    assert list_leaks(dataset) == expected_leaks

    list_leaks(dataset, update_cache=True)
    compact_dataset(dataset, {"0-2-0": None})
    assert list_leaks(dataset, update_cache=True) == []
    assert len(list(cache_directory.iterdir())) == len(Dataset.open(dataset).list_shards("cubes")) + 1


def test_find_leaks_skips_corrupt_shard(dataset):
    (dataset / Dataset.open(dataset).list_shards("cubes")[0].path).write_bytes(b"corrupt")
    assert list_leaks(dataset) == [("copy", "take20")]


def test_extract_reports_every_word_of_reencoded_grid_video(real_data, tmp_path):
    with (real_data / "grid" / "words.csv").open() as file:
        rows = [row | {"path": real_data / "grid" / row["path"]} for row in list(csv.DictReader(file))[:24]]
    Reencoding(crf=28, scale=0.8, fps=30, gain=1.1).write_copy(rows[0]["path"], tmp_path / "copy.mp4")
    rows = [row | {"split": "train" if index < 18 else "test"} for index, row in enumerate(rows)]
    rows += [row | {"path": "copy.mp4", "split": "test"} for row in rows[:6]]
    with (tmp_path / "clips.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    leaks = api.extract(tmp_path / "clips.csv", tmp_path / "dataset").leaks
    assert [(leak.source, leak.twin_source) for leak in leaks] == [("copy.mp4", str(rows[0]["path"]))] * 6
