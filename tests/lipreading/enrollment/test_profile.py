"""Tests of editing, saving and loading a profile."""

import io
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lipreading.api import LipReader
from lipreading.enrollment.encoders import PACKAGED_ENCODER
from lipreading.enrollment.profile import Profile
from lipreading.enrollment.transaction import Transaction
from lipreading.errors import (
    CorruptDataError,
    IncompatibleError,
    InvalidArgumentError,
    InvalidInputError,
    Rejected,
    UnsupportedFormatError,
)
from tests.lipreading.enrollment.conftest import TEXTS
from tests.support.phrases import create_cube, render_phrase


def count_examples(profile):
    return {phrase.text: len(phrase.examples) for phrase in profile.list_phrases()}


def predict(profile, pixels):
    return LipReader(profile.path).predict_cube(create_cube(pixels))


def test_packaged_encoder_is_small_credits_grid_and_uses_mediapipe(tmp_path):
    assert sum(file.stat().st_size for file in PACKAGED_ENCODER.iterdir()) < 5_000_000
    assert "CC BY 4.0" in (PACKAGED_ENCODER / "README.md").read_text()
    assert Profile.open_or_create(tmp_path).cube_settings.faces == "mediapipe"


def test_profile_recognizes_phrases_at_another_tempo_and_abstains_otherwise(shared_profile):
    for seed, text in enumerate(TEXTS):
        assert predict(shared_profile, render_phrase(seed, tempo=0.85, rest=(20, 3)) // 2).word == text
    assert predict(shared_profile, render_phrase(7)).doubt == "other_speech"
    assert predict(shared_profile, render_phrase(0)[:1].repeat(20, axis=0)).doubt == "still_lips"


def test_add_example_rejects_still_lips_and_a_long_phrase_but_trims_a_long_rest(profile):
    with pytest.raises(Rejected, match="do not move"):
        profile.add_example("still", create_cube(render_phrase(0)[:1].repeat(30, axis=0)))
    with pytest.raises(Rejected, match="must not exceed 10 s"):
        profile.add_example("long", create_cube(np.tile(render_phrase(0, rest=(0, 0)), (8, 1, 1))))
    assert list(count_examples(profile)) == list(TEXTS)

    _, example = profile.add_example("late", create_cube(render_phrase(3, rest=(250, 30))))
    assert render_phrase(3, rest=(0, 0)).tobytes() in profile.read_crops(example.id).tobytes()
    assert example.duration < 3


def test_deleted_items_are_not_predicted_and_can_be_restored_until_purged(profile):
    first, second, _ = profile.list_phrases()
    profile.delete_phrase(first.id)
    profile.delete_example(second.examples[0].id)
    assert profile.model.metadata.words == TEXTS[2:]

    profile.add_example(first.text, create_cube(render_phrase(0, tempo=1.2)))
    Profile.open(profile.path).restore_phrase(first.id)
    assert count_examples(profile) == {TEXTS[0]: 2, TEXTS[1]: 0, TEXTS[2]: 1}
    assert len(list(profile.path.rglob("*.npz"))) == 8
    profile.purge_deleted()
    assert len(list(profile.path.rglob("*.npz"))) == 6


def test_rename_phrase_normalizes_text_and_rejects_an_empty_or_duplicate_one(profile):
    phrase_id = profile.list_phrases()[0].id
    assert profile.rename_phrase(phrase_id, " Cafe\u0301 \n now").text == "Caf\u00e9 now"
    for text in (" ", TEXTS[1]):
        with pytest.raises(InvalidArgumentError):
            profile.rename_phrase(phrase_id, text)
    assert profile.model.metadata.words[0] == "Caf\u00e9 now"


def test_find_similar_phrases_reports_only_the_pair_with_the_same_movement(profile):
    assert profile.find_similar_phrases() == []
    profile.add_example("twin", create_cube(render_phrase(1, tempo=1.15)))
    assert [pair.phrases for pair in profile.find_similar_phrases()] == [(TEXTS[1], "twin")]


def test_concurrent_writers_lose_no_edit(profile):
    def add_phrase(index):
        with Profile.open(profile.path).edit() as transaction:
            transaction.get_or_create_phrase(f"phrase {index}")

    with ThreadPoolExecutor(8) as executor:
        list(executor.map(add_phrase, range(40)))
    assert len(profile.list_phrases()) == 40 + len(TEXTS)


def test_edit_that_stops_before_its_commit_leaves_the_previous_state(profile, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Transaction, "commit", lambda _: 1 / 0)
        profile.add_example("lost", create_cube(render_phrase(3)))
    assert Profile.open(profile.path).model.metadata.words == TEXTS
    profile.purge_deleted()
    assert len(list(profile.path.rglob("*.npz"))) == 2 * len(TEXTS)


def test_set_encoder_embeds_the_stored_crops_again(profile, tmp_path):
    encoder = shutil.copytree(PACKAGED_ENCODER, tmp_path / "encoder")
    with (encoder / "model.json").open("a") as file:
        file.write("\n")
    [old_directory] = (profile.path / "encoders").iterdir()
    Profile.open_or_create(profile.path, encoder)
    shutil.rmtree(encoder)
    assert not old_directory.exists()
    assert predict(profile, render_phrase(2, tempo=0.9)).word == TEXTS[2]


def test_load_archive_merges_once_even_after_a_rename(shared_profile, tmp_path):
    shared_profile.save_archive(tmp_path / "saved.zip")
    profile = Profile.open_or_create(tmp_path / "new", crop="none")
    assert profile.load_archive(tmp_path / "saved.zip") == len(TEXTS)
    phrase = profile.rename_phrase(profile.list_phrases()[0].id, "renamed")
    assert profile.load_archive(tmp_path / "saved.zip") == 0
    assert list(count_examples(profile)) == ["renamed", *TEXTS[1:]]
    assert np.array_equal(profile.read_crops(phrase.examples[0].id), render_phrase(0))
    with pytest.raises(IncompatibleError, match="--crop none"):
        Profile.open_or_create(tmp_path / "faces").load_archive(tmp_path / "saved.zip")


def test_load_archive_adds_nothing_from_a_corrupt_file(shared_profile, tmp_path):
    original = io.BytesIO()
    shared_profile.save_archive(original)
    profile = Profile.open_or_create(tmp_path, crop="none")
    with pytest.raises(InvalidInputError, match="not a saved profile"):
        profile.load_archive(io.BytesIO(original.getvalue()[:-30]))

    altered = io.BytesIO()
    last_digest = shared_profile.list_phrases()[-1].examples[0].sha256
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(altered, "w") as target:
        for name in source.namelist():
            with target.open(name, "w") as member:
                if last_digest in name:
                    np.savez(member, pixels=np.array([{}]))
                else:
                    member.write(source.read(name))
    with pytest.raises(CorruptDataError):
        profile.load_archive(altered)
    assert profile.list_phrases() == []


@pytest.mark.parametrize(
    ("changes", "error_type"),
    [({"format_version": 2}, UnsupportedFormatError), ({"encoder_sha256": "../other"}, CorruptDataError)],
)
def test_open_rejects_a_newer_or_invalid_manifest(profile, changes, error_type):
    file = profile.path / "profile.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    with pytest.raises(error_type):
        LipReader(profile.path)


def test_open_or_create_refuses_a_directory_with_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InvalidArgumentError, match="is not a profile"):
        Profile.open_or_create(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
