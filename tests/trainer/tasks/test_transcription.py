"""Tests of training on sentences, with and without word timestamps."""

import itertools
import signal

import numpy as np
import pytest

from lipreading.errors import LipreadingError
from tests.support.datasets import (
    SMALL_SENTENCE_SETTINGS,
    generate_sentence_rows,
    write_dataset,
    write_sentence_dataset,
)
from tests.trainer.helpers import (
    assert_same_state,
    build_run_model,
    create_tf_configs,
    plan_test_run,
    read_epoch_clip_counts,
    read_run_json,
    wait_for_workers,
)
from trainer import api
from trainer.runtime.backend import tf
from trainer.tasks.transcription.targets import compute_frame_targets
from trainer.training.trainer import Trainer

MODELS_SOURCE = """
import keras

def build(shape, classes):
    return keras.Sequential([
        keras.Input(shape),
        keras.layers.Rescaling(1 / 50, offset=-2),
        keras.layers.Reshape((-1, 1)),
        keras.layers.AveragePooling1D(256),  # Averages the pixel rows that encode one word.
        keras.layers.Reshape((shape[0], 4)),
        keras.layers.Conv1D(32, 5, padding="same", activation="relu"),
        keras.layers.Conv1D(classes, 3, padding="same", kernel_initializer="zeros"),
    ])

def build_clip_classifier(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])
"""
NO_AUGMENTATION = {"shift": 0, "flip": False, "warp": 0, "lighting": 0}


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    models_file = tmp_path_factory.mktemp("custom") / "models.py"
    models_file.write_text(MODELS_SOURCE)
    model_name = f"{models_file}:build"
    return {"model": model_name, "batch_size": 6, "precision": "float32", "learning_rate": 2e-2, **NO_AUGMENTATION}


@pytest.fixture(scope="module")
def aligned_dataset(tmp_path_factory):
    return write_sentence_dataset(tmp_path_factory.mktemp("aligned"))


@pytest.fixture(scope="module")
def unaligned_dataset(tmp_path_factory):
    return write_sentence_dataset(tmp_path_factory.mktemp("unaligned"), timed=False)


def test_ctc_targets_equal_posteriors_over_all_alignments():
    logits = np.random.default_rng(0).normal(0, 1, (1, 5, 4)).astype(np.float32)
    reference = [2, 2, 0]
    blank_id = 3
    targets = {
        "aligned_targets": tf.zeros_like(logits),
        "ctc_weights": tf.constant([[1.0]]),
        "ctc_states": tf.constant([[3, 2, 3, 2, 3, 0, 3, -1, -1]]),
    }
    probabilities = np.exp(logits[0]) / np.exp(logits[0]).sum(axis=1, keepdims=True)
    scaled_likelihoods = probabilities / probabilities.mean(axis=0)
    expected = np.zeros((5, 4))
    for path in itertools.product(range(4), repeat=5):
        if [token for token, _ in itertools.groupby(path) if token != blank_id] == reference:
            expected[range(5), path] += scaled_likelihoods[range(5), path].prod()
    expected /= expected.sum(axis=1, keepdims=True)
    assert compute_frame_targets(targets, logits).numpy()[0] == pytest.approx(expected, abs=1e-4)


def test_ctc_training_converges_and_resumes_to_same_weights(unaligned_dataset, options, tmp_path, monkeypatch):
    assert api.train(unaligned_dataset, tmp_path / "reference", epochs=8, **options).val_wer < 0.1
    assert api.evaluate(tmp_path / "reference", unaligned_dataset).wer < 0.1
    synchronize = Trainer._synchronize_ranks

    def synchronize_every_step(trainer, proposed_step_count=1):
        if (trainer.state.completed_epoch_count, trainer.state.step) == (1, 3):
            trainer.request_stop(signal.SIGTERM)
        return min(synchronize(trainer, proposed_step_count), 1)

    with monkeypatch.context() as patch, pytest.raises(api.Stopped):
        patch.setattr(Trainer, "_synchronize_ranks", synchronize_every_step)
        api.train(unaligned_dataset, tmp_path / "resumed", epochs=8, **options)
    # The run does not store its precision.
    api.train(unaligned_dataset, tmp_path / "resumed", model=options["model"], precision="float32")
    assert_same_state(tmp_path / "resumed", tmp_path / "reference", 1e-5)


def test_character_model_transcribes_out_of_vocabulary_words(options, tmp_path):
    def generate_character_rows(count, split):
        for row in generate_sentence_rows("xyz ", count, split, timed=False, max_words=6):
            text = row["label"][::2]
            if text.endswith(" ") and text == " ".join(text.split()) + " " and text != " ":
                yield row | {"label": text.strip()}

    test_rows = list(generate_character_rows(150, "test"))
    unseen_words = {word for row in test_rows for word in row["label"].split() if len(word) > 2}
    train_rows = [row for row in generate_character_rows(700, "train") if unseen_words.isdisjoint(row["label"].split())]
    dataset = write_dataset(tmp_path / "dataset", [train_rows, test_rows], SMALL_SENTENCE_SETTINGS)
    api.train(dataset, tmp_path / "run", characters=True, epochs=10, **options)
    evaluation = api.evaluate(tmp_path / "run", dataset)
    assert len(unseen_words) >= 5
    assert evaluation.cer <= evaluation.wer < len(unseen_words) / evaluation.words / 2


def test_two_workers_train_with_xla_on_aligned_and_unaligned_sentences(options, worker_launcher, tmp_path):
    shards = [
        list(generate_sentence_rows("abc", 21, "train", timed=True, max_words=3)),
        list(generate_sentence_rows("abc", 20, "train", timed=False, max_words=3)),
        list(generate_sentence_rows("abc", 12, "val")),
    ]
    dataset = write_dataset(tmp_path / "dataset", shards, SMALL_SENTENCE_SETTINGS)
    arguments = ["--model", options["model"], "--xla", "--no-flip", "--learning-rate", 0.02]
    arguments += ["--batch-size", 6, "--epochs", 8, "--shift", 0, "--warp", 0]
    exit_codes, _, _ = wait_for_workers(worker_launcher(create_tf_configs(2), dataset, tmp_path / "run", *arguments))
    assert exit_codes == [0, 0]
    assert read_epoch_clip_counts(tmp_path / "run") == [41] * 8
    assert read_run_json(tmp_path / "run")["history"][-1]["val_wer"] < 0.2


@pytest.mark.parametrize(
    ("invalid_options", "message"),
    [
        ({"model": "cnn3d-2"}, "cannot transcribe sentences"),
        ({"trim": 0.2}, "--trim is for single words"),
        ({"word_boundaries": True}, "--word-boundaries is for single words"),
        ({"background": "a"}, "--background is for single words"),
        ({"characters": True, "words": "a"}, "cannot be combined with --words"),
    ],
)
def test_plan_run_raises_for_classification_only_option(aligned_dataset, invalid_options, message, tmp_path):
    with pytest.raises(LipreadingError, match=message):
        plan_test_run(aligned_dataset, tmp_path, **invalid_options)


def test_build_model_raises_for_custom_model_with_clip_level_output(aligned_dataset, options, tmp_path):
    run = plan_test_run(aligned_dataset, tmp_path, model=options["model"].replace(":build", ":build_clip_classifier"))
    with pytest.raises(LipreadingError, match="4 values per frame"):
        build_run_model(run)
