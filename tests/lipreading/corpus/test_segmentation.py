"""Tests of grouping word clips into sentences."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipreading.corpus.clip import BACKGROUND_LABEL, Clip
from lipreading.corpus.segmentation import MAX_SEGMENT_SECONDS, MIN_PAUSE_SECONDS, segment_clips, segment_corpus
from lipreading.corpus.source import ManifestSource
from lipreading.storage.location import Location


def make_clip(label, start=None, end=None, **fields):
    return Clip("talk.mp4", "talk.mp4", label, start=start, end=end, **fields)


@given(st.lists(st.tuples(st.sampled_from([0, 0.05, 0.3, 0.7, 3]), st.floats(0.05, 1.5)), max_size=40), st.randoms())
def test_segment_clips_partitions_words_and_keeps_them_out_of_margins(gaps_and_durations, rng):
    words = []
    end = 0
    for index, (gap, duration) in enumerate(gaps_and_durations):
        start = end + gap
        end = start + duration
        words.append(make_clip(f"w{index}", start, end))
    sentences = segment_clips(rng.sample(words, len(words)))
    timed_words = [pair for clip in sentences for pair in zip(clip.label.split(), clip.word_times, strict=True)]
    assert timed_words == [(word.label, (word.start, word.end)) for word in words]
    for sentence in sentences:
        assert sentence.end - sentence.start <= MAX_SEGMENT_SECONDS
        for (_, previous_end), (next_start, _) in itertools.pairwise(sentence.word_times):
            assert next_start - previous_end < MIN_PAUSE_SECONDS
    for previous, current in itertools.pairwise(sentences):
        assert max(previous.margins[1], current.margins[0]) <= current.start - previous.end


def test_segment_clips_splits_long_segment_at_longest_gap():
    words = []
    for index in range(16):
        offset = 0.3 if index >= 9 else 0
        words.append(make_clip(f"w{index}", index * 0.5 + offset, index * 0.5 + 0.5 + offset))
    assert [len(sentence.word_times) for sentence in segment_clips(words)] == [9, 7]


@pytest.mark.parametrize("fields", [{"speaker": "other"}, {"split": "test"}, {"follows_gap": True}])
def test_segment_clips_splits_at_speaker_change_split_change_or_missing_word(fields):
    first, second = segment_clips([make_clip("go", 1, 1.2), make_clip("left", 1.4, 1.6, **fields)])
    assert (first.label, second.label) == ("go", "left")
    expected_margin = 0 if "follows_gap" in fields else pytest.approx(0.2)
    assert first.margins == (0.5, expected_margin)
    assert second.margins == (expected_margin, 0.5)


def test_segment_clips_excludes_background_clips():
    clips = [make_clip("go", 1, 1.2), make_clip(BACKGROUND_LABEL, 1.2, 1.5), make_clip("left", 1.5, 2)]
    first, second = segment_clips(clips)
    assert (first.label, first.margins[1]) == ("go", 0)
    assert (second.label, second.margins[0]) == ("left", 0)


def test_segment_clips_keeps_listed_sentences_without_margins_or_word_times():
    clips = [make_clip("“stop, now!”"), make_clip("go left.", 1, 2), make_clip("up", 2, 2.3)]
    untimed, timed, word = segment_clips(clips)
    assert (untimed.label, untimed.start, untimed.word_times) == ("stop now", None, ())
    assert (timed.label, timed.start, timed.end, timed.margins, timed.word_times) == ("go left", 1, 2, (0, 0), ())
    assert word.word_times == ((2, 2.3),)


def test_segment_corpus_does_not_join_words_in_manifest_of_sentences():
    clips = [make_clip("good morning", 0, 2), make_clip("yes", 2, 5), make_clip("no.", 5, 7)]
    sentences = segment_corpus(ManifestSource(Location.parse("."), clips)).clips
    assert [(sentence.label, sentence.word_times, sentence.margins) for sentence in sentences] == [
        (label, (), (0, 0)) for label in ("good morning", "yes", "no")
    ]
