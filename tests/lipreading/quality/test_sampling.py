"""Tests of the stratified sampling orders."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.quality.sampling import order_for_sampling, order_round_robin


def build_clip_table(column, values, rng):
    clip_ids = [f"{rng.getrandbits(32):08x}" for _ in values]
    return pa.table({"clip_id": pa.array(clip_ids, pa.string()), column: pa.array(values, pa.string())})


@given(st.lists(st.sampled_from("abc")), st.lists(st.sampled_from("xy")), st.randoms(use_true_random=False))
def test_order_for_sampling_is_permutation_in_round_robin_order(labels, reasons, rng):
    cubes = build_clip_table("label", labels, rng)
    rejects = build_clip_table("reason", reasons, rng)
    keys = labels + reasons
    flagged_rows = np.array(rng.sample(range(len(labels)), len(labels) // 3), int)
    order = order_for_sampling(cubes, flagged_rows, rejects).tolist()
    assert sorted(order) == list(range(len(keys)))
    if len(flagged_rows):
        assert order[0] == flagged_rows[0]

    ordered_keys = [keys[index] for index in order_for_sampling(cubes, flagged_rows[:0], rejects)]
    for values in (labels, reasons):
        totals = Counter(values)
        counts = Counter()
        for key in filter(totals.__contains__, ordered_keys):
            assert all(counts[other] >= min(counts[key], total) for other, total in totals.items())
            counts[key] += 1


@pytest.mark.parametrize(("keys", "expected"), [("bbaabc", [0, 2, 5, 1, 3, 4]), ("abba", [0, 1, 3, 2]), ("", [])])
def test_order_round_robin_cycles_through_keys_in_order_of_first_occurrence(keys, expected):
    assert order_round_robin(pa.array(list(keys), pa.string())).tolist() == expected
