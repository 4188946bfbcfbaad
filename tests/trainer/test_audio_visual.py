"""Trains, evaluates, compares and exports runs that read audio."""

import json

import numpy as np
import pytest

from lipreading.errors import InvalidArgumentError, InvalidInputError
from lipreading.inference.backends.litert import LiteRtModel
from lipreading.storage.location import Location
from tests.support.audio_visual_datasets import write_audio_sentence_dataset, write_audio_word_dataset
from tests.support.commands import run_json_in_process
from tests.trainer.helpers import plan_test_run
from trainer import api
from trainer.inference import RunModel
from trainer.runs.run import Run

SMALL_OPTIONS = ["--model", "motion-tcn", "--model-option", "width=16", "--model-option", "audio_width=16"]
FAST_OPTIONS = ["--batch-size", 8, "--learning-rate", 0.01, "--precision", "float32"]


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return write_audio_word_dataset(tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="module")
def run_directory(words, tmp_path_factory):
    directory = tmp_path_factory.mktemp("audio-visual") / "run"
    options = ["--modality", "audio-visual", "--epochs", 12, *SMALL_OPTIONS, *FAST_OPTIONS]
    run_json_in_process("train", words, directory, *options)
    return directory


def test_run_reads_either_input_alone_and_survives_babble(words, run_directory, tmp_path):
    result = run_json_in_process("evaluate", run_directory, words, "--snr", "clean,+10,-40")
    by_snr = result["by_snr"]
    assert list(by_snr) == ["clean", "+10", "-40"]
    assert result["uses"] == ["audio"]
    assert result["top1"] == by_snr["clean"]["top1"] == 1
    assert by_snr["clean"]["without_video"] == by_snr["clean"]["without_audio"] == 1
    assert by_snr["-40"]["without_video"] < 0.7 < by_snr["-40"]["top1"]
    assert "Speech in noise" in Location.parse(result["report"]).read_bytes().decode()
    [compared] = run_json_in_process("compare", run_directory, "--out", tmp_path / "compare.png")["runs"]
    assert list(compared["top1"].values()) == [1]


def test_run_evaluates_on_dataset_without_audio(dataset, run_directory, tmp_path):
    result = api.evaluate(run_directory, dataset, out=tmp_path)
    assert result.top1 == 1
    assert "by_snr" not in result.to_json()
    with pytest.raises(InvalidInputError, match="`--snr` needs audio"):
        api.evaluate(run_directory, dataset, snr="0")


def test_export_matches_run_with_and_without_audio(words, run_directory, tmp_path):
    result = api.export(run_directory, tmp_path, float16=True)
    assert result.bytes < 0.7 * (run_directory / "model.keras").stat().st_size
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == 4
    exported = LiteRtModel(Location.parse(tmp_path), 1)
    model = RunModel(Run.open(run_directory))
    batch, _ = next(iter(api.make_feed(words, "test", audio=True)))
    video_inputs = {"cube": batch["cube"].numpy()[..., 0]}
    both_inputs = video_inputs | {"audio": batch["audio"].numpy()}
    for inputs in (video_inputs, both_inputs):
        expected = model.predict(inputs)["probabilities"]
        assert exported.predict(inputs)["probabilities"] == pytest.approx(expected, abs=1e-2)
        assert exported.embed(inputs) == pytest.approx(model.embed(inputs), abs=5e-2)
    assert np.abs(exported.embed(both_inputs) - exported.embed(video_inputs)).max() > 0.1


def test_audio_run_transcribes_sentences(tmp_path):
    # Long sentences have one bucket and a GRU that is not unrolled, so the step is traced quickly.
    sentences = write_audio_sentence_dataset(tmp_path / "dataset", min_words=5)
    options = ["--modality", "audio", "--epochs", 12, "--model-option", "audio_width=32", *FAST_OPTIONS]
    run_json_in_process("train", sentences, tmp_path / "run", *options)
    by_snr = api.evaluate(tmp_path / "run", sentences, snr=["clean", -40]).by_snr
    assert by_snr["clean"]["wer"] < 0.3 < by_snr["-40"]["wer"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modality": "audio-visual", "model": "cnn3d-2"}, "cnn3d-2 does not support --modality audio-visual"),
        ({"modality": "audio-visual", "audio_weights": True}, "--audio-weights cannot be combined"),
        ({"modality": "audio", "word_boundaries": True}, "--word-boundaries cannot be combined"),
    ],
)
def test_train_rejects_unsupported_options(words, tmp_path, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        plan_test_run(words, tmp_path, **options)
