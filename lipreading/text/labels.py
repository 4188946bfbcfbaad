"""Normalization and tokenization of labels. These rules determine stored labels, so they must stay stable."""

import unicodedata


def normalize_label(text: str, keep_case: bool = False) -> str:
    """Return `text` in Unicode NFC with collapsed whitespace, and in lowercase unless `keep_case` is set."""
    text = " ".join(text.split())
    return unicodedata.normalize("NFC", text if keep_case else text.lower())


def split_words(text: str) -> list[str]:
    """Return the words of `text` without leading and trailing punctuation, which is not articulated."""
    text = text.replace("\u2019", "'").replace("\u2014", " ").replace("\u2026", " ")
    words = (strip_punctuation(token) for token in text.split())
    return [word for word in words if word]


def strip_punctuation(text: str, categories: str = "P") -> str:
    """Return `text` without leading and trailing characters whose Unicode major category is in `categories`."""
    if text.isalnum():  # Fast path for most words.
        return text
    punctuation = "".join(character for character in set(text) if unicodedata.category(character)[0] in categories)
    return text.strip(punctuation)
