"""Tests of converting written English to its spoken form."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.text.normalization import normalize_text, strip_annotations


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("In 1984, 7% of 1,200", "in nineteen eighty four seven percent of one thousand two hundred"),
        ("the 21st, at 9:05 a.m.", "the twenty first at nine oh five a m"),
        ("$1 or $2.50 or £3 million", "one dollar or two dollars fifty or three million pounds"),
        ("$1.50 or $1.5 or €1.999", "one dollar fifty or one point five dollars or one point nine nine nine euros"),
        ("3.14 and 007 and 105", "three point one four and zero zero seven and one hundred five"),
        ("well-known R&D in the U.S.", "well known r and d in the u s"),
        ("'quoted' mp3 1990s f**k 1,5", "quoted mp3 1990s f**k 1,5"),
    ],
)
def test_normalize_text_expands_numbers_and_symbols(written, expected):
    assert normalize_text(written) == expected.split()


@given(st.text(st.sampled_from("aZé019٣ \n.,:'$%<>[]()&;-") | st.characters(codec="utf-8"), max_size=60))
def test_normalize_text_returns_nonempty_words_without_whitespace(text):
    words = normalize_text(strip_annotations(text))
    assert all(word and word.split() == [word] for word in words)


@pytest.mark.parametrize("apostrophe", "'\u2019\u2018\u02bc\xb4`")
def test_normalize_text_keeps_contractions_with_any_apostrophe(apostrophe):
    assert normalize_text(strip_annotations(f"Don{apostrophe}t \u2018go\u2019")) == ["don't", "go"]


@pytest.mark.parametrize("lyrics", ["♪ la la ♪", "♪ la\nla ♪", "♪ la\n♪ la\n", "- ♪ la ♪\n- ♫ la\nla ♫", "♪ la\n"])
def test_strip_annotations_removes_lyrics(lyrics):
    assert strip_annotations(f"{lyrics} He spoke").split()[-2:] == ["He", "spoke"]
    assert "la" not in strip_annotations(f"{lyrics} He spoke")
