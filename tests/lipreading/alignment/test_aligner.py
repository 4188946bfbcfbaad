"""Tests of forced alignment on real and synthetic speech."""

import numpy as np
import pytest

from benchmarks import talks as grid_talks
from benchmarks.av_sync import align_talk, build_sentences
from lipreading.alignment.aligner import ForcedAligner
from lipreading.alignment.sphinx import SphinxDecoder
from lipreading.errors import Rejected
from lipreading.media.audio_reader import AudioReader
from lipreading.stages.config import DEFAULT_MIN_CONFIDENCE
from lipreading.text.formats.registry import parse_reference_text
from lipreading.text.transcript import Cue
from tests.support.talks import LINES, synthesize_speech


@pytest.fixture(scope="module")
def decoder():
    return SphinxDecoder()


def align_confident_words(decoder, cues, audio_blocks):
    return [
        word for word in ForcedAligner(decoder, cues).align(audio_blocks) if word.confidence >= DEFAULT_MIN_CONFIDENCE
    ]


def group_by_line(words, speech):
    return [[word.word for word in words if start < word.midpoint < end] for start, end in speech.spans]


def assert_lines_aligned(words_by_line, lines):
    """Assert that every word is in the correct line and order, and that at least 90% of the words are aligned."""
    for words, line in zip(words_by_line, lines, strict=True):
        assert words == [word for word in line.split() if word in words]
        assert len(words) >= len(line.split()) - 2
    assert sum(map(len, words_by_line)) >= 0.9 * len(" ".join(lines).split())


def make_cues(lines, speech, delay=0.0):
    return [Cue(line, start + delay, end + delay) for line, (start, end) in zip(lines, speech.spans, strict=True)]


@pytest.mark.parametrize("delay", [-2, 0, 2])
def test_align_tolerates_cue_offsets(decoder, delay):
    speech = synthesize_speech(LINES)
    words = align_confident_words(decoder, make_cues(LINES, speech, delay), [speech.samples])
    assert_lines_aligned(group_by_line(words, speech), LINES)
    assert all(word.word == " ".join(LINES).split()[word.position] for word in words)
    assert sum(any(abs(line_start - word.start) < 0.12 for word in words) for line_start, _ in speech.spans) >= 5


def test_align_drops_cue_with_incorrect_text(decoder):
    speech = synthesize_speech(LINES)
    lines = [*LINES[:2], "my doctor keeps horses near the old church", *LINES[3:]]
    words_by_line = group_by_line(align_confident_words(decoder, make_cues(lines, speech), [speech.samples]), speech)
    assert words_by_line.pop(2) == []
    assert_lines_aligned(words_by_line, LINES[:2] + LINES[3:])


def test_sentences_exclude_half_of_omitted_prepositions(decoder, real_data):
    covered_count = 0
    for sentence in grid_talks.read_grid_sentences(real_data / "grid" / "words.csv", "val")[:10]:
        line = sentence.cue_words[:2] + sentence.cue_words[3:]
        midpoint = sum(sentence.words[2][1:]) / 2
        clips = build_sentences(align_talk(sentence.video, decoder, [line]))
        covered_count += any(clip.start < midpoint < clip.end for clip in clips)
    assert covered_count <= 5  # Without `find_inserted_vowels`, it is 9.


def test_align_returns_no_words_for_unrelated_text(decoder):
    speech = synthesize_speech(LINES[:3])
    assert align_confident_words(decoder, make_cues(LINES[3:], speech), [speech.samples]) == []


def test_align_keeps_neighbors_of_out_of_vocabulary_word(decoder):
    lines = [LINES[0], "please bring seven glorptastic boxes to the station", LINES[2]]
    speech = synthesize_speech(lines)
    words_by_line = group_by_line(align_confident_words(decoder, make_cues(lines, speech), [speech.samples]), speech)
    assert_lines_aligned(words_by_line, [line.replace("glorptastic ", "") for line in lines])
    assert {"seven", "boxes"} <= set(words_by_line[1])


def test_align_resynchronizes_after_unspoken_text(decoder):
    speech = synthesize_speech(LINES)
    unspoken_lines = ["copyright notice for every reader of this page"] * 20
    words = align_confident_words(decoder, [Cue(line) for line in unspoken_lines + LINES], [speech.samples])
    assert_lines_aligned(group_by_line(words, speech), LINES)


def test_align_is_independent_of_previous_recording(decoder):
    speech = synthesize_speech(LINES[:2])
    cues = make_cues(LINES[:2], speech)
    expected = align_confident_words(decoder, cues, [speech.samples])
    noisy_samples = speech.samples + np.random.default_rng(0).integers(-900, 900, len(speech.samples), np.int16)
    align_confident_words(decoder, cues, [noisy_samples])
    assert expected
    assert align_confident_words(decoder, cues, [speech.samples]) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Heute möchte ich Ihnen erzählen, wie wir in den letzten Jahren gelernt haben, die Stadt neu zu denken.",
        "Hoy quiero contarles cómo aprendimos en los últimos años a pensar la ciudad de una manera muy distinta.",
        "Aujourd'hui je voudrais vous raconter comment nous avons appris à penser la ville d'une autre manière.",
    ],
)
def test_aligner_rejects_non_english_text_with_hint(decoder, text):
    with pytest.raises(Rejected, match=r"other_language: .* TextGrid"):
        ForcedAligner(decoder, [Cue(text)])


def test_align_is_accurate_on_real_speech(decoder, real_data, tmp_path):
    sentences = grid_talks.read_grid_sentences(real_data / "grid" / "words.csv", "val")[:24]
    sentences = grid_talks.inject_faults(sentences, interval=4)
    grid_talks.write_subtitles(tmp_path / "a.srt", sentences)
    cues = parse_reference_text("a.srt", (tmp_path / "a.srt").read_bytes()).cues
    with grid_talks.write_talk(tmp_path / "a.mp4", sentences).open("rb") as file, AudioReader(file) as reader:
        words = align_confident_words(decoder, cues, reader.iter_samples())
    rows = [word.to_row() for word in words]
    clean_counts = grid_talks.count_aligned_words(sentences, rows, grid_talks.CLEAN)
    assert clean_counts.accurate_count >= 0.9 * clean_counts.reference_count
    assert grid_talks.count_aligned_words(sentences, rows, grid_talks.INCORRECT_TEXT).aligned_count == 0


def test_align_rejects_cues_that_start_after_audio_ends(decoder):
    speech = synthesize_speech(LINES[:1])
    with pytest.raises(Rejected, match="text_mismatch: the cues start at 3601 s"):
        align_confident_words(decoder, make_cues(LINES[:1], speech, delay=3600), [speech.samples])
