"""The only module that uses private Keras APIs. Its tests fail if a Keras upgrade changes one of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import keras
from keras.src.backend import rnn
from keras.src.saving.serialization_lib import SafeModeScope

from trainer.models.layers import Tensor

type RnnStep = Callable[[Tensor, list[Tensor]], tuple[Tensor, list[Tensor]]]


@contextmanager
def enforce_safe_mode() -> Iterator[None]:
    """Deserialize in safe mode. `keras.config.enable_unsafe_deserialization` would override `safe_mode=True`."""
    with SafeModeScope(True):
        yield


def iter_layers(model: keras.Layer) -> Iterator[keras.Layer]:
    """Yield `model` and all its nested layers, including the layers inside wrappers such as `Bidirectional`."""
    yield from model._flatten_layers()


def get_producer(tensor: Tensor) -> keras.Operation:
    """Return the layer or operation whose output is the symbolic `tensor`."""
    return tensor._keras_history.operation


def override_call(layer: keras.Layer, call: Callable[..., Tensor]) -> None:
    """Make the built `layer` run `call` instead of its own forward pass. Its weights and config are unchanged."""
    layer.call = call


def override_convolution(layer: keras.Layer, convolve: Callable[[Tensor, Tensor], Tensor]) -> None:
    """Make the `Conv3D` `layer` run `convolve(inputs, kernel)`. It still applies its bias and activation."""
    layer.convolution_op = convolve


def run_rnn_loop(step: RnnStep, inputs: Tensor, initial_states: list[Tensor]) -> Tensor:
    """Run `step(step_inputs, states)` along axis 1 of `inputs`, and return its outputs stacked along axis 1.

    `keras.ops.scan` is not a substitute: on TensorFlow its loop has no iteration bound, so XLA cannot differentiate it.
    """
    _, outputs, _ = rnn.rnn(step, inputs, initial_states)
    return outputs
