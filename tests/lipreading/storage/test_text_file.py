"""Tests of decoding the text files of users."""

import codecs

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location
from lipreading.storage.text_file import decode_text, read_text_file

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))


@example("path,label\r\na.mp4,€3\r\n")
@example("first\0second")
@example('<?xml version="1.0" encoding="koi8-r"?>é')
@given(TEXTS)
def test_decode_text_reads_valid_utf8_as_utf8(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@given(TEXTS)
def test_decode_text_follows_byte_order_mark(encoding, text):
    assert decode_text(f"\ufeff{text}".encode(encoding)) == text


@pytest.mark.parametrize("text", ["é", "£5\n", "“naïve” œuf…", "a.mp4,yes\n" * 30_000 + "café"], ids=len)
def test_decode_text_reads_windows_1252(text):
    assert decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("content", [bytes(range(1, 256)), codecs.BOM_UTF8 + b"\x81"])
def test_read_text_file_raises_for_binary_file(content, tmp_path):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InvalidInputError, match=r"The list .*a\.csv: the file is not text"):
        read_text_file(Location.parse(tmp_path / "a.csv"), "The list", 1000)
