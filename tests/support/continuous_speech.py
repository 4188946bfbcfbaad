"""A synthetic clip that is cut from continuous speech, and whose strongest lip motion is off its center."""

import numpy as np

from lipreading.synthetic.faces import LipShape
from tests.support.videos import get_face

EXCERPT_SECONDS = 1.2


def render_continuous_speech(time, seed=1):
    amplitude = 1 if time < 0.4 else 0.4
    return get_face(seed).render(LipShape(opening=amplitude * (0.5 + 0.5 * np.sin(2 * np.pi * 3.5 * time))))


def generate_syllables(times):
    return 0.3 * np.sin(2 * np.pi * 200 * times) * (1.2 + np.sin(2 * np.pi * 3.5 * times))
