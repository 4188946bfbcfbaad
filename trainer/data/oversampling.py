"""Oversamples speakers with few clips. Their clips are reused as second clips in mixup, so they add no steps."""

import math

import numpy as np

from trainer.data.clip_dataset import ClipDataset

# The oversampling rate increases linearly during a run, which was slightly more accurate on held-out speakers.
_INITIAL_RATE_SCALE = 0.3
_FINAL_RATE_SCALE = 1.7


class SpeakerOversampler:
    """Plans the extra uses of `clips`, at most `max_repeats` per clip and epoch on average over a run."""

    def __init__(self, clips: ClipDataset, max_repeats: int, step_count: int, world_size: int) -> None:
        self._clips = clips
        self._step_count = step_count
        self._world_size = world_size
        self._repeat_rates = compute_repeat_rates(clips.speaker_ids, max_repeats)

    @property
    def max_rows_per_batch(self) -> int:
        max_rows_per_epoch = np.ceil(_FINAL_RATE_SCALE * self._repeat_rates).sum()
        return math.ceil(max_rows_per_epoch / (self._step_count * self._world_size))

    def plan_epoch(self, seed: int, epoch_index: int, epoch_count: int, rank: int) -> list[np.ndarray]:
        """Return the oversampled rows to mix into each batch of `rank`."""
        rng = np.random.default_rng([seed, epoch_index, 0, 1])
        scale = np.interp(epoch_index + 0.5, (0, epoch_count), (_INITIAL_RATE_SCALE, _FINAL_RATE_SCALE))
        repeat_counts = (self._repeat_rates * scale + rng.random(len(self._repeat_rates))).astype(int)
        rows = np.repeat(self._clips.rows, repeat_counts)
        if not len(rows):
            return [rows] * self._step_count
        shuffle_seed = (seed, epoch_index, 0, 2)
        return self._clips.plan_oversampled_batches(rows, self._step_count, self._world_size, shuffle_seed)[rank]


def compute_repeat_rates(speaker_ids: np.ndarray, max_repeats: int) -> np.ndarray:
    """Return each clip's extra uses per epoch that would raise its speaker to the mean clip count.

    A speaker ID of -1 means that the speaker is unknown, and gets no extra uses.
    """
    repeat_rates = np.zeros(len(speaker_ids))
    has_speaker = speaker_ids >= 0
    if has_speaker.any():
        _, speaker_indices, clip_counts = np.unique(speaker_ids[has_speaker], return_inverse=True, return_counts=True)
        repeat_rates[has_speaker] = np.clip(clip_counts.mean() / clip_counts - 1, 0, max_repeats)[speaker_indices]
    return repeat_rates
