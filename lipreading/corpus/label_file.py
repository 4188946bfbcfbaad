"""Reads the CSV file of label corrections that `--relabel` takes."""

import re
from collections.abc import Callable

from lipreading.corpus.csv_rows import LineError, find_header, iter_csv_rows, validate_label_length
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location
from lipreading.storage.text_file import read_text_file
from lipreading.utils.tabular import unescape_formula

_MAX_FILE_BYTES = 2**28
_COLUMNS = ("clip_id", "label")
_CLIP_ID_PATTERN = re.compile(r"[0-9a-f]{32}", re.IGNORECASE)
_MAX_CHARACTERS_IN_MESSAGE = 60


def read_label_file(file: Location, normalize_label: Callable[[str], str]) -> dict[str, str]:
    """Return the normalized label of each clip id in `file`. An empty label undoes the clip's correction."""
    text = read_text_file(file, "--relabel:", _MAX_FILE_BYTES, "Save it as 'CSV UTF-8'.")
    try:
        return _parse_labels(text, normalize_label)
    except LineError as error:
        raise InvalidInputError(f"--relabel: {file}, {error}.") from None


def _parse_labels(text: str, normalize_label: Callable[[str], str]) -> dict[str, str]:
    header = find_header(text, _COLUMNS, _normalize_column_name)
    header.require_unique_columns(_COLUMNS)
    labels_by_id: dict[str, str] = {}
    for line_number, cells in iter_csv_rows(text, header.delimiter):
        row = dict(zip(header.column_names, cells, strict=False))
        is_header = line_number <= header.line_number or _normalize_column_name(row.get("clip_id", "")) == "clip_id"
        # `status --clips` lists an excluded id without its label, which is no request to undo a correction.
        if is_header or not any(cells) or (row.get("state") == "excluded" and not row.get("label")):
            continue
        header.validate_cell_count(line_number, cells)
        if any(_CLIP_ID_PATTERN.search(cell.partition("\n")[2]) for cell in cells):
            raise LineError(line_number, "a cell contains the rows after it; check the quotation marks")
        clip_id = _parse_clip_id(line_number, row.get("clip_id", ""))
        label = _parse_label(line_number, row.get("label"), normalize_label)
        if labels_by_id.setdefault(clip_id, label) != label:
            raise LineError(
                line_number, f"{clip_id} has the label {label!r}, but {labels_by_id[clip_id]!r} on an earlier line"
            )
    return labels_by_id


def _normalize_column_name(cell: str) -> str:
    return cell.lstrip("\ufeff").lower()


def _parse_clip_id(line_number: int, cell: str) -> str:
    if not _CLIP_ID_PATTERN.fullmatch(cell):
        raise LineError(
            line_number, f"expected a clip_id of 32 hexadecimal digits, got {cell[:_MAX_CHARACTERS_IN_MESSAGE]!r}"
        )
    return cell.lower()


def _parse_label(line_number: int, cell: str | None, normalize_label: Callable[[str], str]) -> str:
    if cell is None:
        raise LineError(line_number, "the row has no label cell; to undo a correction, add an empty one")
    validate_label_length(line_number, cell)
    if re.search(r"[\0\r\n]", cell):
        raise LineError(line_number, "the label contains a line break or a null byte; check the quotation marks")
    label = normalize_label(unescape_formula(cell))
    if cell and not label:
        raise LineError(line_number, f"the label {cell!r} contains no word")
    return label
