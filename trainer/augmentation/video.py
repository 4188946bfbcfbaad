"""Spatial, temporal and photometric augmentation. All parameters except the pixel noise are sampled once per clip."""

import math

import cv2
import numpy as np
from keras import ops

from trainer.augmentation.random import RandomStream
from trainer.config.recipe import Recipe
from trainer.models.layers import Tensor

_ELASTIC_GRID_SHAPE = (4, 5)  # Coarse enough to deform the lips without discontinuities.
_TONE_KNOTS_PER_SIDE = 4  # The tone curve has one knot per standard deviation on each side of the mean intensity.
# An oversampled clip can be reused hundreds of times, so it is augmented more strongly.
_OVERSAMPLED_APPEARANCE_STRENGTH = 1.5
_OVERSAMPLED_TEMPORAL_STRENGTH = 2.25


def augment_video(
    cubes: Tensor,
    recipe: Recipe,
    random_stream: RandomStream,
    is_oversampled: Tensor,
    time_warp: Tensor | None = None,
) -> Tensor:
    """Augment uint8 `cubes` of shape (clips, frames, height, width), and return float32 values in [0, 255].

    `is_oversampled` is 1 for each oversampled clip and 0 otherwise. Pass `time_warp` to apply a matrix that
    `sample_time_warp` already returned.
    """
    clip_count, frame_count, height, width = cubes.shape
    strength = 1 + (_OVERSAMPLED_APPEARANCE_STRENGTH - 1) * is_oversampled[:, None]
    # With frames as the last axis, one gather reads a pixel of every frame.
    pixels = ops.transpose(ops.reshape(cubes, (clip_count, frame_count, height * width)), (0, 2, 1))
    if recipe.shift or recipe.flip or recipe.warp or recipe.elastic:
        x, y = _sample_source_coordinates(height, width, recipe, random_stream, strength)
        pixels = _interpolate_bilinear(pixels, x, y, height, width)
    pixels = ops.transpose(ops.cast(pixels, "float32"), (0, 2, 1))
    if recipe.stretch or recipe.trim or recipe.time_mask:
        if time_warp is None:
            _, time_warp = sample_time_warp(frame_count, recipe, random_stream, is_oversampled)
        pixels = time_warp @ pixels
    pixels = ops.reshape(pixels, (clip_count, -1))
    if recipe.lighting:
        pixels = 255 * ops.power(pixels / 255, ops.exp(recipe.lighting * random_stream.sample_symmetric()))
    if recipe.tone:
        pixels = _apply_random_tone_curve(pixels, recipe.tone * strength, random_stream)
    if recipe.noise:
        noise_scale = recipe.noise * random_stream.sample_uniform()
        pixels = pixels + noise_scale * _sample_noise(frame_count * height, width, random_stream)
    return ops.reshape(ops.clip(pixels, 0, 255), cubes.shape)


