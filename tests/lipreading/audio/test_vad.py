"""Tests of splitting audio into chunks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lipreading.audio.vad import SAMPLES_PER_ACOUSTIC_FRAME, split_into_chunks
from tests.support.talks import SAMPLE_RATE


@given(st.lists(st.integers(0, 30_000), max_size=8), st.integers(0, 9))
def test_split_into_chunks_covers_every_complete_frame_once(block_sizes, seed):
    blocks = [np.random.default_rng(seed).integers(-999, 999, size, np.int16) for size in block_sizes]
    samples = np.concatenate([np.zeros(0, np.int16), *blocks])
    chunks = list(split_into_chunks(blocks, max_seconds=1))
    assert sum(len(chunk.samples) for chunk in chunks) == len(samples) - len(samples) % SAMPLES_PER_ACOUSTIC_FRAME
    for chunk in chunks:
        assert 0 < len(chunk.samples) <= SAMPLE_RATE
        offset = chunk.start_frame * SAMPLES_PER_ACOUSTIC_FRAME
        assert np.array_equal(chunk.samples, samples[offset : offset + len(chunk.samples)])
