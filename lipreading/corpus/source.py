"""The two kinds of corpus that a job can read: an explicit list of clips, or a directory with a layout."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lipreading.corpus.clip import Clip
from lipreading.corpus.layouts.base import Layout
from lipreading.corpus.scan import CorpusFile
from lipreading.storage.location import Location

# Takes the files of one directory, and returns the sidecar files of each video, keyed by the video's file name.
type SidecarMatcher = Callable[[list[CorpusFile]], dict[str, list[CorpusFile]]]


@dataclass(frozen=True)
class ManifestSource:
    """A corpus whose clips are already listed on the driver."""

    root: Location  # The clips' paths are relative to this directory.
    clips: list[Clip]
    match_sidecars: SidecarMatcher | None = None
    # The size in bytes that each video had when the clips' times were computed, keyed by `Clip.source`.
    video_sizes: dict[str, int | None] = field(default_factory=dict)
    commit_metadata: dict[str, str] = field(default_factory=dict)  # Added to the commits of the output table.

    @property
    def has_predefined_splits(self) -> bool:
        return all(clip.split for clip in self.clips)

    @property
    def supports_sentences(self) -> bool:
        return True


@dataclass(frozen=True)
class DirectorySource:
    """A corpus that the workers list by scanning `root`."""

    root: Location
    layout: Layout
    match_sidecars: SidecarMatcher | None = None

    @property
    def has_predefined_splits(self) -> bool:
        return self.layout.has_predefined_splits

    @property
    def supports_sentences(self) -> bool:
        return self.layout.supports_sentences

    @property
    def commit_metadata(self) -> dict[str, str]:
        return {}


type CorpusSource = ManifestSource | DirectorySource
