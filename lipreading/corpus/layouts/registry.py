"""The registered layouts, layout detection, and lookup of their video conventions by path."""

from lipreading.corpus.layouts import grid, label_directories, lrw, miracl
from lipreading.corpus.layouts.base import Layout, VideoConventions
from lipreading.corpus.scan import sample_files
from lipreading.storage.location import Location

_DEFAULT_IMAGE_SEQUENCE_FPS = 25

# The first layout that matches is used, so specific layouts precede generic ones.
LAYOUTS = (
    lrw.LRW,
    grid.GRID,
    miracl.MIRACL,
    label_directories.LABEL_THEN_SPLIT_DIRECTORIES,
    label_directories.LABEL_DIRECTORIES,
)


def detect_layout(root: Location) -> Layout | None:
    """Return the first layout that matches `root`, or None. Raise InvalidInputError if `root` contains no video."""
    files = sample_files(root)
    return next((layout for layout in LAYOUTS if layout.matches(files)), None)


def is_word_centered(path: str) -> bool:
    """Return whether the video at `path` is from a corpus in which each video is centered on its word."""
    conventions = _find_conventions(path)
    return conventions is not None and conventions.is_word_centered


def read_word_duration(video: Location) -> float | None:
    """Return the duration in seconds of the word in `video`, or None if its corpus does not provide one."""
    conventions = _find_conventions(video.path)
    if conventions is None or conventions.read_word_duration is None:
        return None
    return conventions.read_word_duration(video)


def get_image_sequence_fps(path: str, fps: float | None) -> float:
    """Return the frame rate of the image sequence at `path`: `fps` if set, else its corpus's rate, else 25."""
    conventions = _find_conventions(path)
    corpus_fps = conventions.image_sequence_fps if conventions else None
    return float(fps or corpus_fps or _DEFAULT_IMAGE_SEQUENCE_FPS)


def _find_conventions(path: str) -> VideoConventions | None:
    for layout in LAYOUTS:
        if layout.conventions and layout.conventions.path_pattern.search(path):
            return layout.conventions
    return None
