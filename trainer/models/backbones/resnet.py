"""The backbones of `resnet18-gru` (Feng et al. 2020) and `hourglass-gru` (ElChaar and Krinsky)."""

from keras import layers

from trainer.models.layers import (
    InputShapeError,
    Tensor,
    append_word_boundaries,
    apply_batch_norm,
    apply_norm_activation,
    fold_frames_into_batch,
    get_video_channel,
    unfold_frame_vectors,
)


def build_resnet18_gru(pixels: Tensor, gru_units: int, squeeze_excite: bool) -> Tensor:
    features = apply_batch_norm(build_resnet18(pixels, "relu", squeeze_excite), "features")
    return _apply_gru_stack(features, pixels, gru_units)


def build_hourglass_gru(pixels: Tensor, gru_units: int) -> Tensor:
    x = _apply_front_end(pixels, "relu")
    coarse = layers.UpSampling2D(2)(_apply_basic_block(layers.MaxPooling2D(2)(x), 64, 1, "coarse_block"))
    fine = _apply_basic_block(x, 64, 1, "fine_block")
    x = layers.Add(name="hourglass")([fine, coarse])
    # 30,976 features with nonzero means would saturate the GRU's gates within a few steps. Batch normalization
    # centers each feature, and the rescaling gives them the total magnitude of ResNet-18's 512 features.
    features = layers.Rescaling(1 / 8)(apply_batch_norm(layers.Flatten()(x), "features"))
    return _apply_gru_stack(features, pixels, gru_units)


def build_resnet18(pixels: Tensor, activation: str, squeeze_excite: bool = False) -> Tensor:
    """Return 512 features for each frame of `pixels`, with shape (clips * frames, 512)."""
    x = _apply_front_end(pixels, activation)
    for stage_number, filter_count in enumerate((64, 128, 256, 512), 1):
        stride = 1 if stage_number == 1 else 2
        x = _apply_basic_block(x, filter_count, stride, f"stage{stage_number}_block1", activation, squeeze_excite)
        x = _apply_basic_block(x, filter_count, 1, f"stage{stage_number}_block2", activation, squeeze_excite)
    return layers.GlobalAveragePooling2D()(x)


def _apply_front_end(pixels: Tensor, activation: str) -> Tensor:
    if pixels.shape[2:4] != (96, 96):
        raise InputShapeError("--frames 29 --size 96x96")
    x = layers.Rescaling(1 / 255)(layers.Cropping3D((0, 4, 4))(get_video_channel(pixels)))
    x = layers.ZeroPadding3D((2, 3, 3))(x)
    x = layers.Conv3D(64, (5, 7, 7), (1, 2, 2), use_bias=False, name="front_end_conv")(x)
    x = apply_norm_activation(fold_frames_into_batch(x), "front_end", activation)
    # This is the papers' 1x3x3 max pooling, per frame. Zero padding changes no maximum after ReLU, and few after Swish.
    return layers.MaxPooling2D(3, 2, name="front_end")(layers.ZeroPadding2D(1)(x))


def _apply_basic_block(
    x: Tensor, filter_count: int, stride: int, name: str, activation: str = "relu", squeeze_excite: bool = False
) -> Tensor:
    y = _apply_convolution(layers.ZeroPadding2D(1)(x), filter_count, 3, stride, f"{name}_conv1")
    y = apply_norm_activation(y, f"{name}_conv1", activation)
    y = _apply_convolution(y, filter_count, 3, 1, f"{name}_conv2", padding="same")
    y = apply_batch_norm(y, f"{name}_conv2")
    if squeeze_excite:
        means = layers.GlobalAveragePooling2D(keepdims=True)(y)
        squeezed = layers.Dense(filter_count // 16, activation="relu", name=f"{name}_squeeze")(means)
        gates = layers.Dense(filter_count, activation="sigmoid", name=f"{name}_excite")(squeezed)
        y = layers.Multiply()([y, gates])
    if stride != 1:
        x = apply_batch_norm(_apply_convolution(x, filter_count, 1, stride, f"{name}_shortcut"), f"{name}_shortcut")
    return layers.Activation(activation)(layers.Add()([x, y]))


def _apply_convolution(
    x: Tensor, filter_count: int, kernel_size: int, stride: int, name: str, padding: str = "valid"
) -> Tensor:
    convolution = layers.Conv2D(
        filter_count, kernel_size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=name
    )
    return convolution(x)


def _apply_gru_stack(features: Tensor, pixels: Tensor, gru_units: int) -> Tensor:
    x = layers.Dropout(0.5)(unfold_frame_vectors(features, pixels.shape[1]))
    x = append_word_boundaries(x, pixels)
    for layer_number, dropout_rate in enumerate((0.2, 0.2, 0.5), 1):
        dropout = layers.Dropout(dropout_rate)
        gru = layers.Bidirectional(layers.GRU(gru_units, return_sequences=True), name=f"gru{layer_number}")
        x = dropout(gru(x))
    return x
