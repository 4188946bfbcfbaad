"""Tests of word selections and clip id lists."""

import pytest

from lipreading.corpus.selection import read_clip_ids, select_words
from lipreading.errors import LipreadingError

FIRST_ID = "0123456789abcdef" * 2
SECOND_ID = "f" * 32
WORDS = ["zoo", "été", "about", "find", "end"]


@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST_ID}\n{SECOND_ID}",
        f"\ufeff{FIRST_ID}\r\n\r\n  {SECOND_ID.upper()} \r\n{FIRST_ID}\r\n",
        f'"{FIRST_ID}"\r"{SECOND_ID}"\r',
        f"# not {'e' * 32}\n{FIRST_ID} # blurred\n{SECOND_ID}\n",
        f"clip_id;source\n{FIRST_ID};{'e' * 32}.mp4\n;\n{SECOND_ID};b.mp4\n",
        f"{FIRST_ID} {SECOND_ID} # not {'e' * 32}",
        f"{FIRST_ID},{SECOND_ID.upper()},videos/{'e' * 32}",
        f"{FIRST_ID}\t{SECOND_ID};",
        f'["{FIRST_ID}", "{SECOND_ID}"]',
        f",clip_id\n0,{FIRST_ID}\n1,{SECOND_ID}\n",
    ],
)
def test_read_clip_ids_accepts_text_and_csv_variants(text, tmp_path):
    (tmp_path / "ids").write_bytes(text.encode())
    assert read_clip_ids(str(tmp_path / "ids"), "--exclude") == ({FIRST_ID, SECOND_ID}, ())


def test_read_clip_ids_returns_invalid_lines(tmp_path):
    (tmp_path / "ids").write_text(f"{FIRST_ID}\n{FIRST_ID[1:]}\nyes/a.mp4\n")
    assert read_clip_ids(str(tmp_path / "ids"), "--exclude") == ({FIRST_ID}, (FIRST_ID[1:], "yes/a.mp4"))


def test_read_clip_ids_reads_utf16(tmp_path):
    (tmp_path / "ids").write_text(FIRST_ID, "utf-16")
    assert read_clip_ids(str(tmp_path / "ids"), "--exclude") == ({FIRST_ID}, ())


def test_read_clip_ids_reports_truncated_id_next_to_valid_one(tmp_path):
    (tmp_path / "ids").write_text(f"{FIRST_ID}, {SECOND_ID[1:]}")
    assert read_clip_ids(str(tmp_path / "ids"), "--exclude") == ({FIRST_ID}, (SECOND_ID[1:],))


def test_select_words_supports_counts_lists_and_files(tmp_path):
    (tmp_path / "words.txt").write_bytes("\ufeffZOO\r\n\r\nend\r\n".encode())
    assert select_words("first:3", WORDS) == ["about", "end", "été"]
    assert select_words("every:2", WORDS) == ["about", "été", "zoo"]
    assert select_words("Zoo, end", WORDS) == ["end", "zoo"]
    assert select_words(f"@{tmp_path}/words.txt", WORDS) == ["end", "zoo"]


@pytest.mark.parametrize("selection", ["zoo,typo", "first:0", "@absent", ","])
def test_select_words_raises_when_selection_is_invalid(selection):
    with pytest.raises(LipreadingError):
        select_words(selection, WORDS)
