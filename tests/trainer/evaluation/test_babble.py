"""Tests of the babble and the levels of `evaluate --snr`."""

import numpy as np
import pytest

from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError, InvalidInputError
from tests.support.audio_visual_datasets import synthesize_audio, write_audio_dataset
from tests.support.datasets import SMALL_SETTINGS
from trainer.data.clip_dataset import ClipDataset
from trainer.data.vocabulary import Vocabulary
from trainer.evaluation.babble import BabbleMixer
from trainer.evaluation.config import EvaluateConfig

CUBE = np.full(SMALL_SETTINGS.shape, 200)


def create_clips(directory, sources_and_times):
    """Return clips of which number `i` is a tone at 100 * (`i` + 1) Hz, and their audio."""
    rows = [
        {"label": "a", "split": "test", "cube": CUBE, "source": source, "time": time}
        | {"audio": synthesize_audio(CUBE, 100 * (index + 1))}
        for index, (source, time) in enumerate(sources_and_times)
    ]
    clips = ClipDataset(Dataset.open(write_audio_dataset(directory, rows)), "test", Vocabulary(("a", "b")))
    return clips, [row["audio"] for row in rows]


def measure_tone_powers(audio):
    """Return the power of each multiple of 100 Hz in `audio`, as a fraction of the total."""
    powers = np.abs(np.fft.rfft(audio.ravel())) ** 2
    return powers[20::20] / powers.sum()


@pytest.mark.parametrize("snr_db", [10, 0, -20])
def test_babble_has_requested_snr_without_overlapping_clips(tmp_path, snr_db):
    clips, audio = create_clips(tmp_path, [("x", 1.0), ("x", 1.1), ("x", 1.3), ("y", 1.0), ("z", 1.0)])
    powers = measure_tone_powers(BabbleMixer(clips).add_babble(audio[0], 0, snr_db))
    assert 10 * np.log10(powers[0] / powers[2:5].sum()) == pytest.approx(snr_db, abs=0.05)
    assert powers[0] + powers[2:5].sum() == pytest.approx(1, abs=1e-4)  # Neither clip 1 nor clipping adds power.


def test_babble_is_independent_of_evaluated_rows(tmp_path):
    clips, audio = create_clips(tmp_path, [(str(index), 1.0) for index in range(12)])
    expected = BabbleMixer(clips).add_babble(audio[3], 3, 0)
    clips.filter_rows(clips.rows == 3)
    assert (BabbleMixer(clips).add_babble(audio[3], 3, 0) == expected).all()


def test_babble_raises_without_other_speech(tmp_path):
    clips, audio = create_clips(tmp_path, [("x", 1.0)])
    with pytest.raises(InvalidInputError, match="babble from other test clips"):
        BabbleMixer(clips).add_babble(audio[0], 0, 0)


@pytest.mark.parametrize("levels", ["", "10,", "loud", "nan", "inf", "-61"])
def test_config_rejects_invalid_level(levels):
    with pytest.raises(InvalidArgumentError, match="expected 'clean' or decibels from -60 to 60"):
        EvaluateConfig(snr=levels)
