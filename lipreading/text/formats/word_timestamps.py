"""Parsers for formats with word-level timestamps: Praat TextGrid, and the text files of LRS2 and LRS3."""

import itertools
import re

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from lipreading.text.formats.subtitles import parse_transcript
from lipreading.text.formats.timed_words import RawWord, build_words
from lipreading.text.transcript import ReferenceText

_WORD_TIER_PATTERN = re.compile(r"(?:.*\W)?(?:words?|ort-mau)", re.IGNORECASE)
_SILENCE_LABELS = frozenset({"<eps>", "<sil>", "<p:>", "sp", "{sl}"})
_LRS_HEADER_PATTERN = re.compile(r"^WORD\s+START\s+END\b.*", re.MULTILINE)


def parse_textgrid(text: str, language: str) -> ReferenceText:
    """Return the words in the word tiers of the TextGrid `text`. Raise ValueError if it is invalid.

    Montreal Forced Aligner names the tier `words`, or `NAME - words` if there are several speakers.
    """
    try:
        tiers = [tier for tier in parseTextgridStr(text)["tiers"] if tier["class"] == "IntervalTier"]
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError) as error:
        raise ValueError("the file is not a TextGrid in one of Praat's text formats") from error
    word_tiers = [list(tier["entries"]) for tier in tiers if _WORD_TIER_PATTERN.fullmatch(tier["name"].strip())]
    if not word_tiers:
        tier_names = ", ".join(tier["name"] for tier in tiers) or "none"
        raise ValueError(f"the TextGrid has no tier named words; its tiers are: {tier_names}")
    # Older aligners start or end a tier with the silence label `sil`, which is also a word in some languages.
    boundary_labels = {label.lower() for intervals in word_tiers for _, _, label in intervals[:1] + intervals[-1:]}
    silence_labels = _SILENCE_LABELS | (boundary_labels & {"sil"})
    raw_words = (
        RawWord(label, start, end)
        for start, end, label in itertools.chain.from_iterable(word_tiers)
        if label.lower() not in silence_labels
    )
    return ReferenceText(cues=[], words=build_words(raw_words, language))


def parse_lrs_text(text: str, language: str) -> ReferenceText | None:
    """Parse `text` as an LRS2 or LRS3 text file. Only the files of the `pretrain` split have word timestamps.

    Return None if it has another format. Raise ValueError if it is invalid.
    """
    transcript_match = re.match(r"Text:(.*)\n+Conf:", text)
    if not transcript_match:
        return None
    header_match = _LRS_HEADER_PATTERN.search(text)
    if not header_match:
        return ReferenceText(cues=parse_transcript(transcript_match[1].lower()), words=[])
    rows = [line.split() for line in text[header_match.end() :].splitlines() if line.strip()]
    for row in rows:
        if len(row) < 3:
            raise ValueError(f"expected 'WORD START END', got {' '.join(row)!r}")
    raw_words = (RawWord(word.lower(), start, end) for word, start, end, *_ in rows)
    return ReferenceText(cues=[], words=build_words(raw_words, language))
