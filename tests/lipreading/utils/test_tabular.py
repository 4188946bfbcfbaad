"""Conversion of Arrow columns to Python values."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from lipreading.utils.tabular import column_to_list


@given(st.data())
def test_column_to_list_matches_to_pylist(data):
    floats = st.floats(width=32, allow_nan=False)
    strategies = {
        pa.string(): st.text(),
        pa.int64(): st.integers(0, 2**62),
        pa.float32(): floats,
        pa.bool_(): st.booleans(),
    }
    data_type = data.draw(st.sampled_from(list(strategies)))
    data_type, values = data.draw(
        st.sampled_from([(data_type, strategies[data_type]), (pa.list_(data_type), st.lists(strategies[data_type]))])
    )
    column = pa.chunked_array(
        data.draw(st.lists(st.lists(values | st.none()) | st.lists(values), max_size=3)), data_type
    )
    assert repr(column_to_list(column)) == repr(column.to_pylist())
