"""Matches the events of streaming recognition to reference words."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc

from lipreading.inference.results import Event

REFERENCE_COLUMNS = ["source", "label", "time", "word_start", "word_end"]
_TOLERANCE_SECONDS = 0.12  # An event may be this far outside a word, since lip movement precedes the audio.
_DEFAULT_WORD_SECONDS = 0.4


class ReferenceWord(NamedTuple):
    word: str
    start: float
    end: float

    @classmethod
    def from_midpoint(cls, midpoint: float, word: str) -> Self:
        """Create a reference of the default duration, for a `word` whose start and end are unknown."""
        return cls(word, midpoint - _DEFAULT_WORD_SECONDS / 2, midpoint + _DEFAULT_WORD_SECONDS / 2)

    @property
    def midpoint(self) -> float:
        return (self.start + self.end) / 2


def get_reference_words(source: str, rows: pa.Table) -> list[ReferenceWord]:
    """Return the words of the video `source`, from dataset `rows` that have the `REFERENCE_COLUMNS`."""
    references = []
    for row in rows.filter(pc.field("source") == source).to_pylist():
        if row["word_start"] is None:
            references.append(ReferenceWord.from_midpoint(row["time"], row["label"]))
        else:
            references.append(ReferenceWord(row["label"], row["word_start"], row["word_end"]))
    return references


def match_events(
    events: Iterable[Event], references: Iterable[ReferenceWord], ignore_word: bool = False
) -> dict[Event, ReferenceWord]:
    """Match `events` one-to-one to `references`, the most probable event first. Unmatched events are false alarms.

    With `ignore_word`, only the times have to match.
    """
    unmatched = set(references)
    matches = {}
    for event in sorted(events, key=lambda event: -event.probability):
        candidates = [
            reference
            for reference in unmatched
            if reference.start - _TOLERANCE_SECONDS <= event.time <= reference.end + _TOLERANCE_SECONDS
            and (ignore_word or reference.word == event.word)
        ]
        if candidates:
            matches[event] = min(candidates, key=lambda reference: abs(reference.midpoint - event.time))
            unmatched.remove(matches[event])
    return matches


def align_events(references: list[ReferenceWord], events: list[Event]) -> list[tuple[float, str, str]]:
    """Return sorted rows of (time, reference word, recognized word), with "" for a deletion or an insertion.

    Correct events are matched first. A remaining event at the time of a missed reference is a substitution.
    """
    unmatched_references = Counter(references)
    unmatched_events = Counter(events)
    rows = []
    for ignore_word in (False, True):
        matches = match_events(unmatched_events, unmatched_references, ignore_word)
        rows += [(reference.midpoint, reference.word, event.word) for event, reference in matches.items()]
        unmatched_references -= Counter(matches.values())
        unmatched_events -= Counter(matches.keys())
    rows += [(reference.midpoint, reference.word, "") for reference in unmatched_references.elements()]
    rows += [(event.time, "", event.word) for event in unmatched_events.elements()]
    return sorted(rows)
