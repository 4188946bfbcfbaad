"""Parses the tags between a video's name and the suffix of its text file, as in `talk.en.vtt` or `talk_asr.srt`."""

import re
from typing import NamedTuple

from lipreading.text.language import get_canonical_code
from lipreading.text.language_codes import CANONICAL_CODES

_KNOWN_TAG_PATTERN = re.compile(
    r"cc|sdh|default|auto|generated|und|mul|orig|original|asr|stt|mfa|whisperx?|aligned|words?|timestamps"
    r"|transcripts?|transcription|captions?|subs?|subtitles?|srt|vtt"
    # whisper.cpp and whisper-timestamped append their suffix to the name of the audio file.
    r"|audio|mono|16k(?:hz)?|wav|mp3|m4a|aac|flac|ogg|opus|wma|mp4|m4v|mkv|mov|avi|webm"
)
# Such a file covers only a part of the recording, or is not its speech.
_EXCLUDED_TAG_PATTERN = re.compile(r".*\d.*|part|forced|commentary|chapters|thumbnails|storyboard|chat|danmaku")
_SUBTAG_PATTERN = re.compile(r"[a-z]{2}|\d{3}|hans|hant|latn|cyrl")  # A region or a script.
_WORD_PATTERN = re.compile(r"[^\W_]+")
_GENERIC_SUFFIXES = ("json", "txt")  # Files with these suffixes are often metadata or notes.


class SidecarTags(NamedTuple):
    """The result of parsing the tags of a file name. `language` is a canonical code."""

    language: str | None
    has_unknown_tag: bool


def parse_sidecar_tags(name_ending: str, language: str) -> SidecarTags | None:
    """Parse `name_ending`, the part of a file name after a video's name. Return None if the file is not its text.

    The requested `language` is recognized even if its code is rare.
    """
    tag_text, _, suffix = name_ending.lower().rpartition(".")
    tagged_languages = []
    has_unknown_tag = False
    for index, component in enumerate(tag_text.split(".")):
        follows_dot = index > 0
        follows_language = False
        for tag in _WORD_PATTERN.findall(component):
            # After a dot, yt-dlp appends arbitrary track ids to the language.
            if _KNOWN_TAG_PATTERN.fullmatch(tag) or (
                follows_language and (follows_dot or _SUBTAG_PATTERN.fullmatch(tag))
            ):
                continue
            if tag in CANONICAL_CODES or tag == language:
                tagged_languages.append(get_canonical_code(tag))
                follows_language = True
            elif follows_dot and _is_unknown_tag_allowed(tag, suffix):
                has_unknown_tag = True
            else:  # `talk_b.srt` may belong to a missing `talk_b.mp4`.
                return None
    return SidecarTags(tagged_languages[0] if tagged_languages else None, has_unknown_tag)


def _is_unknown_tag_allowed(tag: str, suffix: str) -> bool:
    """Return whether a file with `tag` and `suffix` can be a reference text. Short tags often name an ASR output."""
    if _EXCLUDED_TAG_PATTERN.fullmatch(tag):
        return False
    return suffix not in _GENERIC_SUFFIXES or (suffix == "json" and tag.isalpha() and len(tag) in (2, 3))
