"""Defines the named inputs of a model, builds them from dataset rows, and packs them for stored models."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lipreading.config import FPS, SAMPLES_PER_FRAME, Modality, get_center_slice

CUBE = "cube"  # uint8 (batch, frames, height, width)
AUDIO = "audio"  # int16 (batch, frames, SAMPLES_PER_FRAME): the waveform of each frame
AUDIO_WEIGHTS = "audio_weights"  # float32 (batch, frames): the relative loudness of each frame
WORD_BOUNDARIES = "word_boundaries"  # float32 (batch, frames): 1 for a frame inside the word, and 0 otherwise
AUXILIARY_INPUTS = (AUDIO_WEIGHTS, WORD_BOUNDARIES)

# The subset of `keras.ops` that `pack_inputs` calls.
NUMPY_OPS = SimpleNamespace(cast=np.astype, ones_like=np.ones_like, concatenate=np.concatenate)

# The values of the JSON key `uses`.
_LABELS_BY_INPUT = {AUDIO_WEIGHTS: "audio weights", WORD_BOUNDARIES: "word boundaries"}
_INPUTS_BY_LABEL = {label: name for name, label in _LABELS_BY_INPUT.items()}
_TIME_TOLERANCE_SECONDS = 1e-6

type Inputs = Mapping[str, np.ndarray]


def get_input_labels(names: Iterable[str], modality: Modality = Modality.VIDEO) -> list[str]:
    """Return the stored and printed label of each auxiliary input in `names`, and of audio if `modality` uses it."""
    labels = [_LABELS_BY_INPUT[name] for name in names]
    return [AUDIO, *labels] if modality.uses_audio else labels


def parse_input_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the auxiliary input name for each of `labels` but audio. Raise `KeyError` for an unknown label."""
    return tuple(_INPUTS_BY_LABEL[label] for label in labels if label != AUDIO)


def get_channel_count(auxiliary_inputs: Collection[str]) -> int:
    """Return the size of the last axis of the tensor that `pack_inputs` builds."""
    return 2 if WORD_BOUNDARIES in auxiliary_inputs else 1


def pack_inputs(inputs: Mapping[str, Any], ops: Any = NUMPY_OPS) -> Any:
    """Pack named `inputs` into the single tensor that stored Keras and LiteRT models take.

    The result is float32 (batch, frames, height, width, channels), in the range 0 to 255. Audio weights scale the
    pixels, and word boundaries form a second channel. Pass `keras.ops` as `ops` to pack tensors on their device.
    """
    pixels = ops.cast(inputs[CUBE], "float32")[..., None]
    if AUDIO_WEIGHTS in inputs:
        pixels = pixels * inputs[AUDIO_WEIGHTS][:, :, None, None, None]
    if WORD_BOUNDARIES in inputs:
        mask = 255 * inputs[WORD_BOUNDARIES][:, :, None, None, None] * ops.ones_like(pixels)
        pixels = ops.concatenate([pixels, mask], axis=-1)
    return pixels


def pack_named_inputs(inputs: Mapping[str, Any], modality: Modality, ops: Any = NUMPY_OPS) -> dict[str, Any]:
    """Return the float32 tensors that a stored model of `modality` takes, by name. Samples keep the int16 range."""
    tensors = {CUBE: pack_inputs(inputs, ops)} if modality.uses_video else {}
    if modality.uses_audio:
        tensors[AUDIO] = ops.cast(inputs[AUDIO], "float32")
    return tensors


def fill_missing_audio(inputs: Inputs, modality: Modality) -> Inputs:
    """Return `inputs`, with silence as `AUDIO` if `modality` uses audio and they have none."""
    if AUDIO in inputs or not modality.uses_audio:
        return inputs
    return {**inputs, AUDIO: np.zeros((*inputs[CUBE].shape[:2], SAMPLES_PER_FRAME), np.int16)}


