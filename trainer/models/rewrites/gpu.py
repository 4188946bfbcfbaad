"""Layer rewrites for XLA on a GPU. They support only the layer arguments that presets use."""

import math
from collections.abc import Callable
from functools import partial

import keras
from keras import layers, ops

from trainer.models.keras_internals import iter_layers, override_call, override_convolution, run_rnn_loop
from trainer.models.layers import Tensor, stack_frame_windows

MAX_LONG_RUN_UNROLLED_FRAMES = 128  # Unrolling a longer GRU takes minutes to compile.
_CHANNEL_ALIGNMENT = 8  # Tensor cores process channels in multiples of 8.
_FRAMES_PER_ITERATION = 5  # The unroll factor of a GRU that runs as a loop.


def apply_gpu_rewrites(model: keras.Model, max_unrolled_frames: int) -> None:
    """Rewrite the convolutions and GRUs of `model`. A GRU over more than `max_unrolled_frames` runs as a loop."""
    for layer in iter_layers(model):
        if isinstance(layer, layers.Conv3D) and layer.strides == (1, 2, 2):
            override_convolution(layer, partial(_convolve_space_to_depth, layer.padding))
        elif isinstance(layer, layers.Conv1D) and layer.filters < layer.input.shape[-1]:
            override_call(layer, partial(_call_conv1d_as_matmul, layer))
    fuse_bidirectional_grus(model, max_unrolled_frames)


def fuse_bidirectional_grus(model: keras.Model, max_unrolled_frames: int) -> None:
    """Make each bidirectional GRU of `model` advance both directions in one step."""
    for layer in iter_layers(model):
        if isinstance(layer, layers.Bidirectional):
            override_call(layer, partial(_call_fused_gru, layer, max_unrolled_frames))


def _convolve_space_to_depth(padding: str, clips: Tensor, kernel: Tensor) -> Tensor:
    """Compute a 3D convolution with strides (1, 2, 2) as an unstrided 2D convolution.

    A 3D convolution with few input channels underuses the tensor cores. Here, the channels are a 2x2 block of pixels
    from each frame of the temporal window.
    """
    window_size = kernel.shape[0]
    paddings = []
    block_counts = []
    for size, kernel_size in zip(clips.shape[2:4], kernel.shape[1:3], strict=True):
        if padding == "same":
            output_size = (size + 1) // 2
            leading_padding = (2 * (output_size - 1) + kernel_size - size) // 2
        else:
            output_size = (size - kernel_size) // 2 + 1
            leading_padding = 0
        block_count = output_size + (kernel_size - 1) // 2
        block_counts.append(block_count)
        paddings.append((leading_padding, 2 * block_count - size - leading_padding))
    clips = ops.pad(clips, ((0, 0), (0, 0), *paddings, (0, 0)))
    frame_count = clips.shape[1]
    channel_count = clips.shape[-1]
    blocks = ops.reshape(clips, (-1, block_counts[0], 2, block_counts[1], 2 * channel_count))
    blocks = ops.reshape(ops.transpose(blocks, (0, 1, 3, 2, 4)), (-1, frame_count, *block_counts, 4 * channel_count))
    windows, window_count = stack_frame_windows(blocks, window_size, padding)

    kernel_height = (kernel.shape[1] + 1) // 2
    kernel_width = (kernel.shape[2] + 1) // 2
    kernel = ops.pad(kernel, ((0, 0), (0, kernel.shape[1] % 2), (0, kernel.shape[2] % 2), (0, 0), (0, 0)))
    kernel = ops.reshape(kernel, (window_size, kernel_height, 2, kernel_width, 2 * channel_count, -1))
    kernel = ops.transpose(kernel, (1, 3, 0, 2, 4, 5))
    kernel = ops.reshape(kernel, (kernel_height, kernel_width, windows.shape[-1], -1))

    channel_padding = (0, -windows.shape[-1] % _CHANNEL_ALIGNMENT)
    windows = ops.pad(windows, ((0, 0), (0, 0), (0, 0), channel_padding))
    kernel = ops.pad(kernel, ((0, 0), (0, 0), channel_padding, (0, 0)))
    outputs = ops.conv(windows, kernel)
    return ops.reshape(outputs, (-1, window_count, *outputs.shape[1:]))


