"""Tests of matching events to reference words."""

from hypothesis import given
from hypothesis import strategies as st

from lipreading.inference.results import Event
from lipreading.inference.streaming.matching import ReferenceWord, align_events, match_events

TIMED_WORDS = st.lists(st.tuples(st.floats(0, 2), st.sampled_from(["up", "down"])), max_size=8)


def align_timed_words(references, hypotheses):
    return align_events(
        [ReferenceWord(word, time, time) for time, word in references],
        [Event(time, word, probability=1) for time, word in hypotheses],
    )


def test_match_events_assigns_reference_to_most_probable_event_only():
    events = [Event(1.0, "up", 0.9), Event(1.2, "up", 0.95), Event(1.1, "down", 1), Event(3, "up", 1)]
    reference = ReferenceWord("up", 0.9, 1.3)
    assert match_events(events, [reference]) == {events[1]: reference}


def test_align_events_prefers_correct_word_to_nearer_substitution():
    references = [(1.0, "up"), (2.0, "down"), (3.0, "yes")]
    hypotheses = [(1.0, "open"), (1.1, "up"), (2.1, "yes"), (3.5, "yes")]
    expected = [(1.0, "", "open"), (1.0, "up", "up"), (2.0, "down", "yes"), (3.0, "yes", ""), (3.5, "", "yes")]
    assert align_timed_words(references, hypotheses) == expected


@given(TIMED_WORDS, TIMED_WORDS)
def test_align_events_lists_each_reference_and_event_once(references, hypotheses):
    rows = align_timed_words(references, hypotheses)
    assert [(time, word) for time, word, _ in rows if word] == sorted(references)
    assert sorted(word for *_, word in rows if word) == sorted(word for _, word in hypotheses)
