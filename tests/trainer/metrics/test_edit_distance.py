"""Tests of the Levenshtein distance and alignment."""

from hypothesis import given
from hypothesis import strategies as st

from trainer.metrics.edit_distance import align_sequences, compute_edit_distance

WORD_LISTS = st.lists(st.sampled_from(["a", "b", "c"]), max_size=8)


@given(WORD_LISTS, WORD_LISTS)
def test_alignment_covers_both_sequences_with_minimum_edit_distance(reference, hypothesis):
    pairs = align_sequences(reference, hypothesis)
    reference_indices = [pair.reference_index for pair in pairs if pair.reference_index is not None]
    hypothesis_indices = [pair.hypothesis_index for pair in pairs if pair.hypothesis_index is not None]
    assert reference_indices == list(range(len(reference)))
    assert hypothesis_indices == list(range(len(hypothesis)))
    errors = [
        pair for pair in pairs if None in pair or reference[pair.reference_index] != hypothesis[pair.hypothesis_index]
    ]
    assert len(errors) == compute_edit_distance(reference, hypothesis)
