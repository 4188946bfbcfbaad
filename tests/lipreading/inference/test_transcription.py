"""Tests of decoding per-frame scores into timed words and transcripts."""

import numpy as np
import pytest

from lipreading.errors import InvalidArgumentError
from lipreading.inference.decoding.grammar import Grammar
from lipreading.inference.decoding.viterbi import BLANK
from lipreading.inference.decoding.words import decode_words
from lipreading.inference.tasks import create_predictor
from lipreading.inference.transcription import Transcriber, Utterance
from tests.lipreading.inference.helpers import (
    COMMAND_METADATA,
    FakeModel,
    build_scores,
    create_sentence_metadata,
    decode_text,
)


def test_decode_words_returns_times_and_splits_repeated_word_at_blank():
    scores = build_scores(COMMAND_METADATA, [None, "go", "go", None, "go", "left", "left", "left", None])
    words = decode_words(COMMAND_METADATA, scores, start_time=2)
    assert [(word.word, word.start, word.end) for word in words] == [
        ("go", 2.04, 2.12),
        ("go", 2.16, 2.2),
        ("left", 2.2, 2.32),
    ]
    assert all(0.9 < word.probability < 1 for word in words)


def test_decode_words_joins_characters_into_open_vocabulary_words():
    metadata = create_sentence_metadata(" ", "a", "l", "t", is_character_level=True)
    frame_tokens = [*"tta", "l", None, "l", *"  ", None, *" att"]
    assert decode_text(metadata, frame_tokens) == "tall at"
    assert decode_text(metadata, frame_tokens, "all a\ntall la") == "tall la"


def test_decode_words_splits_repeated_word_at_local_maximum_of_blank():
    scores = build_scores(COMMAND_METADATA, ["go"] * 20)
    scores[:, BLANK] = np.where(np.arange(20) == 9, -1, -4)
    assert [(word.word, word.end) for word in decode_words(COMMAND_METADATA, scores)] == [("go", 0.36), ("go", 0.8)]
    scores[9, BLANK] = -2
    assert len(decode_words(COMMAND_METADATA, scores)) == 1


@pytest.mark.parametrize(
    ("reference", "expected_reason"),
    [("go left", None), ("go on stop left", "other_speech"), ("go", "low_probability"), ("", "low_probability")],
)
def test_transcribe_abstains_when_grammar_skips_or_inserts_words(reference, expected_reason):
    frame_tokens = [word for word in reference.split() for _ in range(3)]
    scores = build_scores(COMMAND_METADATA, [*frame_tokens, *[None] * 24][:24])
    is_silent = scores.argmax(axis=1) == len(COMMAND_METADATA.words)
    scores[is_silent, COMMAND_METADATA.words.index("left")] += 3  # The most probable word during silence.
    model = FakeModel(COMMAND_METADATA, lambda _: np.exp(scores)[None])
    graph = Grammar.from_text("go left").build_graph(COMMAND_METADATA)
    utterance = Utterance(np.zeros((24, 60, 100), np.uint8), np.full(24, 0.1), 0)
    [transcript] = Transcriber(model, graph=graph).transcribe([utterance])
    assert transcript.text == "go left"
    assert transcript.doubt == expected_reason


def test_predict_row_returns_empty_transcript_for_still_lips():
    model = FakeModel(COMMAND_METADATA, lambda _: np.exp(build_scores(COMMAND_METADATA, ["go"] * 24))[None])
    row = {"cube": bytes(24 * 60 * 100), "lip_movements": [0.0] * 24, "time": 0.5}
    expected = {"time": 0.5, "word": "", "probability": None, "doubt": "still_lips", "text": "", "words": []}
    assert create_predictor(model).predict_row(row) == expected


def test_transcriber_rejects_options_for_single_words():
    with pytest.raises(InvalidArgumentError, match="--at and --duration"):
        Transcriber(FakeModel(COMMAND_METADATA, None)).validate_word_options(at=0.0, duration=None)
