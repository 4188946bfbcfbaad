"""Converts the words of a timestamp file to the labels that forced alignment would give them."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from lipreading.config import MAX_VIDEO_SECONDS
from lipreading.text.labels import strip_punctuation
from lipreading.text.language import ENGLISH, get_canonical_code
from lipreading.text.normalization import spell_numeral
from lipreading.text.transcript import AlignedWord

SPOKEN_SYMBOL_PATTERN = re.compile(r"[%&$£€+=@]")
# Aligners use these labels for noise and out-of-vocabulary words. U+FFFD replaces an undecodable character.
_NON_WORD_PATTERN = re.compile(r"spn|<.*>|\[.*\]|\{.*\}|\(.*\)|.*\ufffd.*")
_ENCLITIC_PATTERN = re.compile(r"(?:'(?:s|d|m|t|re|ve|ll)|n't)[^\w']*", re.IGNORECASE)
_PROCLITIC_PATTERN = re.compile(r"(?:[cdjlmnst]|\w*qu|(?:da|de|ne|su|que)ll|un)'", re.IGNORECASE)
_NUMERAL_PATTERN = re.compile(r"[^\w$£€]*([$£€]?\d(?:[\d.,:/\u2013 -]*\d)?(?:st|nd|rd|th| ?[%$£€])?)[^\w%$£€]*")
_MAX_CLITIC_GAP_SECONDS = 0.1
_MAX_WORD_LENGTH = 100  # In characters.
_MAX_OVERLAP_CANDIDATES = 16  # Earlier words that each word is compared with, which keeps the check linear.


class RawWord(NamedTuple):
    """A word with the unvalidated values from its file."""

    text: str
    start: Any
    end: Any
    confidence: Any = 1


class _TimedText(NamedTuple):
    """A validated word. One without a duration is omitted, but keeps its position."""

    start: float
    end: float
    text: str
    confidence: float


def build_words(raw_words: Iterable[RawWord], language: str) -> list[AlignedWord]:
    """Validate `raw_words` and return them in chronological order, with numbers spelled in `language`.

    Non-words, words without a duration and overlapping speech are dropped, and leave gaps in the positions.
    """
    language = get_canonical_code(language)
    joined_entries = _join_clitics(_validate_words(raw_words), language)
    entries = [part for entry in joined_entries for part in _expand_numeral(entry, language)]
    entries.sort(key=lambda entry: (entry.start, entry.end))

    words = []
    for position, (start, end, text, confidence) in enumerate(entries):
        word = _normalize_word(text)
        is_word = word and not _NON_WORD_PATTERN.fullmatch(text) and not _ENCLITIC_PATTERN.fullmatch(text)
        if start < end and is_word and len(text) <= _MAX_WORD_LENGTH:
            words.append(AlignedWord(word, start, end, confidence, position))
    return _drop_overlapping_words(words)


def _validate_words(raw_words: Iterable[RawWord]) -> list[_TimedText]:
    """Return the spoken `raw_words`. Raise ValueError if a time is too large, or if most times are invalid."""
    entries = []
    errors = []
    previous_end = 0.0
    for raw_text, raw_start, raw_end, confidence in raw_words:
        text = raw_text.strip().replace("\u2019", "'")
        if not (_normalize_word(text) or SPOKEN_SYMBOL_PATTERN.search(text)):
            continue
        if raw_start is None or raw_end is None:  # WhisperX omits the times of a word that it could not align.
            start = end = previous_end
        else:
            start = float(raw_start)
            end = float(raw_end)
        if not 0 <= start <= end <= MAX_VIDEO_SECONDS:
            errors.append(
                f"{text!r} has start {start:g} and end {end:g}; "
                f"expected seconds with 0 <= start <= end <= {MAX_VIDEO_SECONDS}"
            )
            if MAX_VIDEO_SECONDS < start <= end:  # The whole file may be in milliseconds.
                raise ValueError(errors[-1])
            start = end = previous_end
        entries.append(_TimedText(start, end, text, min(1.0, max(0.0, float(confidence)))))
        previous_end = end
    if 2 * len(errors) > len(entries):
        raise ValueError(errors[0])
    return entries


def _join_clitics(entries: list[_TimedText], language: str) -> list[_TimedText]:
    """Join each clitic in `entries` to its host word, as in "blue" + "'s" and "l'" + "avion"."""
    joined = entries[:1]
    for entry in entries[1:]:
        previous = joined[-1]
        # In Dutch, "'s" and "'t" do not belong to the previous word.
        is_enclitic = language == ENGLISH and _ENCLITIC_PATTERN.fullmatch(entry.text)
        is_conjunction = language == ENGLISH and previous.text.lower() == "n'"  # As in "rock n' roll".
        is_clitic = is_enclitic or (_PROCLITIC_PATTERN.fullmatch(previous.text) and not is_conjunction)
        if not is_clitic or abs(entry.start - previous.end) > _MAX_CLITIC_GAP_SECONDS:
            joined.append(entry)
            continue
        host = previous if is_enclitic else entry
        is_usable = host.start < host.end and not _NON_WORD_PATTERN.fullmatch(host.text)
        end = entry.end if is_usable else previous.start
        confidence = min(previous.confidence, entry.confidence)
        joined[-1] = _TimedText(previous.start, end, previous.text + entry.text, confidence)
    return joined


def _expand_numeral(entry: _TimedText, language: str) -> Iterator[_TimedText]:
    """Yield the spoken words of `entry`. Those of a numeral share its duration in proportion to their lengths."""
    match = _NUMERAL_PATTERN.fullmatch(entry.text) if len(entry.text) <= _MAX_WORD_LENGTH else None
    if not match or _NON_WORD_PATTERN.fullmatch(entry.text) or entry.start >= entry.end:
        yield entry
        return
    # German and several other languages write an ordinal as "3.", so its reading is ambiguous.
    may_be_ordinal = language != ENGLISH and entry.text[match.end(1) :].startswith(".")
    words = [] if may_be_ordinal else spell_numeral(match[1], language)
    if not words:
        yield entry._replace(end=entry.start)
        return
    seconds_per_character = (entry.end - entry.start) / sum(map(len, words))
    start = entry.start
    for word in words[:-1]:
        end = round(start + len(word) * seconds_per_character, 6)
        yield _TimedText(start, end, word, entry.confidence)
        start = end
    yield entry._replace(start=start, text=words[-1])


def _drop_overlapping_words(words: list[AlignedWord]) -> list[AlignedWord]:
    overlapping_words: set[AlignedWord] = set()
    active_words: list[AlignedWord] = []
    for word in words:
        active_words = [earlier for earlier in active_words[-_MAX_OVERLAP_CANDIDATES:] if earlier.end > word.start]
        for earlier in active_words:
            if _is_overlapping(earlier, word):
                overlapping_words.update((earlier, word))
        active_words.append(word)
    return [word for word in words if word not in overlapping_words]


def _is_overlapping(earlier: AlignedWord, later: AlignedWord) -> bool:
    """Return whether `earlier` and `later` overlap for more than half of the shorter word's duration."""
    overlap_seconds = min(earlier.end, later.end) - later.start
    return overlap_seconds > min(earlier.end - earlier.start, later.end - later.start) / 2


def _normalize_word(text: str) -> str:
    """Return `text` in Unicode NFC without leading and trailing punctuation, symbols, spaces and control characters."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u2019", "'").split())
    return strip_punctuation(text, categories="PSZC")
