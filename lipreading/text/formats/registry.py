"""Selects the parser for a reference text file by its suffix."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from lipreading.errors import Rejected, RejectReason
from lipreading.storage.text_file import decode_text
from lipreading.text.formats.base import MAX_TEXT_BYTES
from lipreading.text.formats.subtitles import parse_subtitles, parse_transcript
from lipreading.text.formats.whisper_json import parse_whisper_json
from lipreading.text.formats.word_timestamps import parse_lrs_text, parse_textgrid
from lipreading.text.language import ENGLISH
from lipreading.text.transcript import ReferenceText

_MAX_DETAIL_LENGTH = 300


def _parse_subtitle_file(text: str, language: str, default_format: str) -> ReferenceText:
    return ReferenceText(cues=parse_subtitles(text, default_format), words=[])


def _parse_plain_text_file(text: str, language: str) -> ReferenceText:
    return parse_lrs_text(text, language) or ReferenceText(cues=parse_transcript(text), words=[])


# The keys must equal `base.TEXT_SUFFIXES`. A parser takes the text and its language.
PARSERS: dict[str, Callable[[str, str], ReferenceText | None]] = {
    ".textgrid": parse_textgrid,
    ".json": parse_whisper_json,
    ".srt": partial(_parse_subtitle_file, default_format="srt"),
    ".vtt": partial(_parse_subtitle_file, default_format="srt"),  # WebVTT is detected by its header.
    ".ass": partial(_parse_subtitle_file, default_format="ass"),
    ".ssa": partial(_parse_subtitle_file, default_format="ass"),
    ".txt": _parse_plain_text_file,
}


def parse_reference_text(filename: str, content: bytes, language: str = ENGLISH) -> ReferenceText | None:
    """Parse `content` in the format that the suffix of `filename` selects. Numbers are spelled in `language`.

    Return None if it contains no spoken words. Raise `Rejected` if it is malformed.
    """
    suffix = posixpath.splitext(filename)[1].lower()
    try:
        text = _decode_reference_text(content, suffix)
        reference = PARSERS[suffix](text + "\n", language) if text else None
    except ValueError as error:
        raise Rejected(RejectReason.UNREADABLE_TEXT, f"{filename}: {error}"[:_MAX_DETAIL_LENGTH]) from error
    if reference and (reference.cues or reference.words):
        return reference
    return None


def _decode_reference_text(content: bytes, suffix: str) -> str:
    if len(content) > MAX_TEXT_BYTES:
        raise ValueError(f"the file exceeds the {MAX_TEXT_BYTES >> 20} MB limit for a reference text")
    # In whisper.cpp's JSON, a token may end inside a multibyte character.
    is_whisper_cpp = suffix == ".json" and b'"transcription"' in content
    text = content.decode("utf-8-sig", "replace") if is_whisper_cpp else decode_text(content)
    text = text.replace("\0", "")  # FFmpeg treats a NUL as the end of the file.
    # Windows turns CRLF into CRCRLF when a download is written in text mode.
    return re.sub(r"\r\r\n|\r\n?", "\n", text).lstrip()
