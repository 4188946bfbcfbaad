"""The conditions under which `evaluate --snr` scores a run: babble in the audio, or a missing input."""

from dataclasses import dataclass

import numpy as np

from lipreading.config import MIN_LIP_MOTION
from lipreading.inference.inputs import AUDIO, CUBE
from trainer.evaluation.babble import BabbleMixer


@dataclass(frozen=True, kw_only=True)
class InputCondition:
    """Degrades the inputs of clips. The defaults change nothing."""

    mixer: BabbleMixer | None = None  # None adds no babble.
    snr_db: float = 0.0
    has_audio: bool = True
    has_video: bool = True

    def degrade_inputs(self, inputs: dict[str, np.ndarray], rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the batch `inputs` of the clips at `rows` under this condition. A missing input is all zeros."""
        degraded = dict(inputs)
        if self.mixer:
            clips = zip(inputs[AUDIO], rows.tolist(), strict=True)
            degraded[AUDIO] = np.stack([self.mixer.add_babble(audio, row, self.snr_db) for audio, row in clips])
        if not self.has_audio:
            degraded[AUDIO] = np.zeros_like(inputs[AUDIO])
        if not self.has_video:
            degraded[CUBE] = np.zeros_like(inputs[CUBE])
        return degraded

    def degrade_lip_movements(self, lip_movements: np.ndarray) -> np.ndarray:
        """Return `lip_movements`, or without video a constant that never counts as still lips."""
        return lip_movements if self.has_video else np.full(lip_movements.shape, 2 * MIN_LIP_MOTION)


CLEAN_CONDITION = InputCondition()
