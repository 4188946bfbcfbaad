"""Sliding-window inference: scores each frame of a variable-length cube with a fixed-length model."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipreading.config import MIN_LIP_MOTION
from lipreading.inference.inputs import CUBE, Inputs

_MIN_BATCH_SIZE = 16  # In windows. Short cubes are buffered until they have this many.
_MAX_BATCH_SIZE = 32
# Within a sentence, a word can move the lips as little as a resting face does, so neighboring frames count too.
_MOTION_CONTEXT_FRAMES = 12
_MIN_LOG_PROBABILITY = -30.0

# Maps the named inputs of a batch of windows to outputs of shape (windows, frames, channels).
type WindowForward = Callable[[Inputs], np.ndarray]


class _WindowedClip(NamedTuple):
    inputs: Inputs  # The first axis of each array is time.
    frame_indices: np.ndarray  # (windows, frames)


class OverlapAddBuffer:
    """Averages the scores of overlapping windows. A squared Hann window downweights the edge frames."""

    def __init__(self, class_count: int) -> None:
        self._sums = np.zeros((0, class_count + 1), np.float32)  # The last column is the sum of the weights.

    def __len__(self) -> int:
        return len(self._sums)

    def add(self, start: int, scores: np.ndarray) -> None:
        """Add the `scores` of a window whose first frame has index `start`. Negative frame indices are ignored."""
        stop = start + len(scores)
        weights = np.hanning(len(scores) + 2)[1:-1, None] ** 2
        self._sums = np.pad(self._sums, ((0, max(stop - len(self), 0)), (0, 0)))
        self._sums[max(start, 0) : max(stop, 0)] += np.hstack([weights * scores, weights])[max(-start, 0) :]

    def compute_means(self, frame_count: int) -> np.ndarray:
        """Return the weighted mean scores of the first `frame_count` frames."""
        return np.asarray(self._sums[:frame_count, :-1] / self._sums[:frame_count, -1:])

    def drop_frames(self, frame_count: int) -> None:
        """Remove the first `frame_count` frames, so that the next frame has index 0."""
        self._sums = self._sums[frame_count:]


def compute_frame_scores(
    forward: WindowForward, window_frame_count: int, clips: Iterable[Inputs]
) -> Iterator[np.ndarray]:
    """Yield the (frames, classes) log-probabilities of each of `clips`, for a `forward` that returns probabilities."""

    def compute_log_probabilities(windows: Inputs) -> np.ndarray:
        return np.asarray(np.log(np.maximum(forward(windows), np.exp(_MIN_LOG_PROBABILITY))))

    return apply_sliding_window(compute_log_probabilities, window_frame_count, clips)


def apply_sliding_window(
    forward: WindowForward, window_frame_count: int, clips: Iterable[Inputs]
) -> Iterator[np.ndarray]:
    """Yield the (frames, channels) output of `forward` for each of `clips`, from windows that overlap by half or more.

    A clip maps each input name to an array whose first axis is time. All clips must have the same names.
    """
    pending: list[_WindowedClip] = []
    for clip in clips:
        pending.append(_WindowedClip(clip, _get_window_indices(len(clip[CUBE]), window_frame_count)))
        if sum(len(item.frame_indices) for item in pending) >= _MIN_BATCH_SIZE:
            yield from _process_clips(forward, pending)
            pending = []
    if pending:
        yield from _process_clips(forward, pending)


def mask_non_speech(scores: np.ndarray, lip_movements: np.ndarray) -> np.ndarray:
    """Return `scores` with blanks where the lips are still or not visible, since the model outputs noise there."""
    context = sliding_window_view(np.pad(lip_movements, _MOTION_CONTEXT_FRAMES), 2 * _MOTION_CONTEXT_FRAMES + 1)
    is_still = context.max(axis=1, keepdims=True) < MIN_LIP_MOTION
    return np.where(is_still, build_blank_scores(scores.shape[1]), scores)


def build_blank_scores(class_count: int) -> np.ndarray:
    """Return the log-probabilities of a frame that is certainly the blank."""
    return np.append(np.full(class_count - 1, _MIN_LOG_PROBABILITY), 0)


def _get_window_indices(frame_count: int, window_frame_count: int) -> np.ndarray:
    """Return the frame indices of each window. A short cube is centered in one window that extends past both ends."""
    excess = frame_count - window_frame_count
    if excess > 0:
        window_count = math.ceil(2 * excess / window_frame_count) + 1
        starts = np.linspace(0, excess, window_count).round().astype(int)
    else:
        starts = np.array([excess // 2])
    return np.asarray(np.add.outer(starts, np.arange(window_frame_count)))


def _process_clips(forward: WindowForward, clips: list[_WindowedClip]) -> Iterator[np.ndarray]:
    windows = {
        name: np.concatenate([clip.inputs[name].take(clip.frame_indices, axis=0, mode="clip") for clip in clips])
        for name in clips[0].inputs
    }
    all_outputs = _process_windows(forward, windows)
    for clip in clips:
        outputs = list(itertools.islice(all_outputs, len(clip.frame_indices)))
        buffer = OverlapAddBuffer(outputs[0].shape[-1])
        for start, output in zip(clip.frame_indices[:, 0], outputs, strict=True):
            buffer.add(start, output)
        yield buffer.compute_means(len(clip.inputs[CUBE]))


def _process_windows(forward: WindowForward, windows: Inputs) -> Iterator[np.ndarray]:
    for start in range(0, len(windows[CUBE]), _MAX_BATCH_SIZE):
        yield from forward({name: values[start : start + _MAX_BATCH_SIZE] for name, values in windows.items()})
