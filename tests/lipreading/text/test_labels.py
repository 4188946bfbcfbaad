"""Tests of label tokenization."""

from lipreading.text.labels import split_words, strip_punctuation


def test_split_words_strips_only_leading_and_trailing_punctuation():
    expected = ["Qué", "It's", "well-known", "isn't", "it", "yes"]
    assert split_words("¿Qué? It\u2019s well-known — isn't it… (yes) -") == expected


def test_strip_punctuation_strips_symbols_only_when_requested():
    assert strip_punctuation("($5+)") == "$5+"
    assert strip_punctuation("($5+)", categories="PS") == "5"
