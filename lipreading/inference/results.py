"""The public results of inference, with their JSON, table and terminal forms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self

from lipreading.inference.abstention import AbstentionReason

if TYPE_CHECKING:
    from lipreading.features.cube import Cube


class InferenceResult(Protocol):
    """The result of any task for one cube. `top` limits the number of alternatives, for a task that ranks them."""

    @property
    def doubt(self) -> AbstentionReason | None: ...

    @property
    def text(self) -> str: ...

    def to_json(self, top: int | None = None) -> dict[str, Any]: ...

    def format_heading(self, path: str) -> str:
        """Return the terminal line that summarizes the result for the video at `path`."""

    def format_rows(self, top: int | None = None) -> list[list[str]]:
        """Return the terminal table that follows the heading. Its empty first column indents it."""


@dataclass(frozen=True)
class Prediction:
    """The result of classifying one word."""

    words: list[tuple[str, float]]  # Every word of the model with its probability, the most probable first.
    doubt: AbstentionReason | None  # The reason for abstaining, or None if the most probable word is accepted.
    cube: Cube  # The input of the model.

    @property
    def word(self) -> str | None:
        """The most probable word if it is accepted, and otherwise None."""
        return None if self.doubt else self.text

    @property
    def text(self) -> str:
        """The most probable word, whether or not it is accepted."""
        return self.words[0][0]

    def to_json(self, top: int | None = None) -> dict[str, Any]:
        return {
            "words": [{"word": word, "probability": probability} for word, probability in self.words[:top]],
            "sure": self.doubt is None,
            "doubt": self.doubt,
            "time": self.cube.time,
        }

    def format_heading(self, path: str) -> str:
        outcome = _format_abstention(self.doubt) if self.doubt else self.text
        return f"{path} at {self.cube.time:.2f} s: {outcome}"

    def format_rows(self, top: int | None = None) -> list[list[str]]:
        return [["", word, f"{probability:.1%}"] for word, probability in self.words[:top]]


@dataclass(frozen=True)
class TimedWord:
    """A recognized word. Its times are in seconds from the first frame of the video."""

    word: str
    start: float
    end: float
    probability: float

    @property
    def time(self) -> float:
        """The midpoint of the word."""
        return round((self.start + self.end) / 2, 3)

    def to_row(self) -> dict[str, Any]:
        return {"word": self.word, "start": self.start, "end": self.end, "probability": self.probability}

    def to_json(self) -> dict[str, Any]:
        return {**self.to_row(), "time": self.time}


@dataclass(frozen=True)
class Transcript:
    """The result of transcribing one utterance."""

    words: list[TimedWord]
    doubt: AbstentionReason | None  # The reason for abstaining, or None if the transcript is accepted.

    @property
    def text(self) -> str:
        return " ".join(word.word for word in self.words)

    def to_json(self, top: int | None = None) -> dict[str, Any]:
        return {
            "text": self.text,
            "words": [word.to_json() for word in self.words],
            "sure": self.doubt is None,
            "doubt": self.doubt,
        }

    def format_heading(self, path: str) -> str:
        heading = f"{path}: {self.text or 'no text'}"
        return f"{heading} ({_format_abstention(self.doubt)})" if self.doubt else heading

    def format_rows(self, top: int | None = None) -> list[list[str]]:
        return [["", word.word, f"{word.time:.2f} s", f"{word.probability:.1%}"] for word in self.words]


@dataclass(frozen=True)
class Event:
    """A word that streaming recognition has detected."""

    time: float  # The midpoint of the word, in seconds from the first frame.
    word: str
    probability: float

    @classmethod
    def from_timed_word(cls, word: TimedWord) -> Self:
        return cls(word.time, word.word, round(word.probability, 4))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(time=stored["time"], word=stored["word"], probability=stored["probability"])

    def to_json(self) -> dict[str, Any]:
        return {"time": self.time, "word": self.word, "probability": self.probability}

    def to_row(self) -> dict[str, Any]:
        """Return the event's columns of the predictions table, which have the names of its JSON keys."""
        return self.to_json()


def _format_abstention(reason: AbstentionReason) -> str:
    return f"not sure: {reason.description}"
