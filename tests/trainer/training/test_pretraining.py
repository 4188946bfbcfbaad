"""Tests of `pretrain`, and of the auxiliary audio loss of `train`."""

import numpy as np
import pytest

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidArgumentError, InvalidInputError
from lipreading.storage.location import Location
from tests.support.commands import run_json_in_process
from tests.support.datasets import write_sentence_dataset
from tests.support.tone_datasets import write_tone_segments, write_tone_words
from tests.trainer.helpers import build_run_model, plan_test_run, read_checkpoint, read_run_json
from trainer import api
from trainer.config.options import TrainConfig
from trainer.data.audio_units import UNITS_PER_GROUP
from trainer.inference import load_model
from trainer.runs.run import Run
from trainer.training.run_planner import plan_run

SMALL_MODEL = {"model": "motion-tcn", "model_options": {"width": 16}}


def plan_pretraining(dataset, run_directory, **options):
    run_location = Location.parse(run_directory)
    return plan_run(TrainConfig(**options), Dataset.open(dataset), run_location, TaskType.AUDIO_PREDICTION)


@pytest.fixture(scope="module")
def tone_words(tmp_path_factory):
    return write_tone_words(tmp_path_factory.mktemp("tone_words") / "dataset")


@pytest.fixture(scope="module")
def encoder(tone_words, tmp_path_factory):
    """The directory of a run that is pretrained on `tone_words`."""
    run_directory = tmp_path_factory.mktemp("encoder") / "run"
    api.pretrain(tone_words, run_directory, epochs=15, batch_size=4, learning_rate=0.01, **SMALL_MODEL)
    return run_directory


def test_pretraining_learns_the_audio_of_each_frame(tone_words, encoder):
    result = run_json_in_process("pretrain", tone_words, encoder)
    # The clips have 15 distinct frames, so a constant prediction is correct for one in 15.
    assert result["val_unit_accuracy"] > 0.6
    stored = read_run_json(encoder)
    assert stored["history"][-1]["val_loss"] < np.log(UNITS_PER_GROUP) / 3
    assert stored["history"][-1]["top1"] > 0.4
    assert stored["format_version"] == 7
    assert stored["known_faces"] is stored["calibration"] is Run.open(encoder).warning is None
    assert stored["provenance"]["commands"][0]["command"].startswith("lipreading pretrain ")


def test_pretraining_on_unlabeled_segments_resumes(tmp_path):
    dataset = write_tone_segments(tmp_path / "dataset", [20, 45, 70, 33])
    run_directory = tmp_path / "run"
    api.pretrain(dataset, run_directory, epochs=1, **SMALL_MODEL)
    codebook = Run.open(run_directory).config.audio_codebook
    assert api.pretrain(dataset, run_directory, epochs=2).epochs == 2
    run = Run.open(run_directory)
    assert run.config.audio_codebook == codebook
    assert [record["clips"] for record in run.result.history] == [4, 4]
    assert load_model(run).input_shape[1] == 32


def test_default_epoch_count_grows_with_the_segment_length(tmp_path):
    short_run, long_run = (
        plan_pretraining(write_tone_segments(tmp_path / str(length), [length] * 20), tmp_path / "run", batch_size=1)
        for length in (32, 96)
    )
    assert long_run.config.recipe.epochs == 3 * short_run.config.recipe.epochs


def test_init_from_encoder_with_zero_encoder_rate_trains_only_the_classifier(tone_words, encoder, tmp_path):
    options = {"frames": 3, "epochs": 10, "batch_size": 4, "learning_rate": 0.05, "encoder_rate": 0}
    assert api.train(tone_words, tmp_path / "run", init=encoder, **options).val_top1 == 1
    trained, pretrained = (load_model(Run.open(path)).trainable_weights[:-2] for path in (tmp_path / "run", encoder))
    np.testing.assert_equal([weight.numpy() for weight in trained], [weight.numpy() for weight in pretrained])
    lineage = Run.open(encoder).load_lineage(Dataset.open(tone_words))
    assert len(lineage.get_contents("train")) == 24


def test_encoder_initializes_a_sentence_run_and_further_pretraining(encoder, tmp_path):
    sentences = write_sentence_dataset(tmp_path / "sentences")
    config = plan_test_run(sentences, tmp_path / "run", init=encoder).config
    assert config.task_type is TaskType.TRANSCRIPTION
    assert config.audio_codebook is None
    segments = write_tone_segments(tmp_path / "segments", [40, 40])
    config = plan_pretraining(segments, tmp_path / "run", init=encoder).config
    assert config.audio_codebook == Run.open(encoder).config.audio_codebook


def test_commands_reject_a_run_or_a_dataset_of_the_wrong_kind(dataset, tone_words, encoder, tmp_path):
    with pytest.raises(IncompatibleError, match="started by `lipreading pretrain`"):
        plan_test_run(tone_words, encoder)
    with pytest.raises(IncompatibleError, match="pretrained encoder"):
        api.evaluate(encoder, tone_words)
    with pytest.raises(InvalidInputError, match="--audio"):
        plan_pretraining(dataset, tmp_path / "run")
    with pytest.raises(InvalidInputError, match="needs labels"):
        plan_test_run(write_tone_segments(tmp_path / "segments", [40]), tmp_path / "run")
    with pytest.raises(InvalidArgumentError, match="one output per clip"):
        plan_pretraining(tone_words, tmp_path / "run", model="cnn3d-2")


@pytest.mark.parametrize("has_sentences", [False, True])
def test_audio_loss_trains_a_head_that_is_not_saved(tone_words, has_sentences, tmp_path):
    dataset = write_tone_segments(tmp_path / "sentences", [20] * 4 + [40] * 4, "a b") if has_sentences else tone_words
    api.train(dataset, tmp_path / "run", audio_loss=10, epochs=2, batch_size=4, **SMALL_MODEL)
    run = Run.open(tmp_path / "run")
    first_loss, last_loss = (record["loss"] for record in run.result.history)
    assert 10 < last_loss < first_loss
    saved_weights = load_model(run).get_weights()
    assert [weight.shape for weight in saved_weights] == [weight.shape for weight in build_run_model(run).weights]
    assert (16, 256) in [variable.shape for variable in read_checkpoint(tmp_path / "run").variables]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"audio_loss": 1, "modality": "audio"}, "cannot be combined with --modality audio"),
        ({"audio_loss": 1, "model": "cnn3d-2"}, "cannot be combined with --model cnn3d-2"),
        ({"encoder_rate": 0.5}, "requires --init"),
    ],
)
def test_planner_rejects_conflicting_options(tone_words, options, expected, tmp_path):
    with pytest.raises(InvalidArgumentError, match=expected):
        plan_test_run(tone_words, tmp_path / "run", **options)


def test_only_runs_with_new_features_have_the_new_format(dataset, tone_words, tmp_path):
    stored = plan_test_run(dataset, tmp_path / "run").to_json()
    assert stored["format_version"] == 6
    earlier = {key: value for key, value in stored.items() if key not in ("pretrained", "audio_units")}
    new_keys = ("modality", "audio_loss", "encoder_rate")
    earlier["recipe"] = {key: value for key, value in stored["recipe"].items() if key not in new_keys}
    assert Run.from_json(Location.parse(tmp_path), earlier).to_json() == stored
    for options in ({"audio_loss": 1}, {"modality": "audio"}):
        assert plan_test_run(tone_words, tmp_path / "run", **options).to_json()["format_version"] == 7
