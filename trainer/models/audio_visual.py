"""Adds audio to a preset: an audio stream beside its video streams, and a stream that fuses both.

Each stream has its own loss, so the video streams cannot rely on the audio, and the audio stream learns to be
uncertain in noise. Where an input is missing, the other input's streams replace its streams.
"""

from collections.abc import Callable, Mapping

from keras import layers, ops

from lipreading.inference.inputs import AUDIO, CUBE
from trainer.models.layers import MAX_UNROLLED_FRAMES, Tensor, apply_norm_activation
from trainer.models.spectrogram import compute_log_mel

AUDIO_OPTIONS = {"audio_width": 256}  # The `--model-option` defaults that every preset gains with audio.

_DROPOUT = 0.25
_BAND_DROPOUT = 0.1
_INPUT_DROPOUT = 0.25  # The probability that the fusion stream loses one given input of a training clip.


def build_audio_visual_features(
    inputs: Mapping[str, Tensor], build_video_features: Callable[[Tensor], Tensor], audio_width: int
) -> Tensor:
    """Return features of shape (clips, streams, frames, features) for `inputs`, with or without video."""
    if CUBE not in inputs:
        audio = _encode_audio(inputs[AUDIO], audio_width, audio_width)
        return ops.expand_dims(layers.Dropout(_DROPOUT)(audio), 1)

    pixels = inputs[CUBE]
    has_video = ops.sign(
        ops.max(ops.reshape(pixels[..., 0], (-1, pixels.shape[1], pixels.shape[2] * pixels.shape[3])), -1)
    )
    has_audio = ops.sign(ops.max(ops.abs(inputs[AUDIO]), axis=(1, 2), keepdims=True))
    video = build_video_features(_fill_missing_frames(pixels, has_video))
    video_streams = [video] if len(video.shape) == 3 else [video[:, index] for index in range(video.shape[1])]
    audio = _encode_audio(inputs[AUDIO], audio_width, video.shape[-1])
    has_video = ops.cast(has_video[..., None], audio.dtype)
    has_audio = ops.cast(has_audio, audio.dtype)

    streams = [_fuse_streams(video_streams, audio, has_video, has_audio, audio_width)]
    for video_stream in video_streams:  # The audio appears as often as the video, so both have the same weight.
        audio_stream = layers.Dropout(_DROPOUT)(audio)
        streams.append(has_video * video_stream + (1 - has_video) * audio_stream)
        streams.append(has_audio * audio_stream + (1 - has_audio) * video_stream)
    return ops.stack(streams, axis=1)


def _fill_missing_frames(pixels: Tensor, has_video: Tensor) -> Tensor:
    """Replace each frame for which `has_video` is 0 with the mean frame, so that it adds no motion or contrast."""
    frames = ops.reshape(pixels, (-1, pixels.shape[1], pixels.shape[2] * pixels.shape[3] * pixels.shape[4]))
    has_video = has_video[..., None]
    mean_frame = ops.sum(frames, axis=1, keepdims=True) / ops.maximum(ops.sum(has_video, axis=1, keepdims=True), 1)
    return ops.reshape(frames + (1 - has_video) * mean_frame, (-1, *pixels.shape[1:]))


def _encode_audio(waveform: Tensor, width: int, feature_count: int) -> Tensor:
    """Return features of shape (clips, frames, `feature_count`) for `waveform`."""
    x = ops.expand_dims(compute_log_mel(waveform, "acoustic"), -1)
    x = layers.Dropout(_BAND_DROPOUT, (None, 1, None, None))(x)
    # The two temporal strides reduce the spectrogram's four steps per frame to one.
    x = layers.Conv2D(32, 3, (2, 1), "same", activation="relu", name="acoustic_conv1")(x)
    for layer_number, filter_count, strides in ((2, 48, (2, 2)), (3, 64, (1, 2))):
        name = f"acoustic_conv{layer_number}"
        x = layers.Conv2D(filter_count, 3, strides, "same", use_bias=False, name=name)(x)
        x = apply_norm_activation(x, name)
    x = ops.reshape(x, (-1, x.shape[1], x.shape[2] * x.shape[3]))
    return _apply_recurrent_block(x, width, feature_count, "acoustic")


def _fuse_streams(
    video_streams: list[Tensor], audio: Tensor, has_video: Tensor, has_audio: Tensor, width: int
) -> Tensor:
    """Return a stream that reads both inputs. In training it loses either one at random, but never both.

    Dropping the features instead of the inputs lets the other streams learn from every clip.
    """
    keeps_audio = _drop_clips(has_audio)
    keeps_video = ops.maximum(_drop_clips(has_video), has_video * (1 - keeps_audio))
    x = ops.concatenate([*(keeps_video * stream for stream in video_streams), keeps_audio * audio], axis=-1)
    return layers.Dropout(_DROPOUT)(_apply_recurrent_block(x, width, audio.shape[-1], "fusion"))


def _drop_clips(mask: Tensor) -> Tensor:
    """Set random clips of the binary `mask` to 0 in training."""
    return ops.minimum(layers.Dropout(_INPUT_DROPOUT, (None, 1, 1))(mask), 1)


def _apply_recurrent_block(x: Tensor, width: int, feature_count: int, name: str) -> Tensor:
    """Project `x` to `width` features, apply a bidirectional GRU, and project its output to `feature_count`."""
    x = layers.Dense(width, use_bias=False, name=f"{name}_projection")(x)
    x = apply_norm_activation(x, f"{name}_projection")
    gru = layers.GRU((width + 1) // 2, return_sequences=True, unroll=x.shape[1] <= MAX_UNROLLED_FRAMES)
    x = layers.Bidirectional(gru, name=f"{name}_gru")(x)
    return apply_norm_activation(
        layers.Dense(feature_count, use_bias=False, name=f"{name}_output")(x), f"{name}_output"
    )
