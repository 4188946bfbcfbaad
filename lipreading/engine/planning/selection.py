"""The extension point for decisions that depend on the whole corpus: which labels to process, and their partitions.

The base classes select every listed clip, and leave it in the partition in which it is listed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lipreading.corpus.clip import Clip
from lipreading.corpus.source import CorpusSource
from lipreading.engine.planning.join import JoinedVideos
from lipreading.engine.planning.records import VideoState
from lipreading.errors import Rejected
from lipreading.table.shard import Row


class Partitioner:
    """Assigns the table's partition key, `Clip.split`. It is pickled for executors."""

    def assign_clips(self, video: VideoState) -> list[Clip]:
        """Return the listed clips of `video`, each with its partition key."""
        return video.listing.clips

    def assign_rows(self, clip: Clip, results: Sequence[Row | Rejected]) -> list[str | None]:
        """Return the partition key of each of the `results` of `clip`."""
        return [clip.split] * len(results)

    def is_partitioned_by_row(self, clip: Clip) -> bool:
        """Return whether `assign_rows` overrides the key of `clip`, so that its stored rows must keep their own."""
        return False


@dataclass(frozen=True)
class ClipSelection:
    """The decision of a `ClipSelector`."""

    labels: frozenset[str] | None = None  # None selects all. The stored rows of other labels are left unchanged.
    # The clip count of each label that is treated as not listed.
    dropped_labels: dict[str, int] = field(default_factory=dict)
    # If set, the decision depends on rows that do not exist yet, so the selector runs again after the tasks.
    is_provisional: bool = False
    partitioner: Partitioner = field(default_factory=Partitioner)

    def includes_label(self, label: str) -> bool:
        return self.labels is None or label in self.labels


class ClipSelector:
    """Runs on the driver, after the corpus is joined with the table and before the two are diffed."""

    def select_clips(self, corpus: CorpusSource, videos: JoinedVideos) -> ClipSelection:
        """Return the selection for `videos`, which are the videos of `corpus` and those of the table."""
        return ClipSelection()

    def finalize_selection(self, corpus: CorpusSource, videos: JoinedVideos) -> ClipSelection:
        """Return the selection that replaces a provisional one. `videos` now include the rows of the job's tasks."""
        return self.select_clips(corpus, videos)
