"""Energy-based voice activity detection, and splitting of an audio stream into chunks at pauses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lipreading.media.audio_reader import SAMPLE_RATE

ACOUSTIC_FRAME_RATE = 100  # Frames per second of the acoustic model.
SAMPLES_PER_ACOUSTIC_FRAME = SAMPLE_RATE // ACOUSTIC_FRAME_RATE
_PAUSE_WINDOW_FRAMES = 25
_SPEECH_THRESHOLD_FRACTION = 0.3  # Of the range in decibels from a chunk's noise floor to its speech level.
_LOUD_THRESHOLD_FRACTION = 0.6  # Of the same range. Breaths and the tails of words are below it.
_SPEECH_PADDING_FRAMES = 12  # On each side of detected speech, to include low-energy consonants.
_MIN_DYNAMIC_RANGE_DB = 3.0  # Stationary noise has a smaller range.
_MAX_PEAK_TO_SPEECH_DB = 15


class AudioChunk(NamedTuple):
    start_frame: int  # Index of the first acoustic frame in the recording.
    samples: np.ndarray  # int16, a whole number of acoustic frames.

    @property
    def start(self) -> float:
        return self.start_frame / ACOUSTIC_FRAME_RATE

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / SAMPLE_RATE

    def detect_speech_frames(self) -> np.ndarray:
        """Return the chunk-relative indices of the acoustic frames that may contain speech."""
        is_speech = self.detect_loud_frames(_SPEECH_THRESHOLD_FRACTION)
        return np.flatnonzero(_compute_moving_average(is_speech, 2 * _SPEECH_PADDING_FRAMES + 1))

    def detect_loud_frames(self, threshold_fraction: float = _LOUD_THRESHOLD_FRACTION) -> np.ndarray:
        """Return whether each acoustic frame exceeds `threshold_fraction` of the range from noise to speech."""
        energy_db = _compute_moving_average(_compute_energy_db(self.samples), 3)
        noise_floor_db, speech_db, peak_db = np.percentile(energy_db, [10, 95, 100])
        if peak_db - noise_floor_db < _MIN_DYNAMIC_RANGE_DB:
            return np.zeros(len(energy_db), bool)
        # In a chunk with only one or two words, the 95th percentile is still silence.
        speech_db = max(speech_db, peak_db - _MAX_PEAK_TO_SPEECH_DB)
        is_loud: np.ndarray = energy_db > noise_floor_db + threshold_fraction * (speech_db - noise_floor_db)
        return is_loud


def split_into_chunks(blocks: Iterable[np.ndarray], max_seconds: float) -> Iterator[AudioChunk]:
    """Split the int16 audio `blocks` into chunks of at most `max_seconds`, at the points of lowest energy.

    Each complete acoustic frame is in exactly one chunk. Every chunk but the last lasts at least `max_seconds / 2`.
    """
    max_frames = round(max_seconds * ACOUSTIC_FRAME_RATE)
    min_frames = max_frames // 2
    max_samples = max_frames * SAMPLES_PER_ACOUSTIC_FRAME
    start_frame = 0
    buffered_blocks = [np.zeros(0, np.int16)]
    buffered_sample_count = 0
    for block in blocks:
        buffered_blocks.append(block)
        buffered_sample_count += len(block)
        while buffered_sample_count > max_samples:
            samples = np.concatenate(buffered_blocks)
            energy_db = _compute_moving_average(_compute_energy_db(samples[:max_samples]), _PAUSE_WINDOW_FRAMES)
            frame_count = min_frames + int(energy_db[min_frames:-_PAUSE_WINDOW_FRAMES].argmin())
            sample_count = frame_count * SAMPLES_PER_ACOUSTIC_FRAME
            yield AudioChunk(start_frame, samples[:sample_count])
            buffered_blocks = [samples[sample_count:]]
            buffered_sample_count -= sample_count
            start_frame += frame_count
    sample_count = buffered_sample_count - buffered_sample_count % SAMPLES_PER_ACOUSTIC_FRAME
    if sample_count:
        yield AudioChunk(start_frame, np.concatenate(buffered_blocks)[:sample_count])


def _compute_energy_db(samples: np.ndarray) -> np.ndarray:
    """Return the energy of each acoustic frame of `samples` in decibels."""
    # Pre-emphasis by first differences attenuates hum and amplifies consonants.
    emphasized = np.diff(samples.astype(np.float32), prepend=samples[0]).reshape(-1, SAMPLES_PER_ACOUSTIC_FRAME)
    energy_db: np.ndarray = 10 * np.log10(np.square(emphasized).mean(axis=1) + 1)
    return energy_db


def _compute_moving_average(values: np.ndarray, window_size: int) -> np.ndarray:
    return np.convolve(np.pad(values, window_size // 2, "edge"), np.ones(window_size) / window_size, "valid")
