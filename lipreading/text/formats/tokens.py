"""Merges the subword tokens of a speech recognizer into words. A leading space marks the start of a word."""

import re

from lipreading.text.formats.timed_words import SPOKEN_SYMBOL_PATTERN, RawWord
from lipreading.text.normalization import has_words

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces, so each token counts as a word.
_UNSPACED_SCRIPT_PATTERN = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uff9f]")
_DASH_PATTERN = re.compile(r"[-\u2013\u2014\u2026]|\.\.")
_MIN_SPACED_TOKEN_RATIO = 0.1  # Below it, leading spaces are accidental and do not mark words.


def restore_leading_spaces(segments: list[tuple[str, list[RawWord]]]) -> list[list[RawWord]]:
    """Return the tokens of each of `segments`, a text and its tokens, with a space before those that start a word."""
    token_lists = [
        [token._replace(text=token.text.replace("\u2581", " ")) for token in tokens]  # SentencePiece's space.
        for _, tokens in segments
    ]
    spaced_flags = [token.text.startswith(" ") for tokens in token_lists for token in tokens]
    if sum(spaced_flags) <= _MIN_SPACED_TOKEN_RATIO * len(spaced_flags):
        return [_copy_spaces(text, tokens) for text, tokens in segments]
    # Some tools strip the space from the first token of every segment.
    if not any(tokens[0].text.startswith(" ") for tokens in token_lists if tokens):
        return [[*_copy_spaces("", tokens[:1]), *tokens[1:]] for tokens in token_lists]
    return token_lists


def merge_tokens(token_lists: list[list[RawWord]]) -> list[RawWord]:
    """Return the words in `token_lists`, which has a list for each segment. A word may span two segments.

    Whisper also assigns times to annotations such as "(door slams)", which become non-words.
    """
    words: list[RawWord] = []
    is_in_annotation = False
    has_token_segments = all(len(tokens) <= 1 for tokens in token_lists)
    for tokens in token_lists:
        for token in tokens:
            if is_in_annotation or token.text.lstrip().startswith(("(", "[")):
                is_in_annotation = not re.search(r"[)\]]", token.text)
                words.append(token._replace(text="<annotation>"))
            elif words and _is_continuation(words[-1], token):
                words[-1] = _append_token(words[-1], token)
            else:
                words.append(token)
        # An unclosed bracket ends with its segment, unless each segment is one token.
        is_in_annotation = is_in_annotation and has_token_segments
    return words


def _copy_spaces(text: str, tokens: list[RawWord]) -> list[RawWord]:
    """Return `tokens` with the spaces that precede them in `text`. If they do not spell `text`, each is a word."""
    text = text.strip()
    spaced_tokens = []
    offset = 0
    for token in tokens:
        token_text = token.text.strip()
        index = text.find(token_text, offset)
        if index < 0 or text[offset:index].strip():
            return [token._replace(text=f" {token.text}") for token in tokens]
        is_word_start = index == 0 or index > offset
        spaced_tokens.append(token._replace(text=f" {token_text}" if is_word_start else token_text))
        offset = index + len(token_text)
    return spaced_tokens


def _is_continuation(word: RawWord, token: RawWord) -> bool:
    """Return whether `token` belongs to the preceding `word`. As in subtitles, a dash separates two words."""
    if token.text[:1].isspace() or word.text[-1:].isspace() or word.text == "<annotation>":
        return False
    if token.start is None and not token.text[:1].isalpha():  # WhisperX cannot align a number.
        return False
    boundary = word.text[-1:] + token.text[:1]
    starts_sentence = word.text.endswith((".", "?", "!")) and token.text[:1].isupper()
    return not (starts_sentence or _DASH_PATTERN.search(boundary) or _UNSPACED_SCRIPT_PATTERN.search(boundary))


def _append_token(word: RawWord, token: RawWord) -> RawWord:
    """Return `word` extended by `token`. The times and confidence of punctuation are ignored."""
    text = word.text + token.text
    if not _is_spoken(token.text):
        return word._replace(text=text)
    if not _is_spoken(word.text):
        return token._replace(text=text)
    return RawWord(text, word.start, token.end, min(word.confidence, token.confidence))


def _is_spoken(text: str) -> bool:
    return has_words(text) or SPOKEN_SYMBOL_PATTERN.search(text) is not None
