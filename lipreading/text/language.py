"""Language tags, as they appear in file names and subtitle tracks."""

import re

from lipreading.errors import Rejected, RejectReason
from lipreading.text.language_codes import CANONICAL_CODES

ENGLISH = "en"
# These tags appear in the same position as a language tag, but do not identify a language.
_NON_LANGUAGE_TAGS = frozenset({"cc", "sdh", "default", "auto", "und", "mul", "mis", "zxx", "unk"})
_LANGUAGE_TAG_PATTERN = re.compile(r"([a-z]{2,3}|english)(?:[-_][\w-]+)?")


def parse_language_tag(tag: str) -> str | None:
    """Return the language code of a `tag` such as `en-GB` or `eng`, or None if it is not a language tag.

    `tag` is from an option or a subtitle track, which declare a language, so any three letters count as ISO 639-3.
    """
    tag = tag.lower()
    match = _LANGUAGE_TAG_PATTERN.fullmatch(tag)
    if match is None or tag in _NON_LANGUAGE_TAGS:
        return None
    if len(match[1]) == 2 and match[1] not in CANONICAL_CODES:
        return None
    return ENGLISH if match[1] in ("eng", "english") else match[1]


def get_canonical_code(language: str) -> str:
    """Return the shortest code of `language`, such as `de` for `deu`, `ger` or `german`."""
    return CANONICAL_CODES.get(language, language)


def create_non_english_rejection(evidence: str) -> Rejected:
    """Return the rejection of a recording that cannot be aligned because `evidence` shows that it is not English."""
    return Rejected(RejectReason.OTHER_LANGUAGE, f"{evidence}; provide word timestamps as a TextGrid or Whisper JSON")
