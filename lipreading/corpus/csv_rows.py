"""Parses CSV text in the dialects that spreadsheet programs export."""

import csv
import io
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

_MAX_LABEL_LENGTH = 1000
_MAX_HEADER_SEARCH_ROWS = 50  # Title rows may precede the header.
_MAX_HEADER_SEARCH_CHARACTERS = 2**16
_DELIMITERS = ",;\t|"


class LineError(Exception):
    """An invalid line. The caller adds the name of the file."""

    def __init__(self, line_number: int, message: str) -> None:
        super().__init__(f"line {line_number}: {message}")


class Header(NamedTuple):
    delimiter: str
    line_number: int
    column_names: list[str]

    def require_unique_columns(self, names: tuple[str, ...]) -> None:
        for name in names:
            if self.column_names.count(name) > 1:
                raise LineError(self.line_number, f"two columns are named {name!r}; remove or rename one")

    def validate_cell_count(self, line_number: int, cells: list[str]) -> None:
        column_count = len(self.column_names)
        if any(cells[column_count:]):
            raise LineError(
                line_number,
                f"the row has more cells than the header's {column_count}; "
                f"quote any cell that contains {self.delimiter!r}",
            )


def iter_csv_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the stripped cells of each CSV row in `text`."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, list(map(str.strip, cells))
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise LineError(line_number, f"{error}; check the quotation marks") from None


def find_header(text: str, required_columns: tuple[str, ...], normalize_name: Callable[[str], str]) -> Header:
    """Return the first row of `text` that contains `required_columns`, trying each delimiter in turn."""
    for delimiter in _DELIMITERS:
        rows = iter_csv_rows(text[:_MAX_HEADER_SEARCH_CHARACTERS], delimiter)
        for line_number, cells in itertools.islice(rows, _MAX_HEADER_SEARCH_ROWS):
            column_names = [normalize_name(cell) for cell in cells]
            if set(required_columns) <= set(column_names):
                return Header(delimiter, line_number, column_names)
    noun = "columns" if len(required_columns) > 1 else "column"
    raise LineError(1, f"no header row contains the {noun} {' and '.join(required_columns)}")


def validate_label_length(line_number: int, label: str) -> None:
    if len(label) > _MAX_LABEL_LENGTH:
        raise LineError(line_number, f"the label has {len(label)} characters; the limit is {_MAX_LABEL_LENGTH}")
