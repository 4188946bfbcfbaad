"""Lightweight backbones that model lip motion, from normalized intensities and from optical flow.

The two streams have separate losses and make different errors, so their ensemble corrects many of them.
"""

from keras import layers, ops

from trainer.models.layers import (
    MAX_UNROLLED_FRAMES,
    InputShapeError,
    Tensor,
    append_word_boundaries,
    apply_norm_activation,
    fold_frames_into_batch,
    get_video_channel,
    unfold_frame_vectors,
)

_MIN_SIDE_PIXELS = 28
# The mean frame encodes mouth opening but also speaker identity, so it is attenuated, and dropped out in training.
_MEAN_FRAME_WEIGHT = 0.25
_MEAN_FRAME_DROPOUT = 0.2
_INTENSITY_DROPOUT = 0.3  # Keeps the flow stream from depending on the input of the intensity stream.
_FEATURE_MAP_DROPOUT = 0.1  # Keeps a stream from overfitting to one facial region of a training speaker.
# Regularization of each optical flow window, so that textureless skin has zero flow. The first term is a fraction of
# the clip's mean squared gradient, and the second is in squared gray levels.
_RELATIVE_FLOW_DAMPING = 0.1
_ABSOLUTE_FLOW_DAMPING = 0.1


def build_two_gru(pixels: Tensor, width: int, dropout: float) -> Tensor:
    """Return the features of an intensity stream and a flow stream, each with a bidirectional GRU."""
    feature_maps = {
        "intensity": _extract_intensity_features(pixels, include_differences=True),
        "flow": _extract_flow_features(pixels),
    }
    streams = []
    for name, maps in feature_maps.items():
        x = ops.reshape(maps, (-1, pixels.shape[1], maps.shape[1] * maps.shape[2], maps.shape[3]))
        # This temporal convolution shares its weights across spatial positions, so it needs few training clips.
        convolution = layers.Conv2D(x.shape[-1], (3, 1), padding="same", use_bias=False, name=f"{name}_temporal")
        x = x + apply_norm_activation(convolution(x), f"{name}_temporal")
        x = layers.Dropout(_FEATURE_MAP_DROPOUT, (None, 1, None, None))(x)
        output_dropout = layers.Dropout(dropout)
        streams.append(output_dropout(_apply_gru(fold_frames_into_batch(x), pixels, width, dropout, name)))
    return ops.stack(streams, axis=1)


def build_motion_tcn(pixels: Tensor, width: int, dropout: float) -> Tensor:
    """Return the features of an intensity stream with dilated temporal convolutions."""
    x = _project_frames(_extract_intensity_features(pixels), pixels, width, "intensity")
    for dilation_rate in (1, 2, 3):
        x = _apply_temporal_block(x, dilation_rate, dropout, "intensity")
    return x


def build_two_stream(pixels: Tensor, width: int, dropout: float) -> Tensor:
    """Return the features of `build_motion_tcn` and of a flow stream with a bidirectional GRU."""
    intensity_stream = build_motion_tcn(pixels, width, dropout)
    flow_stream = _apply_gru(_extract_flow_features(pixels), pixels, width, dropout, "flow")
    return ops.stack([intensity_stream, flow_stream], axis=1)


