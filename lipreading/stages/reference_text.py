"""Selects the text to align with a video, from its sidecar files and subtitle tracks."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

from lipreading.corpus.clip import Clip, normalize_source_name
from lipreading.corpus.talks import get_sidecar_language
from lipreading.errors import Rejected
from lipreading.text.language import ENGLISH, create_non_english_rejection, parse_language_tag
from lipreading.text.transcript import ReferenceText

SUBTITLE_TRACK_ORIGIN = "the subtitle track"


class _TextCandidate(NamedTuple):
    origin: str  # Stored in the `text_from` column.
    language: str | None  # As declared by the file name or the subtitle track.
    parse: Callable[[], ReferenceText | None]


def find_reference_text(
    file: IO[bytes], clip: Clip, sidecars: dict[str, bytes], language: str
) -> tuple[str, ReferenceText] | None:
    """Return the origin and content of the first usable text in `sidecars` or `file`, or None if there is no text.

    A text is usable if it has word timestamps, or if both it and the spoken `language` are English. If no text is
    usable, raise `Rejected` for the first one.
    """
    rejections = []
    for candidate in itertools.chain(_iter_sidecar_texts(clip, sidecars, language), _iter_subtitle_track_texts(file)):
        try:
            text = candidate.parse()
        except Rejected as rejection:
            rejections.append(rejection)
            continue
        if not text:
            continue
        if text.words or (language == ENGLISH and (candidate.language or ENGLISH) == ENGLISH):
            return candidate.origin, text
        rejections.append(create_non_english_rejection(f"{candidate.origin} is in {candidate.language or language!r}"))
    if rejections:
        raise rejections[0]
    return None


def _iter_sidecar_texts(clip: Clip, sidecars: dict[str, bytes], language: str) -> Iterator[_TextCandidate]:
    from lipreading.text.formats.registry import parse_reference_text

    for name, content in sidecars.items():
        origin = normalize_source_name(name)
        tagged_language = get_sidecar_language(clip.source, name, language)
        parse = partial(parse_reference_text, origin, content, tagged_language or language)
        yield _TextCandidate(origin, tagged_language, parse)


def _iter_subtitle_track_texts(file: IO[bytes]) -> Iterator[_TextCandidate]:
    """Yield at most one subtitle track of `file`: an English one, else an untagged one, else the first.

    This is a generator, so that the video is opened only if no sidecar is usable.
    """
    from lipreading.media.open import open_audio_reader
    from lipreading.text.formats.subtitles import read_subtitle_track

    with open_audio_reader(file) as reader:
        tracks = [(parse_language_tag(track.language or ""), track) for track in reader.list_subtitle_streams()]
        if not tracks:
            return
        language, track = min(tracks, key=lambda pair: (pair[0] != ENGLISH, bool(pair[0])))
        cues = read_subtitle_track(track, reader.start_timestamp)
    if cues:
        yield _TextCandidate(SUBTITLE_TRACK_ORIGIN, language, partial(ReferenceText, cues, []))
