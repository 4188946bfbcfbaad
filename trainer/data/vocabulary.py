"""Maps labels to class IDs. The mapping belongs to a run, not to a dataset."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from lipreading.corpus.clip import BACKGROUND_LABEL
from lipreading.corpus.selection import select_words
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError, InvalidInputError
from lipreading.inference.decoding.viterbi import tokenize
from lipreading.text.collation import sort_alphabetically

_MISSING_WORD_MESSAGE = "No train clip has the word"


@dataclass(frozen=True)
class Vocabulary:
    classes: tuple[str, ...]  # In the order of the model's outputs. The background class, if any, is last.
    background_words: tuple[str, ...] = ()  # Labels that map to the background class.
    is_character_level: bool = False  # The classes are characters, and a space terminates each word.

    @classmethod
    def from_word_labels(cls, labels: Iterable[str], words: str | None, background: str | None) -> Self:
        """Return the classes that `words` and `background`, the `--words` and `--background` values, select."""
        available = set(labels)
        background_words = set(select_words(background, available, _MISSING_WORD_MESSAGE)) if background else set()
        selected = set(select_words(words, available, _MISSING_WORD_MESSAGE)) if words else available - background_words
        overlap = (selected & background_words) - {BACKGROUND_LABEL}
        if overlap:
            raise InvalidArgumentError(f"{min(overlap)!r} is in both --words and --background. Remove it from one.")
        classes = sort_alphabetically(selected - {BACKGROUND_LABEL})
        if background_words or BACKGROUND_LABEL in available:
            classes.append(BACKGROUND_LABEL)
        if len(classes) < 2:
            raise InvalidInputError(f"Training requires clips of at least two words, got {len(classes)}.")
        return cls(tuple(classes), tuple(sort_alphabetically(background_words - {BACKGROUND_LABEL})))

    @classmethod
    def from_sentence_labels(cls, labels: Iterable[str], words: str | None, is_character_level: bool) -> Self:
        """Return the tokens of `labels` that `words` selects. The last class is the blank, for all else and silence."""
        if is_character_level and words:
            raise InvalidArgumentError(f"--characters cannot be combined with --words {words}. Remove one of them.")
        available = {token for label in labels for token in tokenize(label, is_character_level)} - {BACKGROUND_LABEL}
        selected = select_words(words, available, _MISSING_WORD_MESSAGE) if words else sort_alphabetically(available)
        return cls((*selected, BACKGROUND_LABEL), is_character_level=is_character_level)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            classes=tuple(stored["classes"]),
            background_words=tuple(stored.get("background_words", ())),
            is_character_level=stored.get("spells", False),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "classes": list(self.classes),
            "background_words": list(self.background_words),
            "spells": self.is_character_level,
        }

    @property
    def words(self) -> tuple[str, ...]:
        """The classes without the background class."""
        return self.classes[:-1] if self.classes[-1] == BACKGROUND_LABEL else self.classes

    def get_class_id(self, label: str) -> int:
        """Return the index of `label` in `classes`, or -1 if it is out of vocabulary."""
        return self._class_ids.get(label, -1)

    def encode_sentence(self, sentence: str) -> list[int]:
        """Return the class ID of each token of `sentence`, with -1 for an out-of-vocabulary token."""
        return [self.get_class_id(token) for token in tokenize(sentence, self.is_character_level)]

    @cached_property
    def _class_ids(self) -> dict[str, int]:
        background_ids = dict.fromkeys(self.background_words, len(self.classes) - 1)
        return background_ids | {label: class_id for class_id, label in enumerate(self.classes)}


def read_train_labels(dataset: Dataset) -> list[str]:
    """Return the distinct labels of the train split of `dataset` in alphabetical order."""
    return sort_alphabetically(dataset.read_index(["label"], "train")["label"].unique().to_pylist())
