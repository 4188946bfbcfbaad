"""Tests that layer rewrites preserve the outputs and gradients of the Keras layers."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from lipreading.config import TaskType
from tests.trainer.models.helpers import get_frame_shape, get_small_options
from trainer.models.builder import build_model, disable_cudnn
from trainer.models.keras_internals import iter_layers
from trainer.models.layers import MAX_UNROLLED_FRAMES
from trainer.models.presets import PRESETS
from trainer.models.rewrites.cpu import apply_cpu_rewrites
from trainer.models.rewrites.gpu import MAX_LONG_RUN_UNROLLED_FRAMES, apply_gpu_rewrites
from trainer.models.rewrites.registry import RewriteTarget, rewrite_model
from trainer.runtime.backend import keras, tf

layers = keras.layers
apply_short_run_rewrites = partial(apply_gpu_rewrites, max_unrolled_frames=MAX_UNROLLED_FRAMES)


def get_rewritten_layer_types(model):
    return {type(layer).__name__ for layer in iter_layers(model) if {"call", "convolution_op"} & vars(layer).keys()}


def assert_model_equivalent(model, inputs, tolerance, xla=False, rewrite=apply_short_run_rewrites):
    def compute_outputs_and_gradients(inputs):
        with tf.GradientTape() as tape:
            outputs = tf.cast(model(inputs), tf.float32)
            loss = tf.reduce_sum(outputs * np.random.default_rng(1).normal(size=outputs.shape))
        return [outputs, *tape.gradient(loss, model.trainable_weights)]

    expected_tensors = compute_outputs_and_gradients(inputs)
    rewrite(model)
    assert get_rewritten_layer_types(model)
    compute = tf.function(compute_outputs_and_gradients, jit_compile=True) if xla else compute_outputs_and_gradients
    for expected, actual in zip(expected_tensors, compute(inputs), strict=True):
        assert expected.shape == actual.shape
        assert np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected) + 1e-8


def assert_layer_equivalent(layer, input_shape, tolerance=1e-4, xla=False, rewrite=apply_short_run_rewrites):
    rng = np.random.default_rng(0)
    inputs = keras.Input(input_shape)
    model = disable_cudnn(keras.Model(inputs, layer(inputs)))
    model.set_weights([rng.normal(0, 0.3, weight.shape) for weight in model.weights])  # Makes the biases nonzero.
    assert_model_equivalent(model, rng.normal(size=(3, *input_shape)).astype(np.float32), tolerance, xla, rewrite)


@pytest.mark.parametrize("input_shape", [(5, 8, 12, 1), (6, 9, 7, 2), (5, 15, 10, 3)])
@pytest.mark.parametrize(("kernel_size", "padding"), [((3, 5, 5), "same"), ((5, 7, 7), "valid")])
def test_space_to_depth_conv3d_is_equivalent_for_odd_and_even_sizes(input_shape, kernel_size, padding):
    assert_layer_equivalent(layers.Conv3D(4, kernel_size, (1, 2, 2), padding), input_shape)


@pytest.mark.parametrize("input_shape", [(5, 8, 12, 1), (6, 9, 7, 2)])
@pytest.mark.parametrize(("kernel_size", "strides"), [((3, 5, 5), (1, 2, 2)), ((2, 4, 1), (2, 1, 3))])
def test_explicitly_padded_conv3d_is_equivalent(input_shape, kernel_size, strides):
    assert_layer_equivalent(layers.Conv3D(4, kernel_size, strides, "same"), input_shape, rewrite=apply_cpu_rewrites)


@pytest.mark.parametrize(("kernel_size", "dilation_rate"), [(3, 1), (5, 2), (7, 5)])
def test_matmul_conv1d_is_equivalent(kernel_size, dilation_rate):
    layer = layers.Conv1D(2, kernel_size, padding="same", dilation_rate=dilation_rate, use_bias=False)
    assert_layer_equivalent(layer, (9, 6))


@pytest.mark.parametrize("frame_count", [1, 2, 7])
@pytest.mark.parametrize(
    ("policy", "tolerance"), [("float32", 1e-4), ("mixed_bfloat16", 3e-2), ("mixed_float16", 4e-3)]
)
def test_unrolled_fused_gru_is_equivalent(frame_count, policy, tolerance):
    layer = layers.Bidirectional(layers.GRU(5, return_sequences=True, dtype=policy), dtype=policy)
    assert_layer_equivalent(layer, (frame_count, 4), tolerance)


@pytest.mark.parametrize(("frame_count", "xla"), [(40, False), (33, True)])
def test_looped_fused_gru_is_equivalent_with_full_or_partial_last_iteration(frame_count, xla):
    assert_layer_equivalent(layers.Bidirectional(layers.GRU(5, return_sequences=True)), (frame_count, 4), xla=xla)


@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
def test_looped_fused_gru_converts_to_tflite(tmp_path):
    features = np.random.default_rng(0).normal(size=(1, 131, 4)).astype(np.float32)
    gru = layers.Bidirectional(layers.GRU(5, return_sequences=True))
    model = disable_cudnn(keras.Sequential([keras.Input((131, 4)), gru]))
    expected = model(features).numpy()
    apply_gpu_rewrites(model, MAX_LONG_RUN_UNROLLED_FRAMES)
    model.export(tmp_path, input_signature=[tf.TensorSpec(features.shape, name="features")], verbose=False)
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    [actual] = tf.lite.Interpreter(model_content=converted).get_signature_runner()(features=features).values()
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", [name for name in PRESETS if not name.startswith("cnn3d")])
def test_gpu_rewrites_are_equivalent_for_preset_with_gaussian_weights(name):
    keras.utils.set_random_seed(0)
    input_shape = (3, *get_frame_shape(name), 2)
    model = build_model(name, input_shape, 7, get_small_options(name), gaussian_sigma=2)
    inputs = np.random.default_rng(0).uniform(0, 255, (1, *input_shape)).astype(np.float32)
    assert_model_equivalent(model, inputs, 1e-2)


@pytest.mark.parametrize(
    ("target", "model_name", "task_type", "expected_types"),
    [
        (RewriteTarget.DEFAULT, "two-gru", TaskType.CLASSIFICATION, {"Bidirectional"}),
        (RewriteTarget.DEFAULT, "two-gru", TaskType.TRANSCRIPTION, set()),
        (RewriteTarget.CPU_TRAINING, "two-gru", TaskType.CLASSIFICATION, {"Conv3D", "Bidirectional"}),
        (RewriteTarget.CPU_TRAINING, "model.py:build", TaskType.CLASSIFICATION, {"Conv3D"}),
        (RewriteTarget.GPU_XLA, "two-gru", TaskType.TRANSCRIPTION, {"Conv3D", "Bidirectional"}),
        (RewriteTarget.GPU_XLA_LONG_RUN, "model.py:build", TaskType.CLASSIFICATION, set()),
        (RewriteTarget.LITERT, "two-gru", TaskType.TRANSCRIPTION, {"Conv3D", "Bidirectional"}),
        (RewriteTarget.LITERT, "model.py:build", TaskType.CLASSIFICATION, set()),
    ],
)
def test_rewrite_model_selects_rewrites_by_target_model_and_task(target, model_name, task_type, expected_types):
    convolution = layers.Conv3D(2, 3, (1, 2, 2), "same")
    gru = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    model = keras.Sequential([keras.Input((3, 4, 4, 1)), convolution, layers.Reshape((3, -1)), gru])
    config = SimpleNamespace(model_name=model_name, task_type=task_type, flip_tta=False)
    assert get_rewritten_layer_types(rewrite_model(model, target, config)) == expected_types
