"""Reads a CSV manifest of clips, in the dialects that spreadsheet programs export."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from operator import itemgetter
from pathlib import PurePosixPath

from lipreading.corpus.clip import Clip, LabelConfig, merge_into_whole_video, normalize_source_name, parse_split_name
from lipreading.corpus.csv_rows import Header, LineError, find_header, iter_csv_rows, validate_label_length
from lipreading.corpus.scan import has_video_suffix
from lipreading.errors import InvalidInputError, redact_urls
from lipreading.storage.location import Location
from lipreading.storage.text_file import read_text_file
from lipreading.text.timestamps import find_ambiguous_timestamp, parse_timestamp, strip_thousands_separator

_MAX_MANIFEST_BYTES = 2**29
_COLUMNS = ("path", "label", "split", "start", "end", "speaker")
_TIME_COLUMN_PATTERN = re.compile(r"(start|end)[ _-]*(?:time)?[ _-]*[(\[]?(?:s|secs?|seconds)?[)\]]?")
# Ignoring a time column would silently produce untimed clips, so these names are errors.
_UNSUPPORTED_TIME_COLUMN_PATTERN = re.compile(r"(?:start|end|begin|stop|onset|offset)(?:[^a-z].*)?")
# These names are ambiguous individually, but indicate times if both occur.
_START_LIKE_COLUMN_PATTERN = re.compile(r".*(start|begin|onset).*|from|time")
_END_LIKE_COLUMN_PATTERN = re.compile(r".*(end|stop|offset|dur).*|to")

type _NumberedClip = tuple[int, Clip]  # A line number and the clip on that line.


def read_manifest(
    manifest: Location, label_config: LabelConfig, require_labels: bool = True, whole_videos: bool = False
) -> list[Clip]:
    """Return the distinct clips in `manifest`, with normalized labels and splits.

    If `whole_videos` is set, the rows of each video are merged into one untimed clip.
    Raise InvalidInputError if any row is invalid or ambiguous.
    """
    hint = "SOURCE must be a corpus directory, or a manifest saved as 'CSV UTF-8'."
    text = read_text_file(manifest, "The manifest", _MAX_MANIFEST_BYTES, hint)
    required_columns = ("path", "label") if require_labels else ("path",)
    try:
        clips = _parse_clips(text, required_columns, cache(label_config.normalize_label))
        if whole_videos:
            clips = _merge_clips_by_video(clips)
        return _deduplicate_clips(clips, manifest.parent, label_config)
    except LineError as error:
        raise InvalidInputError(f"{manifest}, {error}.") from None


def _normalize_column_name(cell: str) -> str:
    name = cell.lstrip("\ufeff").lower()
    match = _TIME_COLUMN_PATTERN.fullmatch(name)
    return match[1] if match else name


def _validate_column_names(header: Header) -> None:
    header.require_unique_columns(_COLUMNS)
    _, line_number, column_names = header
    if "start" in column_names:
        return
    time_columns = list(filter(_UNSUPPORTED_TIME_COLUMN_PATTERN.fullmatch, column_names))
    if any(map(_END_LIKE_COLUMN_PATTERN.fullmatch, column_names)):
        time_columns += filter(_START_LIKE_COLUMN_PATTERN.fullmatch, column_names)
    if time_columns:
        raise LineError(
            line_number, f"unsupported time column {time_columns[0]!r}; specify seconds in columns named start and end"
        )


def _parse_clips(
    text: str, required_columns: tuple[str, ...], normalize_label: Callable[[str], str]
) -> list[_NumberedClip]:
    header = find_header(text, required_columns, _normalize_column_name)
    _validate_column_names(header)
    delimiter, header_line_number, column_names = header
    column_count = len(column_names)
    # Rows are padded with empty cells, and a column that is missing from the header is read from that padding.
    padding = [""] * (column_count + 1)
    get_fields = itemgetter(*(column_names.index(name) if name in column_names else column_count for name in _COLUMNS))
    parse_path = cache(_parse_path)
    parse_split = cache(parse_split_name)
    clips = []
    timestamps: list[tuple[int, str]] = []
    for line_number, cells in iter_csv_rows(text, delimiter):
        row_text = "".join(cells)
        if line_number <= header_line_number or not row_text:
            continue
        fields = get_fields(cells + padding)
        path, label, split, start_text, end_text, speaker = fields
        if path[-4:].lower() == "path" and _is_repeated_header(fields, required_columns):
            continue
        header.validate_cell_count(line_number, cells)
        if not row_text.isprintable():
            _validate_line_breaks(line_number, cells, path + label + speaker, delimiter)
        if not path or (not label and "label" in required_columns):
            raise LineError(line_number, f"the {'label' if path else 'path'} is empty")
        validate_label_length(line_number, label)
        if split and not parse_split(split):
            raise LineError(line_number, f"the split {split!r} is not one of train, val and test")
        start = end = None
        if start_text or end_text:
            start_text = strip_thousands_separator(start_text)
            end_text = strip_thousands_separator(end_text)
            timestamps += (line_number, start_text), (line_number, end_text)
            start, end = _parse_span(line_number, start_text, end_text, timestamps, delimiter)
        source, path = parse_path(path)
        clip = Clip(source, path, normalize_label(label), parse_split(split), start, end, speaker or None)
        clips.append((line_number, clip))
    _validate_decimal_separators(timestamps, delimiter)
    return clips


def _is_repeated_header(fields: tuple[str, ...], required_columns: tuple[str, ...]) -> bool:
    return tuple(map(_normalize_column_name, fields[: len(required_columns)])) == required_columns


def _validate_line_breaks(line_number: int, cells: list[str], single_line_text: str, delimiter: str) -> None:
    """Raise if `single_line_text` has a line break, or if one of `cells` contains later rows.

    Other line breaks are allowed, because an unused column may hold multi-line comments.
    """
    if any(_contains_later_rows(cell, delimiter) for cell in cells):
        raise LineError(line_number, "a cell contains a line break and the rows after it; check the quotation marks")
    if re.search(r"[\0\r\n]", single_line_text):
        raise LineError(line_number, "a cell contains a line break or a null byte; check the quotation marks")


def _contains_later_rows(cell: str, delimiter: str) -> bool:
    """Return whether `cell` contains rows with video paths, which happens after an unclosed quotation mark."""
    lines = (line for line in cell.splitlines()[1:] if delimiter in line)
    return any(has_video_suffix(value.strip()) for line in lines for value in line.split(delimiter))


def _validate_decimal_separators(timestamps: list[tuple[int, str]], delimiter: str) -> None:
    ambiguity = find_ambiguous_timestamp(timestamps, delimiter)
    if ambiguity:
        raise LineError(*ambiguity)


def _parse_span(
    line_number: int, start_text: str, end_text: str, timestamps: list[tuple[int, str]], delimiter: str
) -> tuple[float, float]:
    """Return `start_text` and `end_text` in seconds. `timestamps` holds all timestamps that have been read so far."""
    if not (start_text and end_text):
        raise LineError(line_number, f"start is {start_text!r} and end is {end_text!r}; specify both or neither")
    try:
        start = parse_timestamp(start_text)
        end = parse_timestamp(end_text)
    except ValueError as error:
        raise LineError(line_number, str(error)) from None
    if end < start:
        _validate_decimal_separators(timestamps, delimiter)  # A misread comma would be the root cause.
        raise LineError(line_number, f"the end {end_text} is before the start {start_text}")
    return start, end


def _parse_path(path: str) -> tuple[str, str]:
    """Return `Clip.source` and `Clip.path` for the `path` cell of a row."""
    if "://" in path:
        return normalize_source_name(redact_urls(path)), path
    path = path.replace("\\", "/")
    # pathlib doubles the time per row, so use it only if the path may need normalization.
    if "//" in path or "./" in path or path.endswith(("/", ".")):
        path = str(PurePosixPath(path))
    return normalize_source_name(path), path


def _merge_clips_by_video(clips: list[_NumberedClip]) -> list[_NumberedClip]:
    clips_by_path = defaultdict[str, list[Clip]](list)
    first_line_numbers: dict[str, int] = {}
    for line_number, clip in clips:
        clips_by_path[clip.path].append(clip)
        first_line_numbers.setdefault(clip.path, line_number)
    return [(first_line_numbers[path], merge_into_whole_video(group)) for path, group in clips_by_path.items()]


def _deduplicate_clips(clips: list[_NumberedClip], root: Location, label_config: LabelConfig) -> list[Clip]:
    """Return `clips` without duplicates. Raise if duplicates conflict, or if two paths refer to the same video."""
    # A row without a split inherits that of its video, which would otherwise be in two splits.
    splits_by_source = {clip.source: clip.split for _, clip in clips if clip.split}
    first_rows_by_clip: dict[tuple[str, float | None, float | None], _NumberedClip] = {}
    first_rows_by_video: dict[str, _NumberedClip] = {}
    root_path = root.path
    for line_number, clip in clips:
        if not clip.split and clip.source in splits_by_source:
            clip = clip._replace(split=splits_by_source[clip.source])
        label_config.validate_clip(clip)
        row = (line_number, clip)

        is_url = "://" in clip.path
        video_key = clip.source if is_url else posixpath.normpath(posixpath.join(root_path, clip.source))
        first_line_number, first_clip = first_rows_by_video.setdefault(video_key, row)
        if first_clip.path != clip.path:
            hint = "; a URL's credentials and query are not part of its name" if is_url else "; use one spelling"
            raise LineError(
                line_number, f"{clip.source} is another path to the video on line {first_line_number}{hint}"
            )

        first_line_number, first_clip = first_rows_by_clip.setdefault((clip.source, clip.start, clip.end), row)
        if first_clip != clip:
            _validate_duplicate(line_number, clip, first_line_number, first_clip)
    return [clip for _, clip in first_rows_by_clip.values()]


def _validate_duplicate(line_number: int, clip: Clip, first_line_number: int, first_clip: Clip) -> None:
    values_by_column = {
        "label": (clip.label, first_clip.label),
        "split": (clip.split, first_clip.split),
        "speaker": (clip.speaker, first_clip.speaker),
    }
    for column, (value, first_value) in values_by_column.items():
        if value != first_value:
            raise LineError(
                line_number, f"this clip has the {column} {value!r}, but {first_value!r} on line {first_line_number}"
            )
