"""Writes the events of streaming recognition as SubRip or WebVTT subtitles."""

import html
import math
from collections.abc import Generator
from contextlib import contextmanager
from typing import IO

from lipreading.inference.results import Event
from lipreading.storage.arguments import parse_output_file

# A word is displayed for this interval around its midpoint, unless the next cue starts earlier.
_LEAD_SECONDS = 0.2
_HOLD_SECONDS = 0.8
_MIN_CUE_SECONDS = 0.04
_MAX_LINE_LENGTH = 42  # The standard broadcast limit, in characters.
# SubRip has no escape sequences, so the characters that would start a tag become their full-width forms.
_SUBRIP_REPLACEMENTS = str.maketrans("<>{", "\uff1c\uff1e\uff5b")


class SubtitleWriter:
    """Writes a cue for each word, or with `group_into_lines`, for each line of consecutive words."""

    def __init__(self, file: IO[str], is_webvtt: bool, group_into_lines: bool) -> None:
        self._file = file
        self._is_webvtt = is_webvtt
        self._group_into_lines = group_into_lines
        self._cue_count = 0
        self._pending: list[Event] = []  # The words of the current cue, whose end depends on the next event.
        if is_webvtt:
            file.write("WEBVTT\n\n")

    @property
    def is_empty(self) -> bool:
        return not self._cue_count and not self._pending

    def add(self, event: Event) -> None:
        if self._pending and not self._is_same_cue(event):
            self.flush(next_cue_start=event.time - _LEAD_SECONDS)
        self._pending.append(event)

    def flush(self, next_cue_start: float = math.inf) -> None:
        """Write the pending cue, if any, so that it ends by `next_cue_start` seconds."""
        if not self._pending:
            return
        start = max(self._pending[0].time - _LEAD_SECONDS, 0)
        end = min(self._pending[-1].time + _HOLD_SECONDS, next_cue_start)
        end = max(end, start + _MIN_CUE_SECONDS)
        timing = f"{self._format_timestamp(start)} --> {self._format_timestamp(end)}"
        self._cue_count += 1
        self._file.write(f"{self._cue_count}\n{timing}\n{self._escape_text(_join_words(self._pending))}\n\n")
        self._pending = []

    def _is_same_cue(self, event: Event) -> bool:
        return (
            self._group_into_lines
            and event.time - self._pending[-1].time < _HOLD_SECONDS
            and len(_join_words([*self._pending, event])) <= _MAX_LINE_LENGTH
        )

    def _escape_text(self, text: str) -> str:
        line = " ".join(text.split())
        return html.escape(line, quote=False) if self._is_webvtt else line.translate(_SUBRIP_REPLACEMENTS)

    def _format_timestamp(self, time: float) -> str:
        seconds, milliseconds = divmod(round(1000 * time), 1000)
        separator = "." if self._is_webvtt else ","
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{milliseconds:03}"


@contextmanager
def open_subtitle_writer(path: str, group_into_lines: bool = False) -> Generator[SubtitleWriter]:
    """Yield a writer for the .srt or .vtt file at `path`, which is replaced atomically when the block exits.

    If the block raises, the events so far are still saved. If there are none, an existing file is left unchanged.
    """
    location = parse_output_file(path, "--subtitles", (".srt", ".vtt"))
    deferred_error = None
    with location.write_atomically() as temp_path, temp_path.open("w", encoding="utf-8") as file:
        writer = SubtitleWriter(file, location.name.lower().endswith(".vtt"), group_into_lines)
        try:
            yield writer
        except Exception as error:
            if writer.is_empty:
                raise
            deferred_error = error
        writer.flush()
    if deferred_error:
        raise deferred_error


def _join_words(events: list[Event]) -> str:
    return " ".join(event.word for event in events)
