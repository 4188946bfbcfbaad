"""Layer rewrites for training with oneDNN on a CPU."""

import math
from functools import partial

import keras
from keras import layers, ops

from trainer.models.keras_internals import iter_layers, override_convolution
from trainer.models.layers import Tensor


def apply_cpu_rewrites(model: keras.Model) -> None:
    """Replace the implicit padding of each `Conv3D` in `model` with explicit padding.

    With AVX2, oneDNN 3.14 takes 100 times as long for the kernel gradient of a padded convolution with few channels.
    """
    for layer in iter_layers(model):
        if isinstance(layer, layers.Conv3D) and layer.padding == "same" and layer.data_format == "channels_last":
            override_convolution(layer, partial(_pad_and_convolve, layer.strides, layer.dilation_rate))


def _pad_and_convolve(
    strides: tuple[int, ...], dilation_rates: tuple[int, ...], clips: Tensor, kernel: Tensor
) -> Tensor:
    paddings = []
    for size, kernel_size, stride, dilation_rate in zip(
        clips.shape[1:4], kernel.shape[:3], strides, dilation_rates, strict=True
    ):
        padded_size = (math.ceil(size / stride) - 1) * stride + (kernel_size - 1) * dilation_rate + 1
        total_padding = max(padded_size - size, 0)
        paddings.append((total_padding // 2, total_padding - total_padding // 2))
    return ops.conv(ops.pad(clips, ((0, 0), *paddings, (0, 0))), kernel, strides, dilation_rate=dilation_rates)
