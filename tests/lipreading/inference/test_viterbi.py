"""Tests of Viterbi decoding against exhaustive search."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.decoding.viterbi import viterbi_decode
from tests.lipreading.inference.helpers import create_sentence_metadata


def enumerate_paths(scores, insertion_penalty):
    """Yield the score and token ids of every labeling of the frames, for every segmentation of its repeated labels."""
    frame_count, class_count = scores.shape
    blank = class_count - 1
    for labels in itertools.product(range(class_count), repeat=frame_count):
        for boundaries in itertools.product([False, True], repeat=frame_count - 1):
            first_labels = [labels[0]]
            for is_boundary, (previous, label) in zip(boundaries, itertools.pairwise(labels), strict=True):
                if is_boundary or label != previous:
                    first_labels.append(label)
            token_ids = [label for label in first_labels if label != blank]
            yield scores[range(frame_count), labels].sum() - insertion_penalty * len(token_ids), token_ids


@given(st.integers(0, 2**30), st.integers(1, 5), st.floats(0.1, 3))
def test_viterbi_decode_matches_exhaustive_search_with_and_without_grammar(seed, frame_count, insertion_penalty):
    scores = np.random.default_rng(seed).normal(0, 2, (frame_count, 3))
    paths = list(enumerate_paths(scores, insertion_penalty))
    assert [span.token_id for span in viterbi_decode(scores, insertion_penalty)] == max(paths)[1]

    graph = Grammar.from_text("a a\nb\na b a").build_graph(create_sentence_metadata("a", "b"))
    allowed_paths = [path for path in paths if path[1] in ([0, 0], [1], [0, 1, 0])]
    assert [span.token_id for span in viterbi_decode(scores, insertion_penalty, graph)] == max(allowed_paths)[1]
