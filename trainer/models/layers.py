"""Building blocks that several backbones share."""

import math

import keras
from keras import layers, ops

type Tensor = keras.KerasTensor

MAX_UNROLLED_FRAMES = 32  # A short GRU is faster when unrolled, but a long one takes minutes to compile.


class InputShapeError(Exception):
    """A backbone does not support the input shape. The message holds the `extract` options of a supported shape."""


def apply_batch_norm(x: Tensor, name: str) -> Tensor:
    # With Keras's default momentum of 0.99, the moving statistics lag during the few steps of a small corpus.
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=f"{name}_norm")(x)


def apply_norm_activation(x: Tensor, name: str, activation: str = "relu") -> Tensor:
    return layers.Activation(activation)(apply_batch_norm(x, name))


def fold_frames_into_batch(x: Tensor) -> Tensor:
    """Merge the clip and frame axes of `x`, so that a 2D layer runs on all frames at once. `TimeDistributed` loops."""
    return ops.reshape(x, (-1, *x.shape[2:]))


def unfold_frame_vectors(x: Tensor, frame_count: int) -> Tensor:
    """Reshape `x` from (clips * frames, ...) to (clips, `frame_count`, features)."""
    return ops.reshape(x, (-1, frame_count, math.prod(x.shape[1:])))


def stack_frame_windows(clips: Tensor, window_size: int, padding: str) -> tuple[Tensor, int]:
    """Concatenate each `window_size` consecutive frames as channels, so that a 2D convolution can replace a 3D one.

    Return the windows, folded into the batch axis, and the number of windows per clip.
    """
    if padding == "same":
        clips = ops.pad(clips, ((0, 0), ((window_size - 1) // 2, window_size // 2), (0, 0), (0, 0), (0, 0)))
    window_count = clips.shape[1] - window_size + 1
    windows = ops.concatenate([clips[:, offset : offset + window_count] for offset in range(window_size)], axis=-1)
    return fold_frames_into_batch(windows), window_count


def get_video_channel(pixels: Tensor) -> Tensor:
    """Return the packed input `pixels` without its word boundary channel."""
    return pixels if pixels.shape[-1] == 1 else pixels[..., :1]


def append_word_boundaries(features: Tensor, pixels: Tensor) -> Tensor:
    """Append a per-frame feature that is 1 inside the word, if the packed input `pixels` has word boundaries."""
    if pixels.shape[-1] == 1:
        return features
    return layers.Concatenate()([features, layers.Rescaling(1 / 255)(pixels[:, :, 0, 0, 1:])])