def _call_conv1d_as_matmul(layer: layers.Conv1D, features: Tensor) -> Tensor:
    """Compute a channel-reducing `layer` as one matrix product for all taps, followed by shifted additions."""
    tap_count, channel_count, filter_count = layer.kernel.shape
    frame_count = features.shape[1]
    [dilation_rate] = layer.dilation_rate
    kernel = ops.reshape(ops.transpose(layer.kernel.value, (1, 0, 2)), (channel_count, -1))
    padding = dilation_rate * (tap_count // 2)
    products = ops.pad(ops.matmul(features, kernel), ((0, 0), (padding, padding), (0, 0)))
    tap_outputs = []
    for tap in range(tap_count):
        first_frame = tap * dilation_rate
        first_filter = tap * filter_count
        tap_outputs.append(
            products[:, first_frame : first_frame + frame_count, first_filter : first_filter + filter_count]
        )
    return sum(tap_outputs)


def _call_fused_gru(layer: layers.Bidirectional, max_unrolled_frames: int, sequences: Tensor, **_: object) -> Tensor:
    """Compute `layer` with one input projection for all frames and one recurrence for both directions.

    The run time of a GRU is dominated by launching many small kernels.
    """
    cells = (layer.forward_layer.cell, layer.backward_layer.cell)
    unit_count = layer.forward_layer.units
    frame_count = sequences.shape[1]
    time_major = ops.transpose(sequences, (1, 0, 2))
    forward_inputs, backward_inputs = (ops.matmul(time_major, cell.kernel) + cell.bias[0] for cell in cells)
    gate_inputs = ops.stack([forward_inputs, ops.flip(backward_inputs, 0)], axis=1)
    gate_inputs = ops.reshape(gate_inputs, (2 * frame_count, -1, 3 * unit_count))
    recurrent_kernels = ops.stack([cell.recurrent_kernel.value for cell in cells])
    # Broadcasting outside the recurrence reduces the bias gradient over the batch once, instead of once per frame.
    recurrent_biases = ops.stack([cell.bias[1] for cell in cells])[:, None]
    recurrent_biases = ops.broadcast_to(recurrent_biases, ops.shape(gate_inputs[:2]))

    def run_unrolled(inputs: Tensor, state: Tensor) -> list[Tensor]:
        states = []
        for frame_inputs in ops.split(inputs, inputs.shape[0] // 2):
            update_input, reset_input, candidate_input = ops.split(frame_inputs, 3, axis=-1)
            recurrent_terms = state @ recurrent_kernels + recurrent_biases
            update_recurrent, reset_recurrent, candidate_recurrent = ops.split(recurrent_terms, 3, axis=-1)
            update_gate = ops.sigmoid(update_input + update_recurrent)
            reset_gate = ops.sigmoid(reset_input + reset_recurrent)
            candidate = ops.tanh(candidate_input + reset_gate * candidate_recurrent)
            state = update_gate * state + (1 - update_gate) * candidate
            states.append(state)
        return states

    initial_state = ops.zeros_like(recurrent_biases[..., :unit_count])
    if frame_count > max_unrolled_frames:
        states = _run_partially_unrolled(run_unrolled, gate_inputs, initial_state)
    else:
        states = ops.stack(run_unrolled(gate_inputs, initial_state), axis=2)
    forward_states, backward_states = ops.unstack(states)
    return ops.concatenate([forward_states, ops.flip(backward_states, 1)], axis=-1)


def _run_partially_unrolled(
    run_unrolled: Callable[[Tensor, Tensor], list[Tensor]], gate_inputs: Tensor, initial_state: Tensor
) -> Tensor:
    """Map `gate_inputs` of shape (2 * frames, clips, gates) to states of shape (2, clips, frames, units), in a loop."""

    def run_iteration(inputs: Tensor, previous_states: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        states = run_unrolled(inputs, previous_states[0])
        return ops.concatenate(states, axis=0), states[-1:]

    frame_count = gate_inputs.shape[0] // 2
    iteration_count = math.ceil(frame_count / _FRAMES_PER_ITERATION)
    padded_frame_count = iteration_count * _FRAMES_PER_ITERATION
    padded_inputs = ops.pad(gate_inputs, ((0, 2 * (padded_frame_count - frame_count)), (0, 0), (0, 0)))
    chunks = ops.reshape(padded_inputs, (iteration_count, 2 * _FRAMES_PER_ITERATION, -1, gate_inputs.shape[-1]))
    states = run_rnn_loop(run_iteration, ops.swapaxes(chunks, 0, 1), [initial_state])
    states = ops.reshape(ops.swapaxes(states, 0, 1), (padded_frame_count, 2, -1, initial_state.shape[-1]))
    return ops.transpose(states[:frame_count], (1, 2, 0, 3))
