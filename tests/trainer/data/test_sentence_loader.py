"""Tests of the training data loader with the transcription collator."""

import numpy as np
import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from tests.support.datasets import SMALL_SENTENCE_SETTINGS, generate_sentence_rows, write_dataset
from tests.trainer.data.helpers import create_train_loader, read_epoch
from trainer.config.recipe import Recipe
from trainer.data.loader import DataShardSpec
from trainer.data.vocabulary import Vocabulary
from trainer.tasks.transcription.targets import TranscriptionObjective

WORDS = ("a", "b", "c")
VOCABULARY = Vocabulary.from_sentence_labels(WORDS, None, is_character_level=False)
BLANK_ID = 3


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    shards = [list(generate_sentence_rows(WORDS, count, "train", max_words=6)) for count in (61, 39)]
    return Dataset.open(write_dataset(tmp_path_factory.mktemp("sentences"), shards, SMALL_SENTENCE_SETTINGS))


def create_loader(dataset, shard_spec=None, batch_size=4, **recipe_fields):
    return create_train_loader(dataset, VOCABULARY, 1, shard_spec, batch_size=batch_size, **recipe_fields)


def measure_band_brightness(cubes):
    """Return the mean of the four horizontal bands of each frame. Word `i` brightens band `i`."""
    return np.reshape(np.asarray(cubes), (*cubes.shape[:2], 4, -1)).mean(axis=-1)


def test_ranks_cover_every_sentence_with_few_shapes_and_little_padding(dataset):
    loaders = [create_loader(dataset, DataShardSpec(rank, 2), batch_size=8) for rank in range(2)]
    planned_rows = [rows for batches in loaders[0].plan_epoch(0).rank_batches for rows in batches]
    assert sorted(np.concatenate(planned_rows)) == list(range(100))
    batches = [batch for loader in loaders for [batch] in read_epoch(loader, 0)]
    frame_counts = [batch["cube"].shape[1] for batch in batches]
    assert 2 <= len(set(frame_counts)) <= 4
    assert np.mean(frame_counts) < 0.8 * max(frame_counts)
    for batch in batches:
        brightness = measure_band_brightness(batch["cube"])
        rendered_class_ids = np.where(brightness.max(axis=-1) > 150, brightness.argmax(axis=-1), BLANK_ID)
        assert (rendered_class_ids == batch["class_ids"]).all()
    word_count = sum(len(label.split()) for label in dataset.read_index(["label"])["label"].to_pylist())
    word_frame_count = sum(batch["sample_weight"] @ (batch["class_ids"] < BLANK_ID).sum(axis=1) for batch in batches)
    assert word_frame_count == 5 * word_count


def test_frame_targets_match_inputs_after_speed_perturbation_and_mixup(dataset):
    loader = create_loader(dataset, stretch=0.3, mixup=1.0)
    [packed_batch] = next(loader.iter_packed_batches(loader.plan_epoch(0)))
    batch = loader.unpack_batch(packed_batch)
    inputs, targets = TranscriptionObjective(Recipe(stretch=0.3, mixup=1.0)).prepare_examples(batch, 4)
    word_intensities = (measure_band_brightness(inputs)[..., :3] - 99.5) / 100
    assert targets["aligned_targets"].numpy()[..., :3] == pytest.approx(word_intensities, abs=0.03)
    assert np.abs(word_intensities - np.eye(4)[batch["class_ids"]][..., :3]).max() > 0.5


def test_collator_raises_when_sentence_has_more_tokens_than_frames(tmp_path):
    [row] = generate_sentence_rows(WORDS, 1, "train", timed=False, max_words=1)
    dataset = Dataset.open(write_dataset(tmp_path, [[row, row | {"label": "a " * 15}]], SMALL_SENTENCE_SETTINGS))
    with pytest.raises(InvalidInputError, match=r"1 train sentences have more tokens than frames, such as 0-0-1: 'a a"):
        create_loader(dataset)
