"""Decodes per-frame scores into words with times and probabilities."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipreading.config import FPS
from lipreading.inference.decoding.viterbi import BLANK, SPACE, DecodingGraph, TokenSpan, viterbi_decode
from lipreading.inference.results import TimedWord

if TYPE_CHECKING:
    from lipreading.inference.metadata import ModelMetadata

# A log-probability that suppresses spurious short words. Characters have no penalty, since one may last a single frame.
_WORD_INSERTION_PENALTY = 1.0
# A blank separates a word from its repetition if the log-odds against the blank are below this value.
_MAX_REPETITION_LOG_ODDS = 1.5
_REPETITION_CONTEXT_FRAMES = 3


def decode_words(
    metadata: ModelMetadata, scores: np.ndarray, start_time: float = 0.0, graph: DecodingGraph | None = None
) -> list[TimedWord]:
    """Return the words in `scores`, whose first frame is at `start_time` seconds. `graph` constrains the search."""
    words = []
    for spans in _group_spans_by_word(metadata, decode_tokens(metadata, scores, graph)):
        text = "".join(metadata.vocabulary[span.token_id] for span in spans).removesuffix(SPACE)
        if not text:
            continue
        probabilities = (_compute_span_probability(scores, span, is_constrained=graph is not None) for span in spans)
        word = TimedWord(
            word=text,
            start=round(start_time + spans[0].start / FPS, 3),
            end=round(start_time + spans[-1].stop / FPS, 3),
            probability=math.prod(probabilities),
        )
        words.append(word)
    return words


def decode_tokens(metadata: ModelMetadata, scores: np.ndarray, graph: DecodingGraph | None = None) -> list[TokenSpan]:
    """Return the most probable tokens for `scores`, which are (frames, classes) log-probabilities."""
    if metadata.is_character_level:
        return viterbi_decode(scores, 0, graph)
    scores = scores * metadata.calibration.temperature  # Undo the calibration, which must not change the text.
    scores[_find_repetition_boundaries(scores), BLANK] += _WORD_INSERTION_PENALTY + _MAX_REPETITION_LOG_ODDS
    return viterbi_decode(scores, _WORD_INSERTION_PENALTY, graph)


def compute_token_probabilities(scores: np.ndarray, span: TokenSpan) -> np.ndarray:
    """Return the probability of each class except the blank, from the mean of `scores` over the frames of `span`."""
    logits = scores[span.start : span.stop, :BLANK].mean(axis=0)
    exponentials = np.exp(logits - logits.max())
    return np.asarray(exponentials / exponentials.sum())


def has_skipped_words(constrained_words: list[TimedWord], unconstrained_words: list[TimedWord]) -> bool:
    """Return whether a grammar's sentence omits speech, as it does when it is spliced from two utterances."""
    return len(unconstrained_words) > len(constrained_words) + 1


def _group_spans_by_word(metadata: ModelMetadata, spans: list[TokenSpan]) -> Iterator[list[TokenSpan]]:
    group = []
    for span in spans:
        group.append(span)
        if not metadata.is_character_level or metadata.vocabulary[span.token_id] == SPACE:
            yield group
            group = []
    if group:
        yield group


def _find_repetition_boundaries(scores: np.ndarray) -> np.ndarray:
    """Return a mask of the frames where the blank has a local maximum with the same word on both sides.

    Such a short blank is rarely the most probable class, so the search would merge the two words.
    """
    blank_log_odds = scores[:, BLANK] - scores[:, :BLANK].max(axis=1)
    context_log_odds = _get_context_windows(blank_log_odds)
    context_classes = _get_context_windows(scores.argmax(axis=1))
    is_same_class = context_classes[:, 0] == context_classes[:, -1]
    is_between_words = context_log_odds[:, [0, -1]].max(axis=1) < -_MAX_REPETITION_LOG_ODDS - 1
    is_local_maximum = context_log_odds.argmax(axis=1) == _REPETITION_CONTEXT_FRAMES
    return np.asarray(is_same_class & is_between_words & is_local_maximum)


def _get_context_windows(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, _REPETITION_CONTEXT_FRAMES, "edge")
    return sliding_window_view(padded, 2 * _REPETITION_CONTEXT_FRAMES + 1)


def _compute_span_probability(scores: np.ndarray, span: TokenSpan, is_constrained: bool) -> float:
    probability = compute_token_probabilities(scores, span)[span.token_id]
    if not is_constrained:
        return float(probability)
    # A grammar can force a token onto frames for which the model predicts the blank.
    span_scores = scores[span.start : span.stop]
    blank_probability = np.exp(span_scores[:, BLANK] - np.logaddexp.reduce(span_scores, axis=1)).min()
    return float(probability * (1 - blank_probability))
