"""Lists the videos, image sequences and sidecar files in a corpus directory."""

import hashlib
import posixpath
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from lipreading.errors import InvalidInputError
from lipreading.media.image_files import compute_sequence_fingerprint, list_images, select_numbered_images
from lipreading.storage.location import Location
from lipreading.text.formats.base import MAX_TEXT_BYTES

MAX_SIDECAR_BYTES = MAX_TEXT_BYTES
_VIDEO_SUFFIXES = (
    *(".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
)
_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_MAX_DEPTH = 12


class CorpusFile(NamedTuple):
    path: str  # Relative to the corpus root.
    fingerprint: str | None
    is_image_sequence: bool = False  # A directory of numbered images, which is treated as a video.

    @property
    def stem(self) -> str:
        return posixpath.basename(self.path if self.is_image_sequence else posixpath.splitext(self.path)[0])

    @property
    def suffix(self) -> str:
        return "" if self.is_image_sequence else posixpath.splitext(self.path)[1].lower()

    @property
    def is_video(self) -> bool:
        return self.is_image_sequence or self.path.lower().endswith(_VIDEO_SUFFIXES)


class EmptyDirectory(NamedTuple):
    """A directory that contains no video at any depth."""

    path: str


def has_video_suffix(path: str) -> bool:
    return path.lower().endswith(_VIDEO_SUFFIXES)


def hash_sidecar_files(files: Iterable[CorpusFile]) -> str:
    """Return a digest of the paths and fingerprints of `files`.

    The digest is stored in the `file_stamp` column. If the hashed text changed, every video would be read again.
    """
    records = (
        f"File(path={file.path!r}, stamp={file.fingerprint!r}, is_pictures={file.is_image_sequence!r})"
        for file in files
    )
    return hashlib.sha256(f"[{', '.join(records)}]".encode()).hexdigest()[:16]


def list_directory(root: Location, directory: str) -> tuple[list[str], list[CorpusFile]]:
    """Return the subdirectories and files of `root / directory`, excluding hidden and system entries.

    If `directory` is an image sequence, it is included in the files.
    """
    # Half of LRW's files are .txt files, whose fingerprints are not needed here.
    entries = (root / directory).list_entries(skipped_suffixes=(".txt",))
    prefix = posixpath.join(directory, "")
    subdirectories = []
    files = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
            continue
        path = prefix + entry.name
        if not entry.is_directory:
            files.append(CorpusFile(path, entry.fingerprint))
        elif path.count("/") < _MAX_DEPTH:
            subdirectories.append(path)

    if not _has_video(files):
        images = select_numbered_images(entries) if directory else []
        if images:
            files.append(CorpusFile(directory, compute_sequence_fingerprint(images), is_image_sequence=True))
    elif subdirectories:
        # An image sequence with the same name as a video holds that video's frames, not another recording.
        video_stems = {posixpath.splitext(file.path)[0] for file in files if file.is_video}
        subdirectories = [path for path in subdirectories if path not in video_stems or not list_images(root / path)]
    return subdirectories, files


def walk_directory(root: Location, directory: str) -> Iterator[CorpusFile | EmptyDirectory]:
    """Recursively yield the files under `root / directory`, and the outermost directories that contain no video."""
    subdirectories, files = list_directory(root, directory)
    yield from files
    has_video = _has_video(files)
    empty_directories = []
    for subdirectory in subdirectories:
        for entry in walk_directory(root, subdirectory):
            if isinstance(entry, EmptyDirectory):
                empty_directories.append(entry)
            else:
                has_video = has_video or entry.is_video
                yield entry
    if has_video:
        yield from empty_directories
    else:
        yield EmptyDirectory(directory)


def contains_video(root: Location, directory: str) -> bool:
    return _has_video(_list_until_first_video(root, directory))


def sample_files(root: Location) -> list[CorpusFile]:
    """Return enough files under `root` to detect its layout. Raise InvalidInputError if it contains no video.

    The sample covers the first two and last two subdirectories, and those with "align" in their name.
    """
    subdirectories, files = list_directory(root, "")
    alignment_directories = [directory for directory in subdirectories if "align" in directory.lower()]
    for directory in dict.fromkeys(alignment_directories + subdirectories[:2] + subdirectories[-2:]):
        files += _list_until_first_video(root, directory)
    if not _has_video(files):
        files = _list_until_first_video(root, "")
    if not _has_video(files):
        raise InvalidInputError(
            f"{root} contains no videos and no directories of numbered images. "
            "SOURCE must be a corpus directory or a CSV manifest."
        )
    return files


def _list_until_first_video(root: Location, directory: str) -> list[CorpusFile]:
    """List `root / directory` depth-first, starting with alignment directories, until a video has been found."""
    subdirectories, files = list_directory(root, directory)
    for subdirectory in sorted(subdirectories, key=lambda path: "align" not in posixpath.basename(path).lower()):
        files += _list_until_first_video(root, subdirectory)
        if _has_video(files):
            break
    return files


def _has_video(files: list[CorpusFile]) -> bool:
    return any(file.is_video for file in files)
