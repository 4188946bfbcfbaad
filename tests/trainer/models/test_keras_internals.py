"""Tests that fail if a Keras upgrade changes a private API that the trainer uses."""

import numpy as np

from tests.support.commands import CHECKOUT
from trainer.models.keras_internals import iter_layers, override_call, override_convolution, run_rnn_loop
from trainer.runtime.backend import keras


def test_iter_layers_includes_nested_and_wrapped_layers():
    gru = keras.layers.Bidirectional(keras.layers.GRU(2))
    model = keras.Sequential([keras.Input((3, 2)), keras.Sequential([gru])])
    assert {model, gru, gru.forward_layer, gru.backward_layer} <= set(iter_layers(model))


def test_override_call_changes_output_of_built_model():
    layer = keras.layers.Dense(2)
    model = keras.Sequential([keras.Input((2,)), layer])
    override_call(layer, lambda inputs: inputs + 1)
    assert model(np.zeros((1, 2))).numpy().tolist() == [[1, 1]]


def test_override_convolution_keeps_bias_and_activation():
    layer = keras.layers.Conv3D(1, 1, activation="relu", bias_initializer="ones")
    model = keras.Sequential([keras.Input((2, 1, 1, 1)), layer])
    override_convolution(layer, lambda inputs, kernel: 10 * inputs)
    assert model(np.float32([1, -1]).reshape(1, 2, 1, 1, 1)).numpy().ravel().tolist() == [11, 0]


def test_run_rnn_loop_carries_state_along_axis_1():
    def accumulate(inputs, states):
        total = states[0] + inputs
        return total, [total]

    outputs = run_rnn_loop(accumulate, keras.ops.ones((1, 3, 1)), [keras.ops.zeros((1, 1))])
    assert outputs.numpy().tolist() == [[[1], [2], [3]]]


def test_no_other_module_uses_private_keras_api():
    sources = {path: path.read_text("utf-8") for path in (CHECKOUT / "trainer").rglob("*.py")}
    module_names = [
        path.name for path, source in sources.items() if "keras.src" in source or "_flatten_layers" in source
    ]
    assert module_names == ["keras_internals.py"]
