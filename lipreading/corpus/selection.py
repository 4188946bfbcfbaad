"""Parses the options that select words (`--words`) and clips (`--exclude`, `--readmit`)."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lipreading.corpus.clip import BACKGROUND_LABEL
from lipreading.errors import InvalidArgumentError
from lipreading.storage.location import Location
from lipreading.storage.text_file import read_text_file
from lipreading.text.collation import sort_alphabetically
from lipreading.text.labels import normalize_label

_MAX_WORD_LIST_BYTES = 2**26
_MAX_ID_LIST_BYTES = 2**28
_MAX_WORDS_IN_MESSAGE = 5
_COUNT_SELECTION_PATTERN = re.compile(r"(first|every):(.*)")
_CLIP_ID_PATTERN = re.compile(r"\b[0-9a-f]{32}\b", re.IGNORECASE)
_TOKEN_PATTERN = re.compile(r"[\w./\\-]+")  # A path is one token, so a file that is named after a hash is not an id.
_MISTYPED_ID_PATTERN = re.compile(r"[0-9a-f]{24,}", re.IGNORECASE)
_COMMENT_PATTERN = re.compile(r"\s#.*")
_HEADER_OR_BLANK_PATTERN = re.compile(r".*\bclip_id\b.*|[\s,;\"]*", re.IGNORECASE)


class ClipIdList(NamedTuple):
    ids: frozenset[str] = frozenset()
    invalid_lines: tuple[str, ...] = ()  # Lines without a clip id, except headers and comments, and mistyped ids.


def read_clip_ids(path: str | None, option: str) -> ClipIdList:
    """Read the clip ids in the file at `path`, if any. `option` is the option name for error messages.

    A line may have several ids, and other fields, as the rows of `status --clips` do.
    """
    if path is None:
        return ClipIdList()
    clip_ids = set()
    invalid_lines = []
    for line in map(str.strip, read_text_file(Location.parse(path), f"{option}:", _MAX_ID_LIST_BYTES).splitlines()):
        if line.startswith("#"):
            continue
        match = _CLIP_ID_PATTERN.search(line)
        if match:
            clip_ids.add(match[0].lower())
            for token in _TOKEN_PATTERN.findall(_COMMENT_PATTERN.sub("", line)):
                if _CLIP_ID_PATTERN.fullmatch(token):
                    clip_ids.add(token.lower())
                elif _MISTYPED_ID_PATTERN.fullmatch(token):
                    invalid_lines.append(token)
        elif not _HEADER_OR_BLANK_PATTERN.fullmatch(line):
            invalid_lines.append(line)
    return ClipIdList(frozenset(clip_ids), tuple(invalid_lines))


def select_words(
    selection: str | Sequence[str], available: Iterable[str], missing_message: str = "No clip has the word"
) -> list[str]:
    """Return the sorted subset of `available` specified by `selection`: a list, `a,b`, `@file`, `first:N` or `every:N`.

    `missing_message` starts the error message for a word that is not in `available`.
    """
    available_words = set(available)
    count_match = _COUNT_SELECTION_PATTERN.fullmatch(selection) if isinstance(selection, str) else None
    if count_match:
        return _select_by_count(count_match[1], count_match[2], available_words)

    selected_words = set()
    for text in filter(str.strip, _parse_word_list(selection)):
        cased_word = normalize_label(text, keep_case=True)
        selected_words.add(cased_word if cased_word in available_words else normalize_label(text))
    if not selected_words:
        raise InvalidArgumentError(f"The word selection {selection!r} is empty. Specify at least one word.")
    missing_words = sort_alphabetically(selected_words - available_words)
    if missing_words:
        examples = sort_alphabetically(available_words)[:_MAX_WORDS_IN_MESSAGE]
        raise InvalidArgumentError(
            f"{missing_message} {', '.join(map(repr, missing_words[:_MAX_WORDS_IN_MESSAGE]))}. "
            f"The {len(available_words)} available words start with: {', '.join(examples)}."
        )
    return sort_alphabetically(selected_words)


def _select_by_count(mode: str, count_text: str, available_words: set[str]) -> list[str]:
    if not count_text.isdecimal() or not int(count_text):
        raise InvalidArgumentError(
            f"The word selection '{mode}:{count_text}' requires a positive integer, as in {mode}:2."
        )
    count = int(count_text)
    words = sort_alphabetically(available_words - {BACKGROUND_LABEL})
    return words[:count] if mode == "first" else words[::count]


def _parse_word_list(selection: str | Sequence[str]) -> Sequence[str]:
    if not isinstance(selection, str):
        return selection
    if not selection.startswith("@"):
        return selection.split(",")
    return read_text_file(Location.parse(selection[1:]), "The word list", _MAX_WORD_LIST_BYTES).splitlines()
