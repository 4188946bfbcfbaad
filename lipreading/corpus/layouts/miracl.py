"""MIRACL-VC1: `SPEAKER/words/LABEL/INSTANCE/` is an image sequence, as in `F01/words/01/01/color_001.jpg`."""

import re

from lipreading.corpus.clip import Clip, normalize_source_name
from lipreading.corpus.layouts.base import Layout, VideoConventions
from lipreading.corpus.scan import CorpusFile
from lipreading.storage.location import Location

_SEQUENCE_PATH_PATTERN = re.compile(r"(?:^|/)([FM]\d\d)/(words|phrases)/(0[1-9]|10)/\d\d/?$")
_LABEL_DIRECTORY_PATTERN = re.compile(r"(?:^|/)[FM]\d\d(/(words|phrases)(/\d\d){0,2})?$")
_LABELS_BY_CATEGORY = {
    "words": ("begin", "choose", "connection", "navigation", "next", "previous", "start", "stop", "hello", "web"),
    "phrases": (
        "stop navigation",
        "excuse me",
        "I am sorry",
        "thank you",
        "good bye",
        "I love this game",
        "nice to meet you",
        "you are welcome",
        "how are you",
        "have a good time",
    ),
}


def _has_miracl_paths(files: list[CorpusFile]) -> bool:
    return any(_SEQUENCE_PATH_PATTERN.search(file.path) for file in files)


def _list_clips(root: Location, video: CorpusFile, sidecar: CorpusFile | None) -> list[Clip]:
    match = _SEQUENCE_PATH_PATTERN.search(video.path)
    if not match:
        return []
    speaker, category, label_number = match.groups()
    label = _LABELS_BY_CATEGORY[category][int(label_number) - 1]
    return [Clip(normalize_source_name(video.path), video.path, label, speaker=speaker)]


def _is_label_directory(path: str) -> bool:
    return _LABEL_DIRECTORY_PATTERN.search(path) is not None


MIRACL = Layout(
    name="MIRACL-VC1",
    matches=_has_miracl_paths,
    list_clips=_list_clips,
    is_label_directory=_is_label_directory,
    conventions=VideoConventions(path_pattern=_SEQUENCE_PATH_PATTERN, image_sequence_fps=15),
)
