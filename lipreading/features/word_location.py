"""Locates the word in a video without timestamps, which is either cut from continuous speech or a single word.

Corpora such as LRW, LRW-AR and GLips cut each clip so that its word is at the center, and the adjacent words move the
lips as much as it does. A recording of a single word starts and ends at rest, and its word may be anywhere.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lipreading.config import FPS, MIN_LIP_MOTION

MAX_EXCERPT_SECONDS = 2.5  # Those corpora's clips last about 1.2 s.
_MIN_EXCERPT_FRAMES = 15
_MIN_LOUDNESS_RATIO = 2.0  # Of speech to the noise floor. Below it, the audio is only noise.
_MAX_REST_SPEED = 0.08  # It applies where a clip has no rest from which to estimate the level.
_MAX_WORD_CLIP_FRAMES = 38  # A longer excerpt may be a phrase that was recorded without rests.
_MAX_EXTRA_FRAMES = 18  # The lips move for about this much longer than a word's window.
_DURATION_SMOOTHING_FRAMES = 7
_DURATION_PEAK_FRACTION = 0.3
_MAX_PAUSE_FRAMES = 8


class _ContinuityTest(NamedTuple):
    """The conditions under which a signal is active from one end of a clip to beyond its center."""

    level_fraction: float  # The activity threshold, within the range from rest to speech.
    min_level: float
    max_leading_frames: int  # Inactive frames at that end.
    min_frames_past_center: int
    min_active_fraction: float

    def matches(self, signal: np.ndarray, rest_level: float, speech_level: float, max_level: float = math.inf) -> bool:
        threshold = rest_level + self.level_fraction * (speech_level - rest_level)
        is_active = signal > np.clip(threshold, self.min_level, max_level)
        stop = len(signal) // 2 + self.min_frames_past_center
        # One end suffices, since the word may be the first or last of its sentence.
        return any(
            mask[: self.max_leading_frames + 1].any()
            and mask[stop - 1 :].any()
            and mask[:stop].mean() >= self.min_active_fraction
            for mask in (is_active, is_active[::-1])
        )


_AUDIO_TEST = _ContinuityTest(0.1, 0, max_leading_frames=2, min_frames_past_center=1, min_active_fraction=0.5)
# This only rules out that the audio is another person's speech or music.
_LENIENT_MOTION_TEST = _ContinuityTest(
    0.1, MIN_LIP_MOTION, max_leading_frames=3, min_frames_past_center=0, min_active_fraction=0.3
)
# The lips also move before and after a word, so motion alone is weaker evidence than audio.
_STRICT_MOTION_TEST = _ContinuityTest(
    0.12, MIN_LIP_MOTION, max_leading_frames=0, min_frames_past_center=6, min_active_fraction=0.8
)


def is_continuous_speech(
    speeds: np.ndarray, read_loudness: Callable[[], np.ndarray | None], is_full_frame: bool = False
) -> bool:
    """Return whether a video with the per-frame lip `speeds` was cut from continuous speech.

    `read_loudness` returns the amplitude in each frame, or None without audio. It is called only if needed.
    `is_full_frame` means that the speeds were measured without a face, so they include noise and head motion.
    """
    if not _MIN_EXCERPT_FRAMES <= len(speeds) <= MAX_EXCERPT_SECONDS * FPS:
        return False
    motion = _compute_moving_average(speeds[1:-1], 3)  # The first and last frames have no speed.
    motion_levels = (motion.min(), np.percentile(motion, 90), math.inf if is_full_frame else _MAX_REST_SPEED)
    if not _LENIENT_MOTION_TEST.matches(motion, *motion_levels):
        return False
    loudness = read_loudness()
    if loudness is not None:
        noise_level = np.percentile(loudness, 10)
        speech_level = np.sort(loudness)[-2]  # A short word is loud for only a few frames, and a click for one.
        if speech_level > _MIN_LOUDNESS_RATIO * noise_level:
            return _AUDIO_TEST.matches(loudness, noise_level, speech_level)
    return _STRICT_MOTION_TEST.matches(motion, *motion_levels)


def measure_truncated_speech(
    speeds: np.ndarray, center_index: int, frame_count: int, is_continuous: bool
) -> float | None:
    """Return the seconds of speech around `center_index` if it is much longer than `frame_count` frames, else None."""
    if is_continuous and len(speeds) <= _MAX_WORD_CLIP_FRAMES:
        return None
    motion = _compute_moving_average(speeds, _DURATION_SMOOTHING_FRAMES)
    motion -= motion.min() if is_continuous else np.percentile(motion, 10)
    active_indices = np.flatnonzero(motion > max(_DURATION_PEAK_FRACTION * motion.max(), MIN_LIP_MOTION))
    if not len(active_indices):
        return None
    runs = np.split(active_indices, np.flatnonzero(np.diff(active_indices) > _MAX_PAUSE_FRAMES) + 1)
    run = min(runs, key=lambda indices: np.abs(indices - center_index).min())
    speech_frame_count = int(run[-1] - run[0]) + 1
    return speech_frame_count / FPS if speech_frame_count > frame_count + _MAX_EXTRA_FRAMES else None


def _compute_moving_average(values: np.ndarray, window_size: int) -> np.ndarray:
    return np.convolve(np.pad(values, window_size // 2, "edge"), np.ones(window_size) / window_size, "valid")
