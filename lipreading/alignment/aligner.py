"""Aligns the reference text of a long recording to its audio, chunk by chunk, with a confidence for each word."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import cached_property
from statistics import fmean, median

import numpy as np

from lipreading.alignment.sphinx import OOV_TOKEN, SphinxDecoder, WordHypothesis
from lipreading.audio.vad import ACOUSTIC_FRAME_RATE, AudioChunk, split_into_chunks
from lipreading.errors import Rejected, RejectReason
from lipreading.text.language import create_non_english_rejection
from lipreading.text.normalization import normalize_text
from lipreading.text.transcript import AlignedWord, Cue

_MAX_WORDS = 500_000  # Per recording. A day of speech has about 200,000 words.
# An English text has at most `_MAX_OOV_FRACTION * word_count + _OOV_TOLERANCE` out-of-vocabulary words.
_MAX_OOV_FRACTION = 0.2
_OOV_TOLERANCE = 3

# Decoding.
_MAX_CHUNK_SECONDS = 12
_CUE_TOLERANCE_SECONDS = 3.0
_MAX_DRIFT_RATE = 0.05  # Subtitles for 25 fps drift by 4.3% against a video at 23.976 fps.
_MAX_DRIFT_TOLERANCE_SECONDS = 50.0
_DRIFT_DEADBAND_SECONDS = 1.5  # A smaller error of one cue is not drift.
_LOOKAHEAD_WORDS = 80  # For an untimed transcript. It exceeds the number of words in a chunk.
_MAX_GRAMMAR_WORDS = 400  # Limits the grammar's size if cues are long or overlap.
_MIN_SPAN_WORDS = 3  # Shorter spans match by chance.
_MIN_ANCHOR_WORDS = 6  # An anchor is a span that is not decoded again, and that advances the transcript cursor.
_MAX_TRIGRAM_MATCHES = 100  # On each side of the cursor.

# Filtering.
_MAX_LINE_WORDS = 8
_MIN_PLAUSIBLE_CONFIDENCE = 0.1
_MIN_PLAUSIBLE_FRACTION = 0.75  # A line is dropped if fewer of its words have `_MIN_PLAUSIBLE_CONFIDENCE`.
_CONTEXT_RADIUS_WORDS = 30
_MIN_CONTEXT_MATCH_FRACTION = 0.4
_MIN_PAUSE_SECONDS = 0.4

# A word is stretched over unlabeled speech if it exceeds this cost, or if it overlaps an inserted vowel.
_MAX_EXCESS_COST = 100  # In nats over the whole word.
_MIN_VOWEL_FRAMES = 5  # Counting only loud frames.
_MIN_VOWEL_OVERLAP_FRAMES = 3

# Confidence is a logistic function of the acoustic cost, in nats per acoustic frame. It is 0.5 at these thresholds.
_WORD_COST_THRESHOLD = 6.5
_PHRASE_COST_THRESHOLD = 6.0  # For the mean cost of a word and its neighbors.
_PHRASE_RADIUS_WORDS = 2
_CONFIDENCE_TEMPERATURE = 0.8

type _MatchedSpan = dict[int, WordHypothesis]  # Consecutive words, keyed by position in the text.


class ForcedAligner:
    """Aligns the cues of one recording. Raises `Rejected` if the text or the audio is unusable."""

    def __init__(self, decoder: SphinxDecoder, cues: list[Cue]) -> None:
        self._decoder = decoder
        self.words: list[str] = []
        self._lines: list[range] = []  # Ranges of word positions. Each line is accepted or dropped as a unit.
        self._line_times: list[tuple[float, float]] = []  # Empty for an untimed transcript.
        for cue in cues:
            self._add_cue(cue)
        self._tokens = [decoder.lookup_token(word) for word in self.words]
        self.unknown_word_count = self._tokens.count(OOV_TOKEN)
        if self.unknown_word_count > _MAX_OOV_FRACTION * len(self.words) + _OOV_TOLERANCE:
            raise create_non_english_rejection(f"{self.unknown_word_count} of {len(self.words)} words are not English")
        self._hypotheses: dict[int, WordHypothesis] = {}  # Keyed by position.
        self._span_lengths: dict[int, int] = {}  # The length of the span that matched each position.
        self._cursor = 0  # The position after the last anchor.
        self._cue_drift = 0.0  # The seconds by which the cues were late at the last anchor.
        self._anchor_time = 0.0
        self._loud_flags = [np.zeros(0, bool)]  # For each chunk.
        self._vowel_overlap_positions: set[int] = set()

    @property
    def is_loud(self) -> np.ndarray:
        """Whether each acoustic frame of the audio that `align` has read is as loud as a syllable."""
        return np.concatenate(self._loud_flags)

    def align(self, audio_blocks: Iterable[np.ndarray]) -> list[AlignedWord]:
        """Return the words of the text that are spoken in `audio_blocks`, in chronological order."""
        decode_chunk = self._decode_with_cue_times if self._line_times else self._decode_from_cursor
        has_speech = False
        audio_end = 0.0
        for chunk in split_into_chunks(audio_blocks, _MAX_CHUNK_SECONDS):
            audio_end = chunk.end
            self._loud_flags.append(chunk.detect_loud_frames())
            if len(chunk.detect_speech_frames()):
                has_speech = True
                spans = decode_chunk(chunk)
                for span in spans:
                    self._record_span(span)
                self._record_vowel_overlaps(chunk, spans)
        if not has_speech:
            raise Rejected(RejectReason.NO_AUDIO, "the audio stream is silent")
        self._validate_cue_times(audio_end)
        words = (word for line in self._lines for word in self._select_line_words(line))
        return sorted(words, key=lambda word: word.start)

    def find_stretched_positions(self, words: list[AlignedWord]) -> list[int]:
        """Return the positions of those of the aligned `words` that may cover speech that the text omits."""
        costs = [self._hypotheses[word.position].acoustic_cost for word in words]
        median_cost = median(costs or [0])
        return [
            word.position
            for word, cost in zip(words, costs, strict=True)
            if word.position in self._vowel_overlap_positions
            or (cost - median_cost) * (word.end - word.start) * ACOUSTIC_FRAME_RATE > _MAX_EXCESS_COST
        ]

    def _add_cue(self, cue: Cue) -> None:
        offset = len(self.words)
        words = normalize_text(cue.text)
        self.words += words
        if len(self.words) > _MAX_WORDS:
            raise Rejected(RejectReason.UNREADABLE_TEXT, f"the text exceeds the limit of {_MAX_WORDS:,} words")
        line_count = math.ceil(len(words) / _MAX_LINE_WORDS)
        for line_index in range(line_count):
            start = offset + len(words) * line_index // line_count
            stop = offset + len(words) * (line_index + 1) // line_count
            self._lines.append(range(start, stop))
            if cue.start is not None and cue.end is not None:
                self._line_times.append((cue.start, cue.end))

    def _validate_cue_times(self, audio_end: float) -> None:
        """Reject cues that all start after `audio_end`. Video editors often start their timecodes at one hour."""
        if not self._line_times:
            return
        first_cue_start = min(self._line_times)[0]
        if first_cue_start >= audio_end + _CUE_TOLERANCE_SECONDS:
            raise Rejected(
                RejectReason.TEXT_MISMATCH,
                f"the cues start at {first_cue_start:.0f} s, but the audio ends at {audio_end:.0f} s; "
                "shift the cues, or rename their file to .txt",
            )

    def _record_span(self, span: _MatchedSpan) -> None:
        """Store the hypotheses of `span`. If several spans match a position, the longest takes precedence."""
        for position, hypothesis in span.items():
            if len(span) > self._span_lengths.get(position, 0):
                self._hypotheses[position] = hypothesis
                self._span_lengths[position] = len(span)

    def _record_vowel_overlaps(self, chunk: AudioChunk, spans: list[_MatchedSpan]) -> None:
        """Store the positions of those words of `spans` that overlap a vowel that belongs to none of them."""
        hypotheses = {position: hypothesis for span in spans for position, hypothesis in span.items()}
        if not hypotheses:
            return
        is_loud = chunk.detect_loud_frames()
        for frames in self._decoder.find_inserted_vowels(chunk, [self._tokens[position] for position in hypotheses]):
            if is_loud[frames - chunk.start_frame].sum() >= _MIN_VOWEL_FRAMES:
                times = frames / ACOUSTIC_FRAME_RATE
                self._vowel_overlap_positions.update(
                    position
                    for position, word in hypotheses.items()
                    if np.count_nonzero((word.start <= times) & (times < word.end)) >= _MIN_VOWEL_OVERLAP_FRAMES
                )

    @cached_property
    def _line_time_array(self) -> np.ndarray:
        return np.array(self._line_times).T

    def _decode_with_cue_times(self, chunk: AudioChunk) -> list[_MatchedSpan]:
        starts, ends = self._line_time_array
        drift_tolerance = min(_MAX_DRIFT_RATE * (chunk.start - self._anchor_time), _MAX_DRIFT_TOLERANCE_SECONDS)
        tolerance = _CUE_TOLERANCE_SECONDS + drift_tolerance
        is_nearby = (starts - self._cue_drift < chunk.end + tolerance) & (
            ends - self._cue_drift > chunk.start - tolerance
        )
        positions = (position for line_index in np.flatnonzero(is_nearby) for position in self._lines[line_index])
        spans = self._match_spans(chunk, positions)
        if _get_max_span_length(spans) >= _MIN_ANCHOR_WORDS:
            self._update_cue_drift(max(spans, key=len))
        return spans

    def _update_cue_drift(self, anchor: _MatchedSpan) -> None:
        """Change the drift as little as puts the last word of `anchor` near its cue."""
        position = max(anchor)
        self._anchor_time = anchor[position].start
        start, end = self._line_times[bisect.bisect(self._lines, position, key=lambda line: line.start) - 1]
        min_drift = start - self._anchor_time - _DRIFT_DEADBAND_SECONDS
        max_drift = end - self._anchor_time + _DRIFT_DEADBAND_SECONDS
        self._cue_drift = min(max(self._cue_drift, min_drift), max_drift)

    def _decode_from_cursor(self, chunk: AudioChunk) -> list[_MatchedSpan]:
        spans = self._match_spans(chunk, self._get_lookahead_positions(self._cursor))
        if _get_max_span_length(spans) < _MIN_ANCHOR_WORDS and len(self.words) > _LOOKAHEAD_WORDS:
            # The transcript omits some speech or contains unspoken text, so resynchronize.
            position = self._locate_chunk(chunk)
            if position is not None:
                relocated_spans = self._match_spans(chunk, self._get_lookahead_positions(position))
                spans = max(spans, relocated_spans, key=_get_max_span_length)
        anchors = [span for span in spans if len(span) >= _MIN_ANCHOR_WORDS]
        if anchors:
            self._cursor = max(anchors[-1]) + 1
        return spans

    def _get_lookahead_positions(self, position: int) -> range:
        return range(position, min(position + _LOOKAHEAD_WORDS, len(self.words)))

    @cached_property
    def _trigram_positions(self) -> dict[tuple[str, ...], list[int]]:
        """The positions of each trigram. This index and the language model are built on the first resynchronization."""
        self._decoder.build_language_model(self._tokens)
        positions = defaultdict(list)
        for position in range(len(self._tokens) - 2):
            positions[tuple(self._tokens[position : position + 3])].append(position)
        return positions

    def _locate_chunk(self, chunk: AudioChunk) -> int | None:
        """Return a text position shortly before the start of `chunk`, by trigram voting, or None if none is found."""
        trigram_positions = self._trigram_positions  # This also builds the language model for the next line.
        decoded_words = [hypothesis.word for hypothesis in self._decoder.decode_with_language_model(chunk)]
        votes = Counter[int]()
        for index in range(len(decoded_words) - 2):
            positions = trigram_positions.get(tuple(decoded_words[index : index + 3]), [])
            nearest = bisect.bisect(positions, self._cursor)
            for position in positions[max(nearest - _MAX_TRIGRAM_MATCHES, 0) : nearest + _MAX_TRIGRAM_MATCHES]:
                if position not in self._hypotheses:
                    chunk_start = position - index
                    votes.update(range(chunk_start - 2, chunk_start + 3))  # Tolerate two insertions or deletions.
        best_position = max(votes, key=lambda position: (votes[position], -abs(position - self._cursor)), default=None)
        if best_position is None or votes[best_position] < 2:
            return None
        return max(best_position - _LOOKAHEAD_WORDS // 8, 0)

    def _match_spans(self, chunk: AudioChunk, candidate_positions: Iterable[int]) -> list[_MatchedSpan]:
        """Decode `chunk` against the words at `candidate_positions`, and return the spans that match the text."""
        positions = [
            position for position in candidate_positions if self._span_lengths.get(position, 0) < _MIN_ANCHOR_WORDS
        ]
        del positions[_MAX_GRAMMAR_WORDS:]
        tokens = [self._tokens[position] for position in positions]
        if not tokens:
            return []
        hypotheses = self._decoder.decode_with_grammar(chunk, tokens)
        matcher = SequenceMatcher(None, [hypothesis.word for hypothesis in hypotheses], tokens, autojunk=False)
        known_word_count = len(tokens) - tokens.count(OOV_TOKEN)
        min_span_words = max(min(_MIN_SPAN_WORDS, known_word_count), 1)
        spans = []
        for hypothesis_index, token_index, length in matcher.get_matching_blocks():
            token_slice = slice(token_index, token_index + length)
            if length - tokens[token_slice].count(OOV_TOKEN) >= min_span_words:
                spans.append(dict(zip(positions[token_slice], hypotheses[hypothesis_index:], strict=False)))
        return spans

    def _select_line_words(self, line: range) -> list[AlignedWord]:
        """Return the aligned words at the positions in `line`, or an empty list if the line does not match."""
        known_positions = [position for position in line if self._tokens[position] != OOV_TOKEN]
        confidences = {
            position: self._compute_confidence(position) for position in known_positions if position in self._hypotheses
        }
        starts = [self._hypotheses[position].start for position in confidences]
        # Incorrect text shares some words with the speech, and some of its other words are acoustically similar.
        plausible_count = sum(confidence >= _MIN_PLAUSIBLE_CONFIDENCE for confidence in confidences.values())
        plausible_fraction = plausible_count / max(len(known_positions), 1)
        if plausible_fraction < _MIN_PLAUSIBLE_FRACTION or starts != sorted(starts) or self._is_isolated_line(line):
            return []
        return [
            AlignedWord(
                word=self.words[position],
                start=self._hypotheses[position].start,
                end=self._hypotheses[position].end,
                confidence=round(confidence, 4),
                position=position,
            )
            for position, confidence in confidences.items()
            if not self._is_boundary_fragment(position)
        ]

    def _compute_confidence(self, position: int) -> float:
        phrase_positions = range(position - _PHRASE_RADIUS_WORDS, position + _PHRASE_RADIUS_WORDS + 1)
        phrase = [self._hypotheses[neighbor] for neighbor in phrase_positions if neighbor in self._hypotheses]
        phrase_cost = fmean(hypothesis.acoustic_cost for hypothesis in phrase if hypothesis.word != OOV_TOKEN)
        word_cost = self._hypotheses[position].acoustic_cost
        excess_cost = max(word_cost - _WORD_COST_THRESHOLD, phrase_cost - _PHRASE_COST_THRESHOLD)
        return (1 - math.tanh(excess_cost / _CONFIDENCE_TEMPERATURE / 2)) / 2

    def _is_isolated_line(self, line: range) -> bool:
        """Return whether few words around `line` matched. With loud noise or unrelated text, lines match by chance."""
        start = max(line.start - _CONTEXT_RADIUS_WORDS, 0)
        stop = min(line.stop + _CONTEXT_RADIUS_WORDS, len(self.words))
        return fmean(position in self._hypotheses for position in range(start, stop)) < _MIN_CONTEXT_MATCH_FRACTION

    def _is_boundary_fragment(self, position: int) -> bool:
        """Return whether `position` is in a short group of contiguous words next to unmatched text.

        A span often extends one or two words across a pause, into text that does not match the audio.
        """
        first = last = position
        while last - first < _MIN_SPAN_WORDS and self._is_contiguous_with_previous(first):
            first -= 1
        while last - first < _MIN_SPAN_WORDS and self._is_contiguous_with_previous(last + 1):
            last += 1
        has_unmatched_neighbor = any(
            0 <= neighbor < len(self.words) and neighbor not in self._hypotheses for neighbor in (first - 1, last + 1)
        )
        return has_unmatched_neighbor and last - first + 1 < _MIN_SPAN_WORDS

    def _is_contiguous_with_previous(self, position: int) -> bool:
        previous = self._hypotheses.get(position - 1)
        current = self._hypotheses.get(position)
        if previous is None or current is None:
            return False
        return OOV_TOKEN in (previous.word, current.word) or current.start - previous.end < _MIN_PAUSE_SECONDS


def _get_max_span_length(spans: list[_MatchedSpan]) -> int:
    return max(map(len, spans), default=0)
