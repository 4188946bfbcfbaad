"""Parsing of timestamps in the notations that spreadsheets produce: 62.5, 62,5, 1:02.5 and 0:01:02.5."""

import re
from decimal import Decimal

_TIMESTAMP_PATTERN = re.compile(
    r"(?:(?:(\d+):)?(\d+):(?=[0-5]?\d(?:\.|$)))?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?\s*s?", re.IGNORECASE
)
_PLAIN_SECONDS_PATTERN = re.compile(r"\d+\.?\d*")
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}")
_BOTH_SEPARATORS_PATTERN = re.compile(r"[1-9]\d{0,2}([,. \xa0])\d{3}(?!\1)[,.]\d+")


def strip_thousands_separator(text: str) -> str:
    """Remove the thousands separator from `text` if a decimal separator makes it unambiguous, as in 1,201.4."""
    match = _BOTH_SEPARATORS_PATTERN.fullmatch(text)
    return text.replace(match[1], "") if match else text


def parse_timestamp(text: str) -> float:
    """Return the timestamp `text` in seconds. Raise ValueError if it is not a timestamp."""
    if _PLAIN_SECONDS_PATTERN.fullmatch(text):  # Fast path for the common case, at a fifth of the cost.
        return float(text)
    match = _TIMESTAMP_PATTERN.fullmatch(text.replace(",", "."))
    if not match:
        raise ValueError(f"{text!r} is not a timestamp; expected seconds, such as 62.5, or m:ss.s")
    hours, minutes, seconds, exponent = match.groups()
    # Decimal arithmetic keeps 1:02.1 exactly equal to 62.1.
    return float(Decimal(seconds + (exponent or "")) + 60 * int(minutes or 0) + 3600 * int(hours or 0))


def find_ambiguous_timestamp(timestamps: list[tuple[int, str]], delimiter: str) -> tuple[int, str] | None:
    """Find a timestamp whose comma could be either a decimal or a thousands separator.

    `timestamps` holds the line number and text of each timestamp in a CSV file that uses `delimiter`.
    Return the line number and an error message, or None if no timestamp is ambiguous.
    """
    with_comma = [(line_number, text) for line_number, text in timestamps if "," in text]
    if not with_comma:
        return None
    comma_line_number, comma_text = with_comma[0]
    for line_number, text in timestamps:
        if "." in text:
            message = f"{comma_text!r} has a comma, but line {line_number} has {text!r}; use one decimal separator"
            return comma_line_number, message
    if delimiter != ";" and all(_AMBIGUOUS_COMMA_PATTERN.fullmatch(text) for _, text in with_comma):
        message = f"the comma in {comma_text!r} could be a decimal or thousands separator; use a decimal point"
        return comma_line_number, message
    return None
