"""Reads cues from subtitle files, subtitle tracks and plain transcripts. FFmpeg decodes every subtitle format."""

import io
import itertools
import re
from typing import NamedTuple, cast

import av
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from lipreading.text.normalization import has_words, strip_annotations
from lipreading.text.transcript import Cue
from lipreading.utils import watchdog

_OPEN_OPTIONS = {"format_whitelist": "srt,webvtt,ass", "protocol_whitelist": "none"}
_TIMESTAMP_REGEX = r"(?:(\d{1,3}):)?(\d\d?):(\d\d?)(?:[.,:](\d{1,3}))?"
_TIMING_LINE_PATTERN = re.compile(
    rf"^[ \t]*{_TIMESTAMP_REGEX}[ \t]*[-\u2013\u2014]+>[ \t]*{_TIMESTAMP_REGEX}(?P<trailing_text>.*)", re.MULTILINE
)
_VTT_CUE_PATTERN = re.compile(r"^\d+:\d\d:\d\d\.\d{3} --> [\d:.]+\n(?:(?!.*-->).+\n)*", re.MULTILINE)
_SINGLE_LINE_CUE_PATTERN = re.compile(r"^([\d:.]+) --> ([\d:.]+)\n(.*)\n(?!.)", re.MULTILINE)
_LEADING_TIMESTAMP_PATTERN = re.compile(r"^[ \t]*\d{1,3}:\d\d(?=\s)", re.MULTILINE)
_MIN_LEADING_TIMESTAMPS = 3  # One or two matches may be spoken times of day.
_MIN_VISIBLE_SECONDS = 0.1  # A viewer does not perceive a shorter cue or gap.
_ROLLING_WINDOW_RADIUS = 3  # In cues. Captions count as rolling if two cues within this radius repeat text.
_ASS_FIELDS_BEFORE_TEXT = 8
# After an override block that ends in drawing mode (\p1 or higher), the text is vector commands until \p0.
_ASS_DRAWING_PATTERN = re.compile(
    rb"\{[^{}]*\\p[1-9](?![^{}]*\\p0)[^{}]*\}.*?(?=\{[^{}]*\\p0|\Z)",
    re.DOTALL,
)
# Ruby text annotates the pronunciation of its base text. Its end tag is optional before </ruby>.
_RUBY_TEXT_PATTERN = re.compile(rb"<r[tp](?:[.\s][^<>]*)?>.*?(?:</r[tp]>|(?=</ruby>)|$)", re.IGNORECASE | re.MULTILINE)
_MARKUP_CODECS = frozenset({"ass", "ssa", "srt", "subrip", "webvtt"})  # Their packets are UTF-8 text.

type _Lines = list[list[str]]  # The words of each line of a cue.


class _SubtitleEvent(NamedTuple):
    start: float
    end: float
    text: bytes
    text_with_markup: bytes


def parse_subtitles(text: str, default_format: str) -> list[Cue]:
    """Return the cues of `text`, in `default_format` unless a header names another. Raise ValueError if invalid."""
    subtitle_format = _detect_format(text, default_format)
    if subtitle_format != "ass":
        text, timing_count = _TIMING_LINE_PATTERN.subn(_normalize_timing_line, text)
        if not timing_count and (subtitle_format == "srt" or "-->" in text):
            raise ValueError("the file has no cue with timestamps; use the suffix .txt for a plain transcript")
        text = _merge_subword_cues(text, timing_count)
    if subtitle_format == "webvtt":
        # FFmpeg stops at the first block that is not a cue, such as text after a blank line.
        text = "\n".join(["WEBVTT\n", *_VTT_CUE_PATTERN.findall(text)])
    try:
        with av.open(io.BytesIO(text.encode()), "r", format=subtitle_format, options=_OPEN_OPTIONS) as container:
            return read_subtitle_track(container.streams.subtitles[0], origin=0)
    except av.FFmpegError as error:
        raise ValueError("the file is not SRT, WebVTT or ASS") from error


def read_subtitle_track(track: SubtitleStream, origin: float) -> list[Cue]:
    """Return the deduplicated cues of `track` in chronological order, in seconds since the timestamp `origin`."""
    assert isinstance(track.container, av.container.InputContainer)
    time_base = float(track.time_base or 0)
    has_markup = track.codec_context is not None and track.codec_context.name in _MARKUP_CODECS
    events = []
    for packet in track.container.demux(track):
        watchdog.reset_timer()
        if not packet.size or packet.pts is None:
            continue
        decoded = track.decode(_strip_unspoken_text(packet) if has_markup else packet)
        subtitles = [subtitle for subtitle in decoded if isinstance(subtitle, AssSubtitle)]
        start = packet.pts * time_base - origin
        end = start + max(packet.duration or 0, 0) * time_base
        text = b"\n".join(subtitle.dialogue for subtitle in subtitles)
        text_with_markup = b"\n".join(subtitle.ass.split(b",", _ASS_FIELDS_BEFORE_TEXT)[-1] for subtitle in subtitles)
        events.append(_SubtitleEvent(start, end, text, text_with_markup))
    events.sort(key=lambda event: event.start)
    return _deduplicate_events(_merge_karaoke_events(events))


def parse_transcript(text: str) -> list[Cue]:
    """Return an untimed cue for each sentence or line of `text`. If `text` contains subtitles, drop their times."""
    timing_lines = _TIMING_LINE_PATTERN.finditer(text)
    if text.startswith("WEBVTT") or any(not has_words(line["trailing_text"]) for line in timing_lines):
        return [Cue(cue.text) for cue in parse_subtitles(text, "srt")]
    stripped_text, timestamp_count = _LEADING_TIMESTAMP_PATTERN.subn("", text)
    if timestamp_count >= _MIN_LEADING_TIMESTAMPS:
        text = stripped_text
    segments = re.split(r"\n|(?<=\w\w[.?!])\s", strip_annotations(text))
    return [Cue(segment) for segment in segments if has_words(segment)]