def sample_time_warp(
    frame_count: int,
    recipe: Recipe,
    random_stream: RandomStream,
    is_oversampled: Tensor,
    required_spans: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the weight of each input frame in each output frame, without and with time masking.

    Both results have shape (clips, frames, frames). `required_spans` holds the first and last frame time of each
    clip that the output must contain.
    """
    strength = 1 + (_OVERSAMPLED_TEMPORAL_STRENGTH - 1) * is_oversampled[:, None]
    frame_indices = np.arange(frame_count, dtype=np.float32)
    center_frame = frame_count // 2
    last_frame = frame_count - 1

    # Trimming freezes each end in half of the clips, so that a rare word is not recognized by its adjacent words.
    max_trimmed = min(int(recipe.trim * frame_count), max(center_frame - 1, 0))  # Some motion always remains.
    start_trim = random_stream.sample_integers(max_trimmed + 1) * random_stream.sample_integers(2)
    end_trim = random_stream.sample_integers(max_trimmed + 1) * random_stream.sample_integers(2)
    times = ops.minimum(ops.maximum(frame_indices, start_trim), last_frame - end_trim)

    # Speed perturbation, with a small temporal offset.
    speed = ops.exp(recipe.stretch * strength * random_stream.sample_symmetric())
    delay = 2.5 * recipe.stretch * strength * random_stream.sample_symmetric()
    times = center_frame + delay + speed * (times - center_frame)
    if required_spans is not None:
        start = ops.minimum(times[:, :1], required_spans[:, :1])
        end = ops.maximum(times[:, -1:], required_spans[:, 1:])
        times = start + (end - start) * frame_indices / last_frame
    weights = ops.relu(1 - ops.abs(ops.clip(times, 0, last_frame)[..., None] - frame_indices))

    # Time masking replaces consecutive frames with the mean frame.
    mask_length = random_stream.sample_integers(min(recipe.time_mask, last_frame) + 1)
    mask_start = random_stream.sample_integers(frame_count - mask_length + 1)
    is_masked = ops.logical_and(mask_start <= frame_indices, mask_start + mask_length > frame_indices)
    return weights, ops.where(is_masked[..., None], ops.mean(weights, axis=1, keepdims=True), weights)


def _sample_source_coordinates(
    height: int, width: int, recipe: Recipe, random_stream: RandomStream, strength: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the input x and y of each output pixel under a random affine and elastic transform."""
    log_scale = recipe.warp * strength * random_stream.sample_symmetric()
    log_aspect = recipe.warp * strength * (2 / 3) * random_stream.sample_symmetric()
    angle = recipe.warp * strength * (2 / 3) * random_stream.sample_symmetric()
    flip_sign = 1 - 2 * random_stream.sample_integers(2) if recipe.flip else 1

    center_x = (width - 1) / 2
    center_y = (height - 1) / 2
    rows, columns = np.indices((height, width), np.float32).reshape(2, 1, -1)
    scaled_x = flip_sign * ops.exp(log_scale + log_aspect) * (columns - center_x)
    scaled_y = ops.exp(log_scale - log_aspect) * (rows - center_y)
    rotated_x = ops.cos(angle) * scaled_x - ops.sin(angle) * scaled_y
    rotated_y = ops.sin(angle) * scaled_x + ops.cos(angle) * scaled_y
    x = center_x + rotated_x + random_stream.sample_integers(2 * recipe.shift + 1) - recipe.shift
    y = center_y + rotated_y + random_stream.sample_integers(2 * recipe.shift + 1) - recipe.shift
    if recipe.elastic:
        basis = _build_elastic_basis(height, width)
        amplitude = recipe.elastic * height * strength
        x = x + amplitude * random_stream.sample_normal(len(basis)) @ basis
        y = y + amplitude * random_stream.sample_normal(len(basis)) @ basis
    return x, y


def _build_elastic_basis(height: int, width: int) -> np.ndarray:
    """Return the bicubic displacement field of each control point, with shape (control points, height * width)."""
    impulses = np.eye(math.prod(_ELASTIC_GRID_SHAPE), dtype=np.float32).reshape(-1, *_ELASTIC_GRID_SHAPE)
    fields = [cv2.resize(impulse, (width, height), interpolation=cv2.INTER_CUBIC) for impulse in impulses]
    return np.stack([field.ravel() for field in fields])


def _interpolate_bilinear(pixels: Tensor, x: Tensor, y: Tensor, height: int, width: int) -> Tensor:
    """Sample `pixels`, of shape (clips, height * width, frames), at `x` and `y`, with a replicated border."""
    clip_count, pixel_count, frame_count = pixels.shape
    x = ops.clip(x, 0, width - 1)
    y = ops.clip(y, 0, height - 1)
    left = ops.minimum(ops.floor(x), width - 2)
    top = ops.minimum(ops.floor(y), height - 2)
    clip_offsets = pixel_count * np.arange(clip_count, dtype=np.int32)[:, None]
    corner_indices = ops.cast(top * width + left, "int32") + clip_offsets
    flat_pixels = ops.reshape(pixels, (-1, frame_count))
    top_left, top_right, bottom_left, bottom_right = (
        ops.cast(ops.take(flat_pixels, corner_indices + offset, axis=0), "float32")
        for offset in (0, 1, width, width + 1)
    )
    x_fraction = (x - left)[..., None]
    y_fraction = (y - top)[..., None]
    upper = top_left + x_fraction * (top_right - top_left)
    lower = bottom_left + x_fraction * (bottom_right - bottom_left)
    return upper + y_fraction * (lower - upper)


def _apply_random_tone_curve(pixels: Tensor, strength: Tensor, random_stream: RandomStream) -> Tensor:
    """Apply an increasing piecewise linear curve with random slopes, which varies the tones of lips, teeth and skin."""
    knot_count = _TONE_KNOTS_PER_SIDE
    mean = ops.mean(pixels, axis=1, keepdims=True)
    standard_deviation = ops.sqrt(ops.mean(ops.square(pixels - mean), axis=1, keepdims=True) + 1e-6)
    slopes = ops.exp(strength * random_stream.sample_normal(2 * knot_count))
    # Normalizing the four central slopes preserves the overall contrast.
    slopes /= ops.mean(slopes[:, knot_count - 2 : knot_count + 2], axis=1, keepdims=True)
    z_scores = (pixels - mean) / standard_deviation
    mapped = 0.0
    for knot in range(-knot_count, knot_count):
        origin_offset = 1 if knot < 0 else 0  # Makes the curve pass through the mean.
        mapped += slopes[:, knot + knot_count, None] * (ops.clip(z_scores, knot, knot + 1) - knot - origin_offset)
    return ops.clip(mean + standard_deviation * mapped, 0, 255)


def _sample_noise(row_count: int, width: int, random_stream: RandomStream) -> Tensor:
    """Return a random slice of a precomputed Gaussian noise table for each clip.

    On a CPU, this is several times faster than sampling every pixel.
    """
    noise_table = np.random.default_rng(0).standard_normal((8 * row_count, width), np.float32)
    first_rows = ops.cast(random_stream.sample_integers(len(noise_table) - row_count), "int32")
    row_indices = first_rows + np.arange(row_count, dtype=np.int32)
    return ops.reshape(ops.take(noise_table, row_indices, axis=0), (-1, row_count * width))
