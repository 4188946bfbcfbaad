"""Tests of the spectrogram, and of how audio-visual models treat a missing input."""

import numpy as np
import pytest

from trainer.runtime.backend import keras, tf

# isort: split
from lipreading.config import Modality
from tests.trainer.models.helpers import get_frame_shape, get_small_options
from trainer.models.builder import build_inference_model, build_model
from trainer.models.heads import OutputLevel
from trainer.models.rewrites.gpu import apply_gpu_rewrites
from trainer.models.spectrogram import compute_log_mel
from trainer.models.weights import transfer_weights

INPUT_SHAPE = (4, 32, 32, 1)
CLASSES = ("a", "b", "c")


def build_small_model(name, modality, input_shape=INPUT_SHAPE, **arguments):
    options = get_small_options(name) | ({"audio_width": 7} if modality.uses_audio else {})
    return build_model(name, input_shape, len(CLASSES), options, modality=modality, **arguments)


def generate_inputs(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "cube": rng.uniform(1, 255, (2, *INPUT_SHAPE)).astype(np.float32),
        "audio": rng.normal(0, 9000, (2, INPUT_SHAPE[0], 640)).astype(np.float32),
    }


def test_log_mel_locates_tone_in_time_and_frequency_at_any_gain():
    waveform = keras.Input((3, 640))
    model = keras.Model(waveform, compute_log_mel(waveform, "test"))
    audio = np.zeros((3, 3, 640), np.float32)
    audio[:2, 1] = np.sin(2 * np.pi * 1000 * np.arange(640) / 16000) * [[30], [30000]]
    quiet, loud, silent = model(audio).numpy()
    assert quiet == pytest.approx(loud, abs=1e-3)
    assert np.ptp(silent) == 0
    assert np.flatnonzero(loud.max(axis=1) > silent.max()).tolist() == [3, 4, 5, 6, 7, 8]
    center_mels = np.linspace(*2595 * np.log10(1 + np.array([80, 7600]) / 700), 42)[1:-1]
    assert loud[5].argmax() == np.abs(center_mels - 1000).argmin()


def test_streams_equal_those_of_initial_video_model_without_audio():
    video_model = build_small_model("two-gru", Modality.VIDEO)
    model = build_small_model("two-gru", Modality.AUDIO_VISUAL)
    transfer_weights(video_model, model, CLASSES, CLASSES, "run")
    inputs = generate_inputs()
    inputs["audio"][0] = 0
    streams = model(inputs).numpy()[:, 1:]  # The first stream fuses both inputs.
    expected = video_model(inputs["cube"]).numpy().repeat(2, axis=1)
    assert streams[0] == pytest.approx(expected[0], abs=1e-5)
    assert streams[1] != pytest.approx(expected[1], abs=1e-5)


def test_missing_frames_are_read_from_audio():
    model = build_small_model("motion-tcn", Modality.AUDIO_VISUAL, output_level=OutputLevel.FRAME)
    inputs = generate_inputs()
    inputs["cube"][:, :2] = 0
    _, video_stream, audio_stream = model(inputs).numpy().swapaxes(0, 1)
    assert (video_stream[:, :2] == audio_stream[:, :2]).all()
    assert (video_stream[:, 2:] != audio_stream[:, 2:]).all()


@pytest.mark.parametrize("name", ["resnet18-gru", "resnet18-dctcn", "two-stream"])
def test_preset_builds_with_audio_and_other_inputs(name):
    model = build_small_model(name, Modality.AUDIO_VISUAL, (3, *get_frame_shape(name), 2), gaussian_sigma=2)
    assert build_inference_model(model, flip_tta=True).output_shape == (None, len(CLASSES))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_gpu_rewrites_compile_in_mixed_precision(policy):
    model = build_small_model("motion-tcn", Modality.AUDIO_VISUAL, dtype_policy=policy)
    inputs = generate_inputs()
    inputs["audio"][0] = 0
    expected = model(inputs).numpy()
    apply_gpu_rewrites(model, 32)
    assert tf.function(model, jit_compile=True, autograph=False)(inputs).numpy() == pytest.approx(expected, abs=0.03)