def _strip_unspoken_text(packet: av.Packet[SubtitleStream]) -> av.Packet[SubtitleStream]:
    """Return `packet` without drawings and ruby text, whose tags the decoder would remove but not their content."""
    content = bytes(packet)
    stripped_content = _RUBY_TEXT_PATTERN.sub(b"", _ASS_DRAWING_PATTERN.sub(b" ", content))
    if stripped_content == content:
        return packet
    stripped_packet = cast("av.Packet[SubtitleStream]", av.Packet(len(stripped_content) + 1))
    stripped_packet.update(stripped_content + b"\0")  # The decoders read a C string.
    return stripped_packet


def _detect_format(text: str, default_format: str) -> str:
    # The header takes precedence, because a download's suffix often names the requested format, not the actual one.
    if text.startswith("WEBVTT"):
        return "webvtt"
    if text.startswith("[Script Info]"):
        return "ass"
    return default_format


def _normalize_timing_line(match: re.Match[str]) -> str:
    """Return the timing line `match` in canonical form. FFmpeg appends any other form to the previous cue's text."""
    fields = match.groups("0")
    return " --> ".join("{:0>2}:{:0>2}:{:0>2}.{:0<3}".format(*timestamp) for timestamp in (fields[:4], fields[4:8]))


def _merge_subword_cues(text: str, cue_count: int) -> str:
    """Return the subtitles `text` without cue boundaries inside words, which `whisper-cli --max-len` produces.

    whisper.cpp writes one line for each cue, with a leading space unless it continues a word.
    """
    cues = _SINGLE_LINE_CUE_PATTERN.findall(text)
    if len(cues) != cue_count or 2 * sum(line.startswith(" ") for _, _, line in cues) <= cue_count:
        return text
    merged = cues[:1]
    for start, end, line in cues[1:]:
        previous_start, _, previous_line = merged[-1]
        if previous_line[-1:].isalnum() and (line[:1].isalnum() or line.startswith("'")):
            merged[-1] = (previous_start, end, previous_line + line)
        else:
            merged.append((start, end, line))
    return "".join(f"{start} --> {end}\n{line}\n\n" for start, end, line in merged)


def _merge_karaoke_events(events: list[_SubtitleEvent]) -> list[_SubtitleEvent]:
    """Merge consecutive `events` that differ only in markup, which is how a line is highlighted word by word."""
    merged = events[:1]
    for previous, event in itertools.pairwise(events):
        differs_only_in_markup = event.text == previous.text and event.text_with_markup != previous.text_with_markup
        if differs_only_in_markup and event.start < previous.end + _MIN_VISIBLE_SECONDS:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, event.end))
        else:
            merged.append(event)
    return merged


def _deduplicate_events(events: list[_SubtitleEvent]) -> list[Cue]:
    """Convert `events` to cues, without the words that an event repeats from the previous one.

    Rolling captions start each event with the last lines of the previous one. An outline is an event drawn twice.
    """
    event_lines = [_split_lines(event) for event in events]
    duplicate_counts = [0] * len(events)  # Leading words that are certainly duplicates.
    rolling_counts = [0] * len(events)  # Leading words that are duplicates if the captions are rolling.
    for index, (previous, event) in enumerate(itertools.pairwise(events), 1):
        if event.start >= previous.end + _MIN_VISIBLE_SECONDS:
            continue
        previous_lines = event_lines[index - 1]
        lines = event_lines[index]
        repeated_count = _count_repeated_words(previous_lines, lines)
        extends_previous = lines != previous_lines and lines[: len(previous_lines)] == previous_lines
        if event.start <= previous.end - _MIN_VISIBLE_SECONDS:
            duplicate_counts[index] = repeated_count
        elif event.end - event.start <= _MIN_VISIBLE_SECONDS or extends_previous:
            duplicate_counts[index] = repeated_count
            rolling_counts[index] = repeated_count
        elif lines != previous_lines:
            rolling_counts[index] = repeated_count

    cues = []
    for index, event in enumerate(events):
        # Speakers also repeat words, but not in several nearby cues.
        window = rolling_counts[max(index - _ROLLING_WINDOW_RADIUS, 0) : index + _ROLLING_WINDOW_RADIUS + 1]
        is_rolling = sum(map(bool, window)) > 1
        skip_count = max(duplicate_counts[index], rolling_counts[index] if is_rolling else 0)
        text = " ".join(_flatten_lines(event_lines[index])[skip_count:])
        if has_words(text):
            cues.append(Cue(text, event.start, event.end))
    return cues


def _split_lines(event: _SubtitleEvent) -> _Lines:
    text = strip_annotations(event.text.decode(errors="replace"))
    return [line.split() for line in text.splitlines() if line.strip()]


def _flatten_lines(lines: _Lines) -> list[str]:
    return list(itertools.chain.from_iterable(lines))


def _count_repeated_words(previous_lines: _Lines, lines: _Lines) -> int:
    """Return the number of leading words in `lines` that repeat up to four trailing lines of `previous_lines`."""
    words = _flatten_lines(lines)
    for line_count in (4, 3, 2, 1):
        trailing_words = _flatten_lines(previous_lines[-line_count:])
        if words[: len(trailing_words)] == trailing_words:
            return len(trailing_words)
    return 0
