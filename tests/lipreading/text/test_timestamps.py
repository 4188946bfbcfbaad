"""Tests of timestamp parsing."""

from hypothesis import given
from hypothesis import strategies as st

from lipreading.text.timestamps import parse_timestamp


@given(st.integers(0, 10**7))
def test_parse_timestamp_returns_same_value_for_every_notation(milliseconds):
    minutes, remainder = divmod(milliseconds, 60_000)
    seconds = f"{remainder // 1000:02}.{remainder % 1000:03}"
    notations = [f"{minutes}:{seconds}", f"{minutes // 60}:{minutes % 60:02}:{seconds.replace('.', ',')}"]
    assert {parse_timestamp(text) for text in notations} == {milliseconds / 1000}
