"""Tests for the file format of --relabel."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.label_file import read_label_file
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location
from lipreading.text.labels import normalize_label
from lipreading.utils.tabular import save_csv

FIRST_ID = "a" * 32
SECOND_ID = "b" * 32


def read_content(directory, content):
    (directory / "labels.csv").write_bytes(content)
    return read_label_file(Location.parse(directory / "labels.csv"), normalize_label)


@pytest.mark.parametrize(
    "text",
    [
        f"clip_id,label\n{FIRST_ID},Café\n{SECOND_ID},",
        f'\ufeffsep=;\r\nLabel;note;Clip_ID\r\ncafé;"two\nlines";{FIRST_ID.upper()}\r\n;;\r\n;;{SECOND_ID}\r\n',
        f"clip_id\tlabel\r{FIRST_ID}\t café \r{SECOND_ID}\t\r",
        f"\ufeffclip_id,label\n{FIRST_ID},café\n\ufeffclip_id,label\n{FIRST_ID},café\n{SECOND_ID},\n",
    ],
)
def test_read_label_file_accepts_spreadsheet_dialects(text, tmp_path):
    assert read_content(tmp_path, text.encode()) == {FIRST_ID: "café", SECOND_ID: ""}


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "line 1: no header row contains the columns clip_id and label"),
        (f"{FIRST_ID},yes", "line 1: no header row"),
        ("clip_id,label,label", "two columns are named 'label'"),
        ("clip_id,label\n1.2E+31,yes", r"line 2: expected a clip_id .* got '1.2E\+31'"),
        (f"clip_id,label\n{FIRST_ID}", "line 2: the row has no label cell"),
        (f"clip_id,label\n{FIRST_ID},yes, please", "line 2: the row has more cells"),
        (f"clip_id,label\n{FIRST_ID},yes\n{FIRST_ID},no", "line 3: .* but 'yes' on an earlier line"),
        (f'clip_id,label,note\n{FIRST_ID},yes,"unclosed\n{SECOND_ID},no,', "line 2: a cell contains the rows after"),
        (f"clip_id,label\n{FIRST_ID},{'a' * 1001}", "the limit is 1000"),
    ],
)
def test_read_label_file_names_the_invalid_line(text, expected_message, tmp_path):
    with pytest.raises(InvalidInputError, match=expected_message):
        read_content(tmp_path, text.encode())


@given(st.text('=+-@,;"aé中 ').map(normalize_label) | st.just("'tis"))
def test_read_label_file_inverts_save_csv(tmp_path_factory, label):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    save_csv(path, ["clip_id", "label"], [[FIRST_ID, label]])
    assert read_label_file(Location.parse(path), normalize_label) == {FIRST_ID: label}
