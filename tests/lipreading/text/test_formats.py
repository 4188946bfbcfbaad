"""Tests of the parser registry and its handling of malformed files."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.errors import Rejected
from lipreading.text.formats.base import MAX_TEXT_BYTES, TEXT_SUFFIXES
from lipreading.text.formats.registry import PARSERS, parse_reference_text
from tests.lipreading.text.test_subtitles import ASS, SRT, VTT
from tests.support.talks import format_textgrid


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", b"just some words", "no cue with timestamps"),
        ("a.srt", bytes(range(1, 256)), "not text in UTF-8, UTF-16 or Windows-1252"),
        ("a.json", b'{"segments": [{"words": [{"word": "a", "start": 90000, "end": 90300}]}]}', "end <= 86400"),
        ("a.json", b'{"params": {"translate": true}, "transcription": []}', "is a translation"),
        ("a.json", b'{"segments": [', "not JSON"),
        ("a.json", b'{"segments": [{"words": [{"word": "a", "start": 2, "end": 1}]}]}', "0 <= start <= end"),
        ("a.json", b'{"segments": [3]}', "does not match Whisper's schema"),
        (
            "a.TextGrid",
            format_textgrid({"phones": [(0, 1, "p")]}).encode(),
            "no tier named words; its tiers are: phones",
        ),
        ("a.txt", b"Text: A\nConf: 1\nWORD START END\nA 0.1", "'WORD START END'"),
    ],
)
def test_parse_reference_text_reports_filename_and_cause_when_malformed(name, content, cause):
    with pytest.raises(Rejected, match=f"unreadable_text: {name}: .*{cause}"):
        parse_reference_text(name, content)


def test_parse_reference_text_rejects_oversized_file():
    with pytest.raises(Rejected, match="64 MB"):
        parse_reference_text("a.txt", b"a" * (MAX_TEXT_BYTES + 1))


@given(
    st.sampled_from(TEXT_SUFFIXES),
    st.sampled_from([SRT, VTT, ASS, format_textgrid({"words": [(0, 1, "a")]})]),
    st.data(),
)
def test_parse_reference_text_parses_or_rejects_any_corrupt_input(suffix, text, data):
    start, stop = sorted(data.draw(st.lists(st.integers(0, len(text)), min_size=2, max_size=2)))
    content = text[:start].encode() + data.draw(st.binary(max_size=4)) + text[stop:].encode()
    try:
        reference = parse_reference_text(f"a{suffix}", content)
    except Rejected as rejection:
        assert rejection.reason == "unreadable_text"
    else:
        assert reference is None or bool(reference.cues) != bool(reference.words)


def test_every_text_suffix_has_a_parser():
    assert tuple(PARSERS) == TEXT_SUFFIXES
