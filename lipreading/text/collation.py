"""Locale-independent ordering of words."""

import unicodedata
from collections.abc import Iterable


def sort_alphabetically(words: Iterable[str]) -> list[str]:
    """Return `words` sorted without regard to case or accents, in the same order in every locale."""
    return sorted(words, key=lambda word: (strip_accents(word.casefold()), word))


def strip_accents(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word)
    return "".join(character for character in decomposed if not unicodedata.combining(character))
