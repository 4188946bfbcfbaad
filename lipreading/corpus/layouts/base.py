"""The interface of a corpus directory layout."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from lipreading.corpus.clip import Clip
from lipreading.corpus.scan import CorpusFile
from lipreading.storage.location import Location


class SidecarPairing(NamedTuple):
    pairs: list[tuple[CorpusFile, CorpusFile | None]]  # Each video with its sidecar file.
    # Maps a video directory to the directory of its sidecar files, where their names differ.
    mismatched_directories: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class VideoConventions:
    """Properties of every video whose path matches `path_pattern`.

    They depend only on the path, so they also apply to a video that is listed in a manifest or passed on its own.
    """

    path_pattern: re.Pattern[str]
    is_word_centered: bool = False  # Whether the word is at the center of the video, so that no search is needed.
    read_word_duration: Callable[[Location], float | None] | None = None  # Returns seconds, or None if unknown.
    image_sequence_fps: float | None = None


def _reject_any_directory(path: str) -> bool:
    return False


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    # Returns whether a sample of a directory's files has this layout.
    matches: Callable[[list[CorpusFile]], bool]
    # Returns the clips of a video. The arguments are the corpus root, the video and its sidecar file.
    list_clips: Callable[[Location, CorpusFile, CorpusFile | None], Iterable[Clip]]
    # Returns whether a directory is expected to contain the videos of a label. If it is empty, it is reported.
    is_label_directory: Callable[[str], bool] = _reject_any_directory
    root_directory_name: str | None = None  # If SOURCE has a subdirectory with this name, that is the corpus root.
    has_predefined_splits: bool = False
    has_unverified_labels: bool = False  # Whether any directory name is accepted as a label.
    supports_sentences: bool = True  # False if the labels cover only some of the words in a video.
    # For layouts with labels in sidecar files: their suffix, and a function that pairs them with the videos.
    sidecar_suffix: str | None = None
    pair_sidecars: Callable[[list[CorpusFile]], SidecarPairing] | None = None
    conventions: VideoConventions | None = None
