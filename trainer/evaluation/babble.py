"""Reproducible babble for evaluation: several other clips of the same split, played at once."""

import zlib

import numpy as np
import pyarrow.compute as pc

from lipreading.config import FPS
from lipreading.errors import InvalidInputError
from lipreading.inference.inputs import AUDIO
from trainer.data.clip_dataset import ClipDataset

_TALKER_COUNT = 6
_MAX_POOL_CLIPS = 256
_MAX_SAMPLE = np.iinfo(np.int16).max


class BabbleMixer:
    """Adds babble to the audio of `clips`. A clip's babble depends only on its ID and the split, not on the run."""

    def __init__(self, clips: ClipDataset) -> None:
        self._split = clips.split
        index = clips.dataset.read_index(["clip_id", "source", "time"], clips.split).combine_chunks()
        self._clip_ids = index["clip_id"]
        self._source_ids = index["source"].combine_chunks().dictionary_encode().indices.to_numpy()
        self._times = index["time"].to_numpy()
        self._durations = clips.frame_counts / FPS
        # IDs are hashes, so the lowest are a random sample. `clips.rows` would depend on the run's training clips.
        split_rows = np.flatnonzero(clips.view.get_split_mask(clips.split))
        id_order = pc.sort_indices(self._clip_ids.take(split_rows)).to_numpy()
        rows = split_rows[id_order[:_MAX_POOL_CLIPS]]
        sorted_rows = np.sort(rows)
        waveforms = {
            row: _normalize_power(audio.ravel())
            for row, audio in zip(sorted_rows.tolist(), clips.iter_arrays(sorted_rows, AUDIO), strict=True)
            if audio.any()
        }
        self._pool_rows = np.array([row for row in rows.tolist() if row in waveforms], int)
        self._waveforms = waveforms

    def add_babble(self, audio: np.ndarray, row: int, snr_db: float) -> np.ndarray:
        """Return the int16 `audio` of `row` with babble whose mean power is `snr_db` decibels below its own."""
        speech = audio.astype(np.float32)
        gain = np.sqrt(np.mean(np.square(speech))) * 10 ** (-snr_db / 20)
        mixture = speech + gain * self._sample_babble(row, speech.size).reshape(speech.shape)
        # Scaling avoids clipping, and models do not depend on the gain.
        return np.asarray((mixture / max(np.abs(mixture).max() / _MAX_SAMPLE, 1)).round(), np.int16)

    def _sample_babble(self, row: int, sample_count: int) -> np.ndarray:
        """Return `sample_count` samples at unit power, from clips that share no audio with the clip at `row`."""
        clip_id = self._clip_ids[row].as_py()
        pool = self._pool_rows
        is_apart = np.abs(self._times[pool] - self._times[row]) >= (self._durations[pool] + self._durations[row]) / 2
        candidates = pool[(self._source_ids[pool] != self._source_ids[row]) | is_apart]
        if not len(candidates):
            raise InvalidInputError(
                f"--snr makes babble from other {self._split} clips, but all of them are silent or overlap clip "
                f"{clip_id}. Evaluate on a split with more videos."
            )
        rng = np.random.default_rng(zlib.crc32(clip_id.encode()))
        babble = np.zeros(sample_count, np.float32)
        for talker_row in rng.choice(candidates, _TALKER_COUNT, replace=len(candidates) < _TALKER_COUNT):
            waveform = self._waveforms[talker_row]
            babble += np.resize(np.roll(waveform, rng.integers(len(waveform))), sample_count)
        return _normalize_power(babble)


def _normalize_power(samples: np.ndarray) -> np.ndarray:
    samples = samples.astype(np.float32)
    return np.asarray(samples / (np.sqrt(np.mean(np.square(samples))) or 1))
