"""The generic layouts `word/video`, `split/word/video` and `word/split/video`."""

from functools import partial

from lipreading.corpus.clip import Clip, normalize_source_name, parse_split_name
from lipreading.corpus.layouts.base import Layout
from lipreading.corpus.scan import CorpusFile
from lipreading.errors import InvalidInputError
from lipreading.storage.location import Location


class DirectoryDepthError(InvalidInputError):
    """A video is nested too deeply for its label to be inferred from its parent directories."""


def list_clips(
    root: Location, video: CorpusFile, sidecar: CorpusFile | None, is_label_first: bool = False
) -> list[Clip]:
    """Return the clip of `video`, labeled by its parent directories.

    If both of them have split names, `is_label_first` selects the outer one as the label.
    """
    source = normalize_source_name(video.path)
    match source.split("/")[:-1]:
        case []:
            return []
        case [label]:
            return [Clip(source, video.path, label)]
        case [split, label] if parse_split_name(split) and not (is_label_first and parse_split_name(label)):
            return [Clip(source, video.path, label, parse_split_name(split))]
        case [label, split] if parse_split_name(split):
            return [Clip(source, video.path, label, parse_split_name(split))]
    if video.is_image_sequence:  # The images may be thumbnails, which must not fail the job.
        return []
    raise DirectoryDepthError(
        f"{source} is nested too deeply in {root} to infer its label.\n"
        "Pass the directory that contains word/video or split/word/video, or list the clips in a manifest."
    )


def is_label_directory(path: str) -> bool:
    names = path.split("/")
    return len(names) == 1 or (len(names) == 2 and any(map(parse_split_name, names)))


def _get_split_name_masks(files: list[CorpusFile]) -> set[tuple[bool, ...]]:
    """Return, for each video in `files`, which of its parent directories have split names, outermost first."""
    return {
        tuple(bool(parse_split_name(name)) for name in file.path.split("/")[:-1]) for file in files if file.is_video
    }


def _has_splits_inside_labels(files: list[CorpusFile]) -> bool:
    return (False, True) in _get_split_name_masks(files)


def _has_label_directories(files: list[CorpusFile]) -> bool:
    return _get_split_name_masks(files) - {()} != {(True,)}


# A label such as "test" is also a split name, so the other labels' directories determine the order of the levels.
LABEL_THEN_SPLIT_DIRECTORIES = Layout(
    name="label and split directories",
    matches=_has_splits_inside_labels,
    list_clips=partial(list_clips, is_label_first=True),
    is_label_directory=is_label_directory,
    has_unverified_labels=True,
)
LABEL_DIRECTORIES = Layout(
    name="label directories",
    matches=_has_label_directories,
    list_clips=list_clips,
    is_label_directory=is_label_directory,
    has_unverified_labels=True,
)
