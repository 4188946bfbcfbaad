"""Tests that every loader serves the stored audio in step with the frames."""

import numpy as np
import pytest

import trainer.data.petastorm_compat  # noqa: F401

# isort: split
from petastorm import make_batch_reader

from lipreading.config import Modality
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from lipreading.table.row_groups import RowGroupReader
from tests.support.audio_visual_datasets import (
    WORDS,
    find_bright_frames,
    write_audio_sentence_dataset,
    write_audio_word_dataset,
)
from tests.trainer.data.helpers import create_train_loader, read_epoch
from trainer.api import make_feed
from trainer.data.dataset_view import DatasetView
from trainer.data.loader import DataShardSpec
from trainer.data.vocabulary import Vocabulary


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return write_audio_word_dataset(tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return write_audio_sentence_dataset(tmp_path_factory.mktemp("sentences"))


def assert_in_step(cubes, audio):
    audio = np.asarray(audio)
    assert audio.dtype == np.int16
    assert audio.shape == (*cubes.shape[:2], 640)
    assert audio.any()
    assert (audio.any(axis=-1) == find_bright_frames(cubes)).all()


def assert_loader_in_step(dataset, vocabulary):
    shard_spec = DataShardSpec(device_count=2)
    loader = create_train_loader(dataset, vocabulary, 0, shard_spec, batch_size=8, mixup=1, modality=Modality.AUDIO)
    steps = zip(read_epoch(loader, 0), loader.iter_packed_batches(loader.plan_epoch(0)), strict=True)
    for batches, packed_batches in steps:
        for batch, packed_batch in zip(batches, packed_batches, strict=True):
            assert_in_step(batch["cube"], batch["audio"])
            assert (loader.unpack_batch(packed_batch)["audio"].numpy() == batch["audio"]).all()


@pytest.mark.parametrize("frame_count", [None, 3])
def test_training_loader_crops_word_audio_like_frames(words, frame_count):
    assert_loader_in_step(DatasetView(Dataset.open(words), frame_count=frame_count), Vocabulary(WORDS))


def test_training_loader_crops_sentence_audio_like_frames(sentences):
    assert_loader_in_step(Dataset.open(sentences), Vocabulary.from_sentence_labels(WORDS, None, False))


def test_loaders_do_not_read_unused_audio(words, monkeypatch):
    columns = set()
    read_blobs = RowGroupReader.read_blobs

    def read_recorded_blobs(reader, shard, group_index, column_name, *arguments):
        columns.add(column_name)
        return read_blobs(reader, shard, group_index, column_name, *arguments)

    monkeypatch.setattr(RowGroupReader, "read_blobs", read_recorded_blobs)
    read_epoch(create_train_loader(Dataset.open(words), Vocabulary(WORDS), 0), 0)
    list(make_feed(words))
    assert columns == {"cube"}


def test_make_feed_serves_audio(words, dataset):
    batches = list(make_feed(words, audio=True))
    assert len(batches) == 2
    for inputs, _ in batches:
        assert_in_step(inputs["cube"][..., 0], inputs["audio"])
    with pytest.raises(InvalidInputError, match="extract --audio"):
        make_feed(dataset, audio=True)


@pytest.mark.parametrize("fixture_name", ["words", "sentences"])
def test_clip_loader_serves_audio(request, fixture_name):
    pytest.importorskip("torch")
    from trainer.pytorch import ClipLoader

    directory = request.getfixturevalue(fixture_name)
    for batch, video_batch in zip(ClipLoader(directory, audio=True), ClipLoader(directory), strict=True):
        assert_in_step(batch.cubes[:, 0].numpy(), batch.audio.numpy())
        assert batch._fields == (*video_batch._fields, "audio")
        assert batch.clip_ids == video_batch.clip_ids


def test_petastorm_reader_keeps_trailing_silence(words):
    with make_batch_reader(f"file://{words}/cubes/split=train") as reader:
        [batch] = list(reader)
    cubes = np.frombuffer(b"".join(batch.cube), np.uint8).reshape(48, 5, 32, 32)
    assert_in_step(cubes, np.frombuffer(b"".join(batch.audio), np.int16).reshape(48, 5, 640))
