"""Computes the Levenshtein distance and alignment between a reference and a hypothesis."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein


class AlignedPair(NamedTuple):
    """Holds one step of an alignment. An insertion has no `reference_index`, and a deletion no `hypothesis_index`."""

    reference_index: int | None
    hypothesis_index: int | None


def compute_edit_distance(reference: Sequence[object], hypothesis: Sequence[object]) -> int:
    return int(Levenshtein.distance(reference, hypothesis))


def align_sequences(reference: Sequence[object], hypothesis: Sequence[object]) -> list[AlignedPair]:
    """Return an alignment of `reference` and `hypothesis` with the minimum edit distance, in sequence order."""
    pairs: list[AlignedPair] = []
    for opcode in Levenshtein.opcodes(reference, hypothesis):
        reference_indices = range(opcode.src_start, opcode.src_end)
        hypothesis_indices = range(opcode.dest_start, opcode.dest_end)
        pairs.extend(map(AlignedPair._make, itertools.zip_longest(reference_indices, hypothesis_indices)))
    return pairs
