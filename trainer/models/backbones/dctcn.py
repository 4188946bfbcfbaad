"""ResNet-18 with the densely connected temporal convolutions of Ma et al. 2021 (arXiv:2009.14233)."""

from keras import initializers, layers

from trainer.models.backbones.resnet import build_resnet18
from trainer.models.layers import (
    Tensor,
    append_word_boundaries,
    apply_batch_norm,
    apply_norm_activation,
    unfold_frame_vectors,
)

_BLOCK_COUNT = 4
_KERNEL_SIZES = (3, 5, 7)
_DILATION_RATES = (1, 2, 5)
_SQUEEZE_RATIO = 16


def build_resnet18_dctcn(pixels: Tensor, width: int, growth: int, dropout: float) -> Tensor:
    """Return per-frame features. Each block starts with `width` channels, and each of its layers adds `growth`."""
    if growth % len(_KERNEL_SIZES):
        raise ValueError(f"growth must be a multiple of {len(_KERNEL_SIZES)}, got {growth}")
    x = unfold_frame_vectors(build_resnet18(pixels, "swish"), pixels.shape[1])
    x = append_word_boundaries(x, pixels)
    for block_number in range(1, _BLOCK_COUNT + 1):
        name = f"dense_block{block_number}"
        x = layers.Dense(width, use_bias=False, name=f"{name}_transition")(x)
        x = apply_batch_norm(x, f"{name}_transition")
        if block_number == 1:
            x = layers.PReLU(initializers.Constant(0.25), shared_axes=[1], name=f"{name}_prelu")(x)
        else:
            x = layers.Activation("swish")(x)
        for dilation_rate in _DILATION_RATES:
            new_features = _apply_temporal_layer(x, growth, dilation_rate, dropout, f"{name}_dilation{dilation_rate}")
            x = layers.Concatenate()([x, new_features])
    return apply_batch_norm(x, "output")


def _apply_temporal_layer(x: Tensor, growth: int, dilation_rate: int, dropout: float, name: str) -> Tensor:
    branch_inputs = [_apply_squeeze_excite(x, f"{name}_kernel{kernel_size}") for kernel_size in _KERNEL_SIZES]
    y = _apply_multiscale_convolution(branch_inputs, growth, dilation_rate, dropout, f"{name}_conv1")
    y = _apply_multiscale_convolution([y] * len(_KERNEL_SIZES), growth, dilation_rate, dropout, f"{name}_conv2")
    shortcut = layers.Dense(growth, name=f"{name}_shortcut")(x)
    return layers.Activation("swish")(layers.Add()([y, shortcut]))


def _apply_multiscale_convolution(
    branch_inputs: list[Tensor], growth: int, dilation_rate: int, dropout: float, name: str
) -> Tensor:
    """Convolve each of `branch_inputs` with a different kernel size, and concatenate the results."""
    branches = []
    for x, kernel_size in zip(branch_inputs, _KERNEL_SIZES, strict=True):
        convolution = layers.Conv1D(
            growth // len(_KERNEL_SIZES),
            kernel_size,
            padding="same",
            dilation_rate=dilation_rate,
            use_bias=False,
            name=f"{name}_kernel{kernel_size}",
        )
        branches.append(convolution(x))
    return layers.Dropout(dropout)(apply_norm_activation(layers.Concatenate()(branches), name, "swish"))


def _apply_squeeze_excite(x: Tensor, name: str) -> Tensor:
    channel_count = x.shape[-1]
    means = layers.GlobalAveragePooling1D(keepdims=True)(x)
    squeezed_count = max(channel_count // _SQUEEZE_RATIO, 1)
    squeezed = layers.Dense(squeezed_count, "swish", use_bias=False, name=f"{name}_squeeze")(means)
    gates = layers.Dense(channel_count, "sigmoid", use_bias=False, name=f"{name}_excite")(squeezed)
    return layers.Multiply()([x, gates])
