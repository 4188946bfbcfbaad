"""Lip Reading in the Wild: `WORD/split/WORD_00001.mp4`, with the word at the center of each video."""

import posixpath
import re

from lipreading.corpus.clip import Clip, normalize_source_name
from lipreading.corpus.layouts import label_directories
from lipreading.corpus.layouts.base import Layout, VideoConventions
from lipreading.corpus.scan import CorpusFile
from lipreading.storage.location import Location

_VIDEO_PATH_PATTERN = re.compile(r"(?:^|/)([^/]+)/(train|val|test)/\1_\d{5}\.mp4$", re.IGNORECASE)
_DURATION_PATTERN = re.compile(rb"^Duration:\s*(\d+(?:\.\d+)?)", re.MULTILINE)


def _has_lrw_paths(files: list[CorpusFile]) -> bool:
    return any(_VIDEO_PATH_PATTERN.match(file.path) for file in files)


def _list_clips(root: Location, video: CorpusFile, sidecar: CorpusFile | None) -> list[Clip]:
    match = _VIDEO_PATH_PATTERN.match(video.path)
    if not match:
        return label_directories.list_clips(root, video, sidecar, is_label_first=True)
    return [Clip(normalize_source_name(video.path), video.path, normalize_source_name(match[1]), match[2].lower())]


def _read_word_duration(video: Location) -> float | None:
    """Return the duration in seconds from the .txt file next to `video`, or None if it is missing."""
    text_path = posixpath.splitext(video.relative or video.root)[0] + ".txt"
    text_file = Location(video.root, text_path) if video.relative else Location(text_path)
    try:
        match = _DURATION_PATTERN.search(text_file.read_bytes())
    except FileNotFoundError:
        return None
    return float(match[1]) if match else None


LRW = Layout(
    name="LRW",
    matches=_has_lrw_paths,
    list_clips=_list_clips,
    is_label_directory=label_directories.is_label_directory,
    root_directory_name="lipread_mp4",
    has_predefined_splits=True,
    supports_sentences=False,
    conventions=VideoConventions(
        path_pattern=_VIDEO_PATH_PATTERN, is_word_centered=True, read_word_duration=_read_word_duration
    ),
)
