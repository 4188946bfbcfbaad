"""Opens the SOURCE argument as a labeled corpus: an alignment table, a manifest or a directory."""

from typing import TYPE_CHECKING

from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.layouts.registry import LAYOUTS, detect_layout
from lipreading.corpus.manifest import read_manifest
from lipreading.corpus.source import CorpusSource, DirectorySource, ManifestSource
from lipreading.errors import InvalidInputError, NotFoundError
from lipreading.storage.location import Location

if TYPE_CHECKING:
    from lipreading.datasets.alignments import AlignmentTable


def open_corpus(source: Location, label_config: LabelConfig) -> CorpusSource:
    """Open `source` as a corpus in which every clip has a label."""
    table = find_alignment_table(source)
    if table:
        from lipreading.corpus.alignment_table import read_aligned_corpus  # Deferred, because it imports PyArrow.

        return table.read_with_retry(lambda snapshot: read_aligned_corpus(snapshot, label_config))
    root = get_corpus_root(source)
    if not source.is_directory():
        return create_manifest_source(source, read_manifest(source, label_config))
    layout = detect_layout(root)
    if layout is None:
        raise InvalidInputError(
            f"The subdirectories of {source} are named after splits, and none is named after a word.\n"
            "Pass the parent directory of the word directories (--words selects among them), or a manifest."
        )
    return DirectorySource(root, layout)


def get_corpus_root(source: Location) -> Location:
    """Return the directory that the clip paths of `source` are relative to."""
    if not source.exists():
        raise NotFoundError(f"{source} does not exist. SOURCE must be a corpus directory or a CSV manifest.")
    if not source.is_directory():
        return source.parent
    for layout in LAYOUTS:
        if layout.root_directory_name and (source / layout.root_directory_name).exists():
            return source / layout.root_directory_name
    return source


def find_alignment_table(source: Location) -> AlignmentTable | None:
    """Return the alignment table at `source`, or None if `source` is not one."""
    from lipreading.datasets.alignments import AlignmentTable  # Deferred, because it imports PyArrow.

    return AlignmentTable.find(source) if source.is_directory() else None


def create_manifest_source(manifest: Location, clips: list[Clip]) -> ManifestSource:
    """Return the corpus of the `clips` that were read from `manifest`. Raise InvalidInputError if there are none."""
    if not clips:
        raise InvalidInputError(f"{manifest} lists no clips. Add a row for each clip below the header.")
    return ManifestSource(manifest.parent, clips)
