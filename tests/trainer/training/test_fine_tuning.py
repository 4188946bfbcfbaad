"""Tests of runs that are initialized from another run with --init."""

import numpy as np
import pytest

from lipreading.errors import IncompatibleError
from tests.support.commands import run_json_in_process
from tests.support.datasets import write_sentence_dataset, write_word_dataset
from tests.support.tone_datasets import write_tone_words
from tests.trainer.helpers import build_run_model, plan_test_run
from trainer.inference import load_model
from trainer.models.builder import build_inference_model, build_model
from trainer.models.weights import transfer_weights
from trainer.runs.run import Run
from trainer.runtime.backend import keras

NEGLIGIBLE_TRAINING = ["--epochs", 1, "--learning-rate", 1e-9]


def build_initialized_model(run):
    """Return the training model of `run`, with the weights of its --init run."""
    init_run = Run.open(run.config.init_run)
    model = build_run_model(run)
    transfer_weights(
        load_model(init_run), model, init_run.config.vocabulary.classes, run.config.vocabulary.classes, "init"
    )
    return model


@pytest.mark.parametrize("model", ["two-gru", "two-stream", "motion-tcn"])
def test_motion_presets_train_export_and_fine_tune(dataset, model, tmp_path):
    init_directory = tmp_path / "run"
    options = f"--model {model} --epochs 12 --batch-size 8 --word-boundaries --model-option width=63"
    assert run_json_in_process("train", dataset, init_directory, *options.split())["val_top1"] == 1
    assert run_json_in_process("export", init_directory, tmp_path / "export")["max_difference"] < 1e-3
    initialized_model = build_initialized_model(plan_test_run(dataset, tmp_path / "planned", init=init_directory))
    np.testing.assert_equal(initialized_model.get_weights(), load_model(Run.open(init_directory)).get_weights())
    result = run_json_in_process("train", dataset, tmp_path / "tuned", "--init", init_directory, *NEGLIGIBLE_TRAINING)
    assert result["val_top1"] == 1


def test_init_copies_output_weights_of_shared_words(linear_model, reference_run, tmp_path):
    dataset = write_word_dataset(tmp_path / "dataset", ("new", "b"))
    options = ["--init", reference_run, "--model", linear_model, *NEGLIGIBLE_TRAINING]
    run_json_in_process("train", dataset, tmp_path / "run", *options)
    old_kernel = keras.saving.load_model(reference_run / "model.keras").get_weights()[0]
    new_kernel = keras.saving.load_model(tmp_path / "run" / "model.keras").get_weights()[0]
    assert new_kernel[:, 0] == pytest.approx(old_kernel[:, 1], abs=1e-6)
    assert np.abs(new_kernel[:, 1]).max() < 1e-6 < np.abs(old_kernel).max()


def test_classification_run_initializes_transcription_run(dataset, tmp_path):
    word_run = plan_test_run(dataset, tmp_path / "words", model_options={"width": 16})
    word_run.save()
    build_inference_model(build_run_model(word_run), word_run.config.flip_tta).save(word_run.model_file.path)
    sentence_dataset = write_sentence_dataset(tmp_path / "dataset", ("b", "new"))
    run = plan_test_run(sentence_dataset, tmp_path / "run", init=tmp_path / "words")
    model = build_initialized_model(run)
    *backbone_weights, head_kernel, _ = load_model(word_run).get_weights()
    np.testing.assert_equal(model.get_weights()[:-2], backbone_weights)
    assert (model.get_weights()[-2][:, 0] == head_kernel[:, 1]).all()
    assert model.output_shape == (None, 2, run.config.window_frame_count, 3)


def save_untrained_run(dataset, run_directory, **options):
    run = plan_test_run(dataset, run_directory, **options)
    run.save()
    build_run_model(run).save(run.model_file.path)
    return run


def test_init_accepts_any_frame_count(dataset, tmp_path):
    sentence_dataset = write_sentence_dataset(tmp_path / "sentences")
    options = {"model": "motion-tcn", "model_options": {"width": 8}}
    save_untrained_run(dataset, tmp_path / "words", frames=3, **options)
    save_untrained_run(sentence_dataset, tmp_path / "transcriber", **options)
    for init_name, frames, expected in (("words", None, 3), ("words", 5, 5), ("transcriber", None, 5)):
        model = build_initialized_model(
            plan_test_run(dataset, tmp_path / "run", init=tmp_path / init_name, frames=frames)
        )
        assert model.input_shape[1] == expected
        np.testing.assert_equal(model.get_weights()[:-2], load_model(Run.open(tmp_path / init_name)).get_weights()[:-2])


def test_fully_connected_head_is_new_at_another_frame_count():
    source, target = (build_model("cnn3d-5", (frames, 60, 100, 1), 2, {}) for frames in (11, 12))
    initial_head_weights = target.get_weights()[-6:]
    transfer_weights(source, target, ["a", "b"], ["a", "b"], "init")
    np.testing.assert_equal(target.get_weights(), source.get_weights()[:-6] + initial_head_weights)


def test_video_run_initializes_the_video_streams_of_an_audio_visual_run(tmp_path):
    dataset = write_tone_words(tmp_path / "dataset")
    init_run = save_untrained_run(dataset, tmp_path / "video", model="motion-tcn", model_options={"width": 8})
    run = plan_test_run(dataset, tmp_path / "run", init=tmp_path / "video", modality="audio-visual")
    kernels = [
        model.get_layer("front_end").get_weights() for model in (build_initialized_model(run), load_model(init_run))
    ]
    np.testing.assert_equal(*kernels)
    with pytest.raises(IncompatibleError, match="reads none of the inputs"):
        build_initialized_model(plan_test_run(dataset, tmp_path / "run", init=tmp_path / "video", modality="audio"))
