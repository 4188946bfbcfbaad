"""Reads the text files that users pass to a command: options, manifests, grammars, and lists of words or ids."""

import json

from lipreading.errors import InvalidInputError, NotFoundError
from lipreading.storage.location import Location


def read_text_file(file: Location, description: str, max_bytes: int, hint: str = "Save it as UTF-8.") -> str:
    """Return the text of `file`. Errors begin with `description`, and a decoding error ends with `hint`."""
    if not file.is_file():
        raise NotFoundError(f"{description} {file} is not a file.")
    size = file.get_size()
    if size > max_bytes:
        raise InvalidInputError(f"{description} {file} has {size:,} bytes, over the {max_bytes >> 20} MB limit.")
    try:
        return decode_text(file.read_bytes())
    except ValueError as error:
        raise InvalidInputError(f"{description} {file}: {error}. {hint}") from None


def decode_text(content: bytes) -> str:
    """Return `content` decoded as UTF-8 or UTF-16, or else as Windows-1252. Raise ValueError if it is none of them."""
    from bs4.dammit import UnicodeDammit

    # Statistical detectors misread short files, even valid UTF-8. This tries a byte order mark, and then the list.
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    is_supported = (decoded.original_encoding or "utf").startswith(("utf", "windows-1252"))
    if (
        decoded.unicode_markup is None
        or (decoded.unicode_markup and decoded.contains_replacement_characters)
        or not is_supported
    ):
        raise ValueError("the file is not text in UTF-8, UTF-16 or Windows-1252")
    return decoded.unicode_markup
