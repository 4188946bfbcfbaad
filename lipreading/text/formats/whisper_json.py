"""Parses the JSON of Whisper, faster-whisper, WhisperX, whisper-timestamped and whisper.cpp."""

import json
import re
import statistics
from typing import Any, NamedTuple

from lipreading.text.formats.timed_words import RawWord, build_words
from lipreading.text.formats.tokens import merge_tokens, restore_leading_spaces
from lipreading.text.normalization import has_words, strip_annotations
from lipreading.text.transcript import Cue, ReferenceText

_CONFIDENCE_KEYS = ("probability", "score", "confidence", "p")
_SPECIAL_TOKEN_PATTERN = re.compile(r"\s*(?:\[_\w+\]|<\|.*\|>)")
_MAX_MEDIAN_WORD_SECONDS = 1  # Longer segments of one word include the silence around it.


class _Segment(NamedTuple):
    text: str
    start: Any
    end: Any
    tokens: list[RawWord]


def parse_whisper_json(text: str, language: str) -> ReferenceText | None:
    """Parse `text`, which is in `language` unless it declares another.

    Return None if it is JSON with another schema. Raise ValueError if it is invalid.
    """
    try:
        document = json.loads(text, strict=False)  # whisper.cpp does not escape control characters.
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the file is not JSON ({error})") from error
    if not isinstance(document, dict):
        return None
    key = "segments" if "segments" in document else "transcription"
    if not isinstance(document.get(key), list):
        return None
    try:
        if key == "segments":
            segments = [_parse_segment(segment) for segment in document[key]]
            declared_language = document.get("language")
        else:
            segments = _parse_whisper_cpp_segments(document)
            declared_language = document.get("result", {}).get("language")
        tokens = restore_leading_spaces([(segment.text, segment.tokens) for segment in segments])
        raw_words = merge_tokens(tokens)
        if raw_words:
            words = build_words(raw_words, (declared_language or language).lower().partition("-")[0])
            return ReferenceText(cues=[], words=words, is_model_labeled=True)
        return ReferenceText(cues=_build_cues(segments), words=[], is_model_labeled=True)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{key!r} does not match Whisper's schema ({error!r})") from error


def _parse_segment(segment: dict[str, Any]) -> _Segment:
    tokens = [
        RawWord(word["word" if "word" in word else "text"], word.get("start"), word.get("end"), _get_confidence(word))
        for word in segment.get("words") or []
    ]
    return _Segment(segment.get("text") or "", segment.get("start"), segment.get("end"), tokens)


def _parse_whisper_cpp_segments(document: dict[str, Any]) -> list[_Segment]:
    if document.get("params", {}).get("translate"):
        raise ValueError("the text is a translation, not the spoken words; run whisper.cpp without --translate")
    segments = []
    for segment in document["transcription"]:
        tokens = [
            RawWord(token["text"], *_parse_offsets(token), _get_confidence(token))
            for token in segment.get("tokens", [])
            if not _SPECIAL_TOKEN_PATTERN.fullmatch(token["text"])
        ]
        segments.append(_Segment(segment["text"], *_parse_offsets(segment), tokens))
    if any(token.end for segment in segments for token in segment.tokens):
        return segments
    # With --max-len 1, each segment is a token or a word.
    durations = [segment.end - segment.start for segment in segments]
    has_word_segments = (
        len(segments) > 1
        and all(len(segment.text.split()) <= 1 for segment in segments)
        and statistics.median(durations) <= _MAX_MEDIAN_WORD_SECONDS
    )
    return [
        segment._replace(tokens=[RawWord(segment.text, segment.start, segment.end)] if has_word_segments else [])
        for segment in segments
    ]


def _parse_offsets(entry: dict[str, Any]) -> tuple[float | None, float | None]:
    """Return the start and end of the whisper.cpp segment or token `entry` in seconds."""
    if "offsets" not in entry:
        return None, None
    return entry["offsets"]["from"] / 1000, entry["offsets"]["to"] / 1000


def _get_confidence(token: dict[str, Any]) -> Any:
    return next((token[key] for key in _CONFIDENCE_KEYS if token.get(key) is not None), 1)


def _build_cues(segments: list[_Segment]) -> list[Cue]:
    """Return a cue for each of `segments`, except that one that starts inside a word extends the previous cue."""
    cues: list[Cue] = []
    for text, start, end, _ in segments:
        previous_text = cues[-1].text if cues else ""
        if previous_text.startswith(" ") and previous_text[-1].isalpha() and text[:1].islower():
            cues[-1] = Cue(previous_text + text, cues[-1].start, float(end))
        else:
            cues.append(Cue(text, float(start), float(end)))
    stripped_cues = (cue._replace(text=strip_annotations(cue.text)) for cue in cues)
    return [cue for cue in stripped_cues if has_words(cue.text)]
