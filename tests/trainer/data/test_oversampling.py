"""Tests of speaker oversampling, and of the `new-faces` recipe that enables it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from tests.support.datasets import generate_word_rows, write_dataset
from tests.trainer.data.helpers import create_train_loader, read_epoch
from tests.trainer.helpers import plan_test_run
from trainer import api
from trainer.data.clip_dataset import ClipDataset
from trainer.data.loader import DataShardSpec
from trainer.data.oversampling import SpeakerOversampler, compute_repeat_rates
from trainer.data.vocabulary import Vocabulary
from trainer.runs.run import Run

SETTINGS = CubeSettings()
# Each speaker says one word, whose cubes have a constant gray level. The first word's clips fill six row groups.
SPEAKERS = ("common", "rare", None)
WORDS = ("a", "b", "c")
CLIP_COUNTS = (170, 10, 20)
GRAY_LEVELS = np.array([0, 200, 50])
RARE_CLASS_ID = 1


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    rows = [
        {"label": word, "speaker": speaker, "split": "train", "cube": np.full(SETTINGS.shape, gray_level)}
        for speaker, word, clip_count, gray_level in zip(SPEAKERS, WORDS, CLIP_COUNTS, GRAY_LEVELS, strict=True)
        for _ in range(clip_count)
    ]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    return Dataset.open(write_dataset(tmp_path_factory.mktemp("speakers"), [rows[:70], rows[70:]], SETTINGS))


def create_loader(dataset, max_repeats, words=WORDS, device_count=1):
    shard_spec = DataShardSpec(device_count=device_count)
    return create_train_loader(
        dataset, Vocabulary(words), 3, shard_spec, epochs=5, batch_size=16, mixup=1.0, rare_speakers=max_repeats
    )


def read_mixup_pairs(loader, epoch_index):
    """Return the gray levels, class IDs and oversampling flags of an epoch's mixup pairs, each of shape (pairs, 2)."""
    pairs = []
    for device_batches in read_epoch(loader, epoch_index):
        for batch in device_batches:
            primary_indices = np.flatnonzero(batch["sample_weight"])
            indices = np.column_stack([primary_indices, batch["mixup_indices"][primary_indices]])
            pairs.append(
                [batch["cube"][indices, 0, 0, 0], batch["class_ids"][indices], batch["is_oversampled"][indices]]
            )
    return np.concatenate(pairs, axis=1)


@given(st.lists(st.integers(-1, 6), max_size=60), st.integers(0, 9))
def test_repeat_rates_raise_speaker_to_at_most_mean_clip_count(speaker_ids, max_repeats):
    speaker_ids = np.array(speaker_ids, int)
    known_ids = speaker_ids[speaker_ids >= 0]
    repeat_rates = compute_repeat_rates(speaker_ids, max_repeats)
    assert not repeat_rates[speaker_ids < 0].any()
    assert repeat_rates.sum() <= len(known_ids)
    for speaker_id in set(known_ids):
        rates = repeat_rates[speaker_ids == speaker_id]
        mean_clip_count = len(known_ids) / len(set(known_ids))
        expected_uses = max(len(rates), min(mean_clip_count, len(rates) * (max_repeats + 1)))
        assert (rates + 1).sum() == pytest.approx(expected_uses)


def test_oversampler_repeats_only_rare_speaker_at_increasing_rate(dataset):
    clips = ClipDataset(dataset, "train", Vocabulary(WORDS))
    oversampler = SpeakerOversampler(clips, max_repeats=4, step_count=13, world_size=1)
    rows_by_epoch = [np.concatenate(oversampler.plan_epoch(0, epoch_index, 5, 0)) for epoch_index in range(5)]
    assert set(clips.class_ids[np.concatenate(rows_by_epoch)]) == {RARE_CLASS_ID}
    assert len(rows_by_epoch[0]) < len(rows_by_epoch[2]) == 4 * 10 < len(rows_by_epoch[4])


@pytest.mark.parametrize(("max_repeats", "device_count"), [(4, 1), (1000, 1), (4, 3)])
def test_oversampled_clips_keep_their_targets_and_add_no_steps(dataset, max_repeats, device_count):
    loader = create_loader(dataset, max_repeats, device_count=device_count)
    gray_levels, class_ids, is_oversampled = read_mixup_pairs(loader, 4)
    _, baseline_class_ids, _ = read_mixup_pairs(create_loader(dataset, 0, device_count=device_count), 4)
    assert len(class_ids) == len(baseline_class_ids) == sum(CLIP_COUNTS)
    assert (gray_levels == GRAY_LEVELS[class_ids.astype(int)]).all()
    assert set(class_ids[is_oversampled > 0]) == {RARE_CLASS_ID}
    assert not is_oversampled[:, 0].any()
    assert (class_ids == RARE_CLASS_ID).sum() > 2.5 * (baseline_class_ids == RARE_CLASS_ID).sum()


def test_oversampling_has_no_effect_when_selected_words_have_one_speaker(dataset):
    actual = read_mixup_pairs(create_loader(dataset, 4, words=("a", "c")), 0)
    np.testing.assert_equal(actual, read_mixup_pairs(create_loader(dataset, 0, words=("a", "c")), 0))


@pytest.mark.parametrize("max_repeats", [1, 4])  # With 1, some batches have no oversampled clip.
def test_resumed_epoch_oversamples_same_clips(dataset, max_repeats):
    loader = create_loader(dataset, max_repeats)
    consumed_mask = np.zeros(sum(CLIP_COUNTS), bool)
    consumed_mask[np.concatenate(loader.plan_epoch(1).rank_batches[0][:3])] = True
    np.testing.assert_equal(read_epoch(loader, 1, 3, consumed_mask), read_epoch(loader, 1)[3:])


def test_new_faces_recipe_is_default_with_multiple_speakers(dataset, tmp_path):
    def plan_recipe(**options):
        config = plan_test_run(dataset.location.path, tmp_path, **options).config
        return config.recipe_name, config.recipe.rare_speakers > 0

    assert plan_recipe() == plan_recipe(words="a,c", recipe="new-faces") == ("new-faces", True)
    assert plan_recipe(words="a,c") == plan_recipe(recipe="default") == ("default", False)
    assert plan_recipe(model="cnn3d-2") == ("default", False)
    assert plan_recipe(mixup=0) == ("new-faces", False)
    for options in ({"rare_speakers": 2}, {"wipe": 0.5}, {"mixup_by_movement": True}):
        with pytest.raises(InvalidArgumentError, match="needs a --mixup"):
            plan_recipe(model="cnn3d-2", **options)
    with pytest.raises(InvalidArgumentError, match="cnn3d-2 has no new-faces recipe"):
        plan_recipe(model="cnn3d-2", recipe="new-faces")


def test_multi_speaker_run_converges_and_fine_tunes_with_default_recipe(tmp_path):
    shards = [
        [row | {"speaker": speaker} for row in generate_word_rows("abc", clips_per_word, split, clips_per_word)]
        for split, speaker, clips_per_word in [("train", "common", 14), ("train", "rare", 2), ("val", "new", 4)]
    ]
    dataset = write_dataset(tmp_path / "dataset", shards)
    run_directory = tmp_path / "run"
    options = {"model_options": {"width": 32}, "audio_weights": True, "word_boundaries": True}
    assert api.train(dataset, run_directory, epochs=12, batch_size=8, **options).val_top1 == 1
    assert Run.open(run_directory).config.recipe_name == "new-faces"
    assert plan_test_run(dataset, tmp_path / "tuned", init=run_directory).config.recipe_name == "default"