def compute_optical_flow(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Lucas-Kanade x and y displacement of each 4x4 window to the next frame, in pixels.

    `frames` has shape (clips, height, width, frames). The results have half its height and width, and are zero for
    the last frame.
    """
    padded = ops.pad(frames, ((0, 0), (1, 1), (1, 1), (0, 1)), "symmetric")
    frame_pairs = (padded[..., :-1] + padded[..., 1:]) / 4
    dx = frame_pairs[:, 1:-1, 2:] - frame_pairs[:, 1:-1, :-2]
    dy = frame_pairs[:, 2:, 1:-1] - frame_pairs[:, :-2, 1:-1]
    negative_dt = frames - padded[:, 1:-1, 1:-1, 1:]
    xx, xy, yy, xt, yt = (
        layers.AveragePooling2D(4, 2, "same", dtype="float32")(product)
        for product in (dx * dx, dx * dy, dy * dy, dx * negative_dt, dy * negative_dt)
    )
    damping = _RELATIVE_FLOW_DAMPING * ops.mean(xx + yy, axis=(1, 2, 3), keepdims=True) + _ABSOLUTE_FLOW_DAMPING
    xx = xx + damping
    yy = yy + damping
    determinant = xx * yy - xy * xy
    return (yy * xt - xy * yt) / determinant, (xx * yt - xy * xt) / determinant


def _apply_gru(feature_maps: Tensor, pixels: Tensor, width: int, dropout: float, name: str) -> Tensor:
    gru = layers.GRU((width + 1) // 2, return_sequences=True, unroll=pixels.shape[1] <= MAX_UNROLLED_FRAMES)
    bidirectional_gru = layers.Bidirectional(gru, name=f"{name}_gru")
    x = bidirectional_gru(_project_frames(feature_maps, pixels, width, name))
    if width % 2:
        x = x[..., :width]
    return _apply_temporal_block(x, 1, dropout, name)


def _project_frames(feature_maps: Tensor, pixels: Tensor, width: int, name: str) -> Tensor:
    """Project `feature_maps` to shape (clips, frames, `width`)."""
    x = append_word_boundaries(unfold_frame_vectors(feature_maps, pixels.shape[1]), pixels)
    x = layers.Dense(width, use_bias=False, name=f"{name}_projection")(x)
    return apply_norm_activation(x, f"{name}_projection")


def _apply_temporal_block(x: Tensor, dilation_rate: int, dropout: float, stream_name: str) -> Tensor:
    """Apply a residual temporal convolution to `x`."""
    name = f"{stream_name}_dilation{dilation_rate}"
    convolution = layers.Conv1D(x.shape[-1], 3, padding="same", dilation_rate=dilation_rate, use_bias=False, name=name)
    residual = apply_norm_activation(convolution(x), name)
    return layers.Add()([x, layers.Dropout(dropout)(residual)])


def _extract_intensity_features(pixels: Tensor, include_differences: bool = False) -> Tensor:
    """Return feature maps of `pixels` at half resolution.

    `include_differences` adds a channel of frame differences, which vary less between speakers than intensities do.
    """
    if min(pixels.shape[2:4]) < _MIN_SIDE_PIXELS:
        raise InputShapeError(f"--size {_MIN_SIDE_PIXELS}x{_MIN_SIDE_PIXELS} or larger")
    frames = layers.AveragePooling2D(2, dtype="float32")(_move_frames_to_last_axis(pixels))
    channels = [_compute_frame_differences(frames)] if include_differences else []
    channels.append(_normalize_intensity(frames, _MEAN_FRAME_DROPOUT))
    return _apply_front_end(channels, (32, 64, 96), "front_end")


def _extract_flow_features(pixels: Tensor) -> Tensor:
    """Return feature maps of the x flow, y flow and intensity of `pixels`, at quarter resolution and unit variance."""
    frames = _downsample_frames(_move_frames_to_last_axis(pixels))
    # Subtracting the spatial mean removes head and camera motion.
    flow = [_normalize_variance(_subtract_spatial_mean(component), 1e-3) for component in compute_optical_flow(frames)]
    intensity = _apply_clip_dropout(_normalize_intensity(_downsample_frames(frames), 0), _INTENSITY_DROPOUT)
    return _apply_front_end([*flow, intensity], (64, 96), "flow_front_end")


def _apply_front_end(channels: list[Tensor], filter_counts: tuple[int, ...], name: str) -> Tensor:
    """Return feature maps of `channels`, with the frames folded into the batch axis."""
    x = ops.stack([ops.transpose(channel, (0, 3, 1, 2)) for channel in channels], axis=-1)
    x = layers.Conv3D(filter_counts[0], (3, 5, 5), (1, 2, 2), "same", activation="relu", name=name)(x)
    x = fold_frames_into_batch(x)
    for layer_number, filter_count in enumerate(filter_counts[1:], 1):
        layer_name = f"{name}_conv{layer_number}"
        x = apply_norm_activation(layers.Conv2D(filter_count, 3, 2, use_bias=False, name=layer_name)(x), layer_name)
    return x


def _normalize_intensity(frames: Tensor, mean_frame_dropout: float) -> Tensor:
    """Subtract most of the mean frame from `frames`, and scale the result to unit variance."""
    mean_frame = ops.mean(frames, axis=-1, keepdims=True)
    retained = _apply_clip_dropout(_MEAN_FRAME_WEIGHT * _subtract_spatial_mean(mean_frame), mean_frame_dropout)
    return _normalize_variance(frames - (mean_frame - retained), 1.0)


def _compute_frame_differences(frames: Tensor) -> Tensor:
    return _normalize_variance(ops.concatenate([frames[..., 1:], frames[..., -1:]], axis=-1) - frames, 1.0)


def _apply_clip_dropout(clips: Tensor, rate: float) -> Tensor:
    """Zero entire clips with probability `rate` during training."""
    return layers.Dropout(rate, (None, 1, 1, 1), dtype="float32")(clips) if rate else clips


def _downsample_frames(frames: Tensor) -> Tensor:
    return layers.AveragePooling2D(2, padding="same", dtype="float32")(frames)


def _move_frames_to_last_axis(pixels: Tensor) -> Tensor:
    """Return the video channel with shape (clips, height, width, frames), the fastest layout for spatial pooling."""
    return ops.transpose(ops.squeeze(get_video_channel(pixels), -1), (0, 2, 3, 1))


def _subtract_spatial_mean(frames: Tensor) -> Tensor:
    return frames - ops.mean(frames, axis=(1, 2), keepdims=True)


def _normalize_variance(clips: Tensor, noise_variance: float) -> Tensor:
    return clips * ops.rsqrt(ops.mean(clips * clips, axis=(1, 2, 3), keepdims=True) + noise_variance)