def build_inputs(rows: Sequence[Mapping[str, Any]], cube_shape: tuple[int, int, int]) -> dict[str, np.ndarray]:
    """Return every model input for a batch of dataset `rows`, cropped to the center frames of `cube_shape`."""
    frame_count = cube_shape[0]
    cubes = [get_row_pixels(row, cube_shape[1:]) for row in rows]
    stored_frame_count = max(len(row["audio_weights"] or ()) for row in rows) or frame_count
    audio_weights = np.array([row["audio_weights"] or [1.0] * stored_frame_count for row in rows], np.float32)
    times = np.array([row["time"] for row in rows], float)
    starts = np.array([row["word_start"] for row in rows], float)
    ends = np.array([row["word_end"] for row in rows], float)
    inputs = {
        CUBE: np.stack([cube[get_center_slice(len(cube), frame_count)] for cube in cubes]),
        AUDIO_WEIGHTS: crop_audio_weights(audio_weights, frame_count),
        WORD_BOUNDARIES: build_word_boundaries(times, starts, ends, frame_count),
    }
    if any(row.get(AUDIO) is not None for row in rows):
        waveforms = [get_row_audio(row, len(cube)) for row, cube in zip(rows, cubes, strict=True)]
        inputs[AUDIO] = np.stack([audio[get_center_slice(len(audio), frame_count)] for audio in waveforms])
    return inputs


def get_row_pixels(row: Mapping[str, Any], frame_shape: tuple[int, ...]) -> np.ndarray:
    """Return the cube of a dataset `row` as an array. Raw bytes are viewed as frames of `frame_shape`."""
    cube = row["cube"]
    if isinstance(cube, np.ndarray):
        return cube
    return np.frombuffer(cube, np.uint8).reshape(-1, *frame_shape)


def get_row_audio(row: Mapping[str, Any], frame_count: int) -> np.ndarray:
    """Return the audio of the `frame_count` frames of a dataset `row` as an array. It is silent if the row has none."""
    audio = row.get(AUDIO)
    if audio is None:
        return np.zeros((frame_count, SAMPLES_PER_FRAME), np.int16)
    if isinstance(audio, np.ndarray):
        return audio
    return np.frombuffer(audio, np.int16).reshape(frame_count, SAMPLES_PER_FRAME)


def get_word_span(time: float, duration: float | None) -> tuple[float, float] | tuple[None, None]:
    """Return the start and end of a word of `duration` seconds that is centered on the frame at `time`."""
    if duration is None:
        return None, None
    midpoint = time + 0.5 / FPS
    return midpoint - duration / 2, midpoint + duration / 2


def build_word_boundaries(times: np.ndarray, starts: np.ndarray, ends: np.ndarray, frame_count: int) -> np.ndarray:
    """Return a (clips, frames) mask that is 1 where the midpoint of a frame is between `starts` and `ends`.

    `times` holds the time of each clip's center frame. The mask is 0 throughout if a start or an end is NaN.
    """
    midpoints = times[:, None] + (np.arange(frame_count) - frame_count // 2 + 0.5) / FPS
    is_after_start = midpoints >= starts[:, None] - _TIME_TOLERANCE_SECONDS
    is_before_end = midpoints <= ends[:, None] + _TIME_TOLERANCE_SECONDS
    return (is_after_start & is_before_end).astype(np.float32)


def crop_audio_weights(audio_weights: np.ndarray, frame_count: int) -> np.ndarray:
    """Return the center `frame_count` weights of each clip, normalized as `extract --frames` would store them.

    Each clip's weights are divided by their mean. A silent clip gets weights of 1.
    """
    if audio_weights.shape[1] == frame_count:
        return audio_weights
    cropped = audio_weights[:, get_center_slice(audio_weights.shape[1], frame_count)]
    means = cropped.mean(axis=1, keepdims=True)
    return np.asarray(np.divide(cropped, means, out=np.ones_like(cropped), where=means > 0))
