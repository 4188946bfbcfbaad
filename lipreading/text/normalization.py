"""Text normalization: converts written English to its spoken form."""

import html
import re
import unicodedata

from num2words import num2words

from lipreading.text.language import ENGLISH

# Repetitions are bounded, so that an unclosed bracket cannot consume the rest of the text.
_MARKUP_PATTERN = re.compile(r"</?[\w.:]{1,40}(?:[ \t][^<>\n]{0,200})?/?>|\{[^{}\n]{0,200}\}")
# Lyrics end at a note symbol on the same line, or at one after words on the next line, or else at the line's end.
_LYRICS_REGEX = r"[♪♫][^♪♫\n]*(?:[♪♫]|\n[^\w♪♫\n]{0,20}\w[^♪♫\n]{0,200}[♪♫])?"
_NON_SPEECH_PATTERN = re.compile(r"\[[^\[\]]{0,200}\]|\([^()]{0,200}\)|" + _LYRICS_REGEX)
# These variants are replaced with an ASCII apostrophe, so that "don't" remains one token.
_APOSTROPHE_PATTERN = re.compile(r"(?<=\w)[\u2019\u2018\u02bc\u2032\xb4`](?=\w)")
_LEADING_TIMESTAMP_PATTERN = re.compile(r"^[ \t]*\d{1,2}:\d\d(?::\d\d\b(?:[.,]\d+)?|[ \t]*$)", re.MULTILINE)
_SPEAKER_LABEL_PATTERN = re.compile(
    r"^[-\u2013\u2014> \t]*(?:[A-Z][\w.'-]{0,30}(?: [A-Z\d#][\w.'-]{0,30}){0,3}):(?=\s|$)", re.MULTILINE
)
_TOKEN_PATTERN = re.compile(
    r"""(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)\b
    |(?P<currency>[$£€])?(?P<integer>\d{1,3}(?:,\d{3}){1,4}|\d{1,12})(?:\.(?P<decimals>\d{1,12}))?
        (?P<suffix>st|nd|rd|th|%|\ (?:thousand|[mb]illion|trillion))?(?![\w']|[.,]\d)
    |(?P<initialism>(?:[a-z]\.){2,})
    |(?P<word>\w+(?:(?:['*]+|(?<=\d)[.,](?=\d))\w+)*)
    |(?P<symbol>[&%])""",
    re.VERBOSE,
)
# English numerals with one usual reading. In contrast, 105 may be "one oh five" or "a hundred and five".
_UNAMBIGUOUS_NUMERAL_PATTERN = re.compile(r"[$£€][1-9]\d?|[1-9]?\d(?:st|nd|rd|th|(?:\.\d)?(?: ?%)?)|19\d\d")
_SMALL_INTEGER_PATTERN = re.compile(r"[1-9]?\d")
_SYMBOL_NAMES = {"&": "and", "%": "percent", "$": "dollar", "£": "pound", "€": "euro"}


def strip_annotations(text: str) -> str:
    """Return `text` without markup, bracketed non-speech events, lyrics, leading timestamps and speaker labels."""
    text = html.unescape(_MARKUP_PATTERN.sub("", text))
    text = _APOSTROPHE_PATTERN.sub("'", text)
    text = _NON_SPEECH_PATTERN.sub(" ", text)
    text = _LEADING_TIMESTAMP_PATTERN.sub("", text)
    return _SPEAKER_LABEL_PATTERN.sub("", text)


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))


def normalize_text(text: str) -> list[str]:
    """Return the spoken words of `text` in lowercase.

    Numbers are expanded to their most frequent spoken form. Forced alignment later verifies it against the audio.
    """
    text = unicodedata.normalize("NFKC", text).lower().replace("\u00ad", "").replace("_", " ")
    return [word for token in _TOKEN_PATTERN.finditer(text) for word in _expand_token(token)]


def spell_numeral(numeral: str, language: str) -> list[str]:
    """Return the spoken words of `numeral` in `language`, or no words if only the audio could determine them."""
    if language == ENGLISH:
        return normalize_text(numeral) if _UNAMBIGUOUS_NUMERAL_PATTERN.fullmatch(numeral) else []
    if not _SMALL_INTEGER_PATTERN.fullmatch(numeral):
        return []
    try:
        return str(num2words(int(numeral), lang=language)).split() if len(language) == 2 else [numeral]
    except NotImplementedError:
        return [numeral]


def _expand_token(token: re.Match[str]) -> list[str]:
    if token["word"]:
        return [token["word"]]
    if token["initialism"]:
        return list(token["initialism"][::2])
    if token["symbol"]:
        return [_SYMBOL_NAMES[token["symbol"]]]
    if token["hour"]:
        return _expand_time_of_day(int(token["hour"]), int(token["minute"]))
    return _expand_number(token["integer"], token["decimals"], token["suffix"] or "", token["currency"])


def _expand_time_of_day(hour: int, minute: int) -> list[str]:
    words = _spell_number(hour)
    if 0 < minute < 10:
        words.append("oh")
    if minute:
        words += _spell_number(minute)
    return words


def _expand_number(integer_text: str, decimals: str | None, suffix: str, currency: str | None) -> list[str]:
    digits = integer_text.replace(",", "")
    integer = int(digits)
    if suffix in ("st", "nd", "rd", "th"):
        return _spell_number(integer, "ordinal")

    if digits.startswith("0"):
        words = _spell_digits(digits)
    else:
        is_year = len(integer_text) == 4 and 1100 <= integer < 2100 and not (decimals or suffix or currency)
        words = _spell_number(integer, "year" if is_year else "cardinal")

    if currency and decimals and len(decimals) == 2 and not suffix:
        words.append(_get_currency_name(currency, is_singular=integer == 1))
        cents = int(decimals)
        if cents:
            words += _spell_number(cents)
        return words

    if decimals:
        words += ["point", *_spell_digits(decimals)]
    words += _SYMBOL_NAMES.get(suffix, suffix).split()
    if currency:
        words.append(_get_currency_name(currency, is_singular=integer == 1 and not suffix and not decimals))
    return words


def _get_currency_name(symbol: str, is_singular: bool) -> str:
    name = _SYMBOL_NAMES[symbol]
    return name if is_singular else f"{name}s"


def _spell_digits(digits: str) -> list[str]:
    return [num2words(int(digit)) for digit in digits]


def _spell_number(number: int, form: str = "cardinal") -> list[str]:
    # Many speakers omit the "and" in "two hundred and five", and the aligner would match such a short word anyway.
    return [word for word in re.findall("[a-z]+", num2words(number, to=form)) if word != "and"]
