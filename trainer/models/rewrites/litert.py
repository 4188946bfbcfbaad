"""Layer rewrites for single-clip inference with LiteRT on a CPU."""

from functools import partial

import keras
from keras import layers, ops

from lipreading.inference.inputs import CUBE
from trainer.models.builder import add_temperature_scaling, average_log_probabilities, split_streams
from trainer.models.heads import apply_softmax
from trainer.models.inputs import copy_model_inputs, get_modality, to_model_inputs, to_named_inputs
from trainer.models.keras_internals import iter_layers, override_call
from trainer.models.layers import Tensor, stack_frame_windows
from trainer.models.rewrites.gpu import MAX_LONG_RUN_UNROLLED_FRAMES, apply_gpu_rewrites


def apply_litert_rewrites(model: keras.Model, flip_tta: bool, temperature: float | None) -> keras.Model:
    """Modify the layers of a preset's inference `model`, and return a model that is equivalent for one clip."""
    apply_gpu_rewrites(model, MAX_LONG_RUN_UNROLLED_FRAMES)  # Fused GRUs need half as many steps on a CPU too.
    for layer in iter_layers(model):
        if isinstance(layer, layers.Conv3D):
            override_call(layer, partial(_call_conv3d_as_conv2d, layer))
    if not (flip_tta and get_modality(model).uses_video):
        return model
    model = _batch_flipped_clip(model)
    return model if temperature is None else add_temperature_scaling(model, temperature)


def _batch_flipped_clip(model: keras.Model) -> keras.Model:
    """Return an uncalibrated model that runs a clip and its horizontal flip as one batch, reading each weight once."""
    [training_model] = [layer for layer in model.layers if isinstance(layer, keras.Model)]
    inputs = copy_model_inputs(model)
    views = {
        name: ops.concatenate([tensor, ops.flip(tensor, 3) if name == CUBE else tensor], axis=0)
        for name, tensor in to_named_inputs(inputs).items()
    }
    outputs = training_model(to_model_inputs(views))
    streams = ops.reshape(outputs, (-1, 2 * len(split_streams(outputs)), outputs.shape[-1]))
    return keras.Model(inputs, apply_softmax(average_log_probabilities(split_streams(streams))))


def _call_conv3d_as_conv2d(layer: layers.Conv3D, clips: Tensor) -> Tensor:
    """Compute `layer` as a 2D convolution over stacked frames, because XNNPACK has no 3D convolution.

    This requires a temporal stride of 1, which holds for all presets.
    """
    windows, window_count = stack_frame_windows(clips, layer.kernel_size[0], layer.padding)
    kernel = ops.reshape(ops.transpose(layer.kernel, (1, 2, 0, 3, 4)), (*layer.kernel_size[1:], windows.shape[-1], -1))
    outputs = ops.conv(windows, kernel, layer.strides[1:], layer.padding)
    if layer.use_bias:
        outputs = outputs + layer.bias
    outputs = layer.activation(outputs)
    return ops.reshape(outputs, (-1, window_count, *outputs.shape[1:]))
