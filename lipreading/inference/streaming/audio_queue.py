"""Pairs resampled frames with audio that arrives in pieces of any length."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from lipreading.config import FPS, SAMPLES_PER_FRAME
from lipreading.features.audio_visual import FrameWithAudio
from lipreading.media.array_source import validate_waveform
from lipreading.media.frame import Frame

_MAX_PENDING_FRAMES = FPS // 2  # Audio that is later than this has a gap, which is filled with silence.


class AudioQueue:
    """Delays each frame until its audio is complete."""

    def __init__(self) -> None:
        self._frames: deque[Frame] = deque()
        self._samples = np.zeros(0, np.int16)

    def add(self, frames: Iterable[Frame], samples: np.ndarray | None) -> Iterator[Frame]:
        """Queue `frames` and the next `samples`, and yield the complete frames. With None, every frame is complete."""
        self._frames += frames
        if samples is not None:
            validate_waveform(samples)
            self._samples = np.concatenate([self._samples, samples])
        max_pending_count = 0 if samples is None else _MAX_PENDING_FRAMES
        while self._frames and (len(self._samples) >= SAMPLES_PER_FRAME or len(self._frames) > max_pending_count):
            audio, self._samples = np.split(self._samples, [SAMPLES_PER_FRAME])
            yield FrameWithAudio(self._frames.popleft(), np.pad(audio, (0, SAMPLES_PER_FRAME - len(audio))))
