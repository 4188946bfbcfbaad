"""The reference text of a recording, and the words that are aligned to its audio."""

from typing import Any, NamedTuple


class Cue(NamedTuple):
    """A segment of text with approximate times in seconds. The cues of a plain transcript have no times."""

    text: str
    start: float | None = None
    end: float | None = None


class AlignedWord(NamedTuple):
    """A word with its start and end times in seconds."""

    word: str
    start: float
    end: float
    confidence: float  # In the range [0, 1].
    position: int  # Index among the words of the reference text.

    @property
    def midpoint(self) -> float:
        return (self.start + self.end) / 2

    def to_row(self) -> dict[str, Any]:
        """Return the word's columns in an alignment table."""
        return {
            "word": self.word,
            "start": self.start,
            "end": self.end,
            "confidence": self.confidence,
            "position": self.position,
        }


class ReferenceText(NamedTuple):
    """The text of a recording: either `cues`, which still need alignment, or `words` with timestamps."""

    cues: list[Cue]
    words: list[AlignedWord]
    is_model_labeled: bool = False
