"""The convolutional layers of the six 3D-CNNs of Rochford 2019. Each is unpadded, and removes one or two frames."""

from keras import layers, ops

from trainer.models.layers import InputShapeError, Tensor

POOL = 0
_FIRST_LAYER_GAIN = 8


def build_cnn3d(pixels: Tensor, kernel_size: int, layer_specs: tuple[int, ...]) -> Tensor:
    """Apply `layer_specs`, each a filter count or `POOL`, to `pixels`. `kernel_size` is also the pool size."""
    x = layers.Rescaling(1 / 255)(pixels)
    convolutions: list[layers.Conv3D] = []
    for filter_count in layer_specs:
        reduced_axes = x.shape[2:4] if filter_count == POOL else x.shape[1:4]
        if min(reduced_axes) < kernel_size:
            raise InputShapeError("--frames 11 --size 60x100")
        if filter_count == POOL:
            x = layers.MaxPooling3D((1, kernel_size, kernel_size), (1, 2, 2))(x)
            continue
        # With Keras's default initializer, activations vanish in these networks and accuracy stays at chance level.
        convolution = layers.Conv3D(
            filter_count,
            kernel_size,
            activation="relu",
            kernel_initializer="he_uniform",
            name=f"block{len(convolutions) + 1}_conv",
        )
        convolutions.append(convolution)
        x = convolution(x)
    # Lip motion changes a pixel by about a tenth of the skin's brightness, and these networks have no normalization.
    # Zero-mean, amplified first filters save several epochs at chance level.
    first_kernel = convolutions[0].kernel
    kernel_mean = ops.mean(first_kernel.value, axis=(0, 1, 2), keepdims=True)
    first_kernel.assign(_FIRST_LAYER_GAIN * (first_kernel.value - kernel_mean))
    return layers.Reshape((x.shape[1], -1))(x)
