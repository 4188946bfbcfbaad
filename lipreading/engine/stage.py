"""The interface that a job implements: how the clips of one video become rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, ClassVar

from lipreading.corpus.clip import Clip, LabelConfig
from lipreading.corpus.loader import open_corpus
from lipreading.corpus.source import CorpusSource
from lipreading.errors import Rejected
from lipreading.storage.location import Location
from lipreading.table.shard import Row


@dataclass(frozen=True)
class MultiRowResult:
    """The result of a clip that produces any number of rows, including none.

    The engine stores it with a receipt: a completion record that lists the ids of the rows.
    """

    # In chronological order. A row's id derives from its key, so the keys must be deterministic.
    rows: dict[str, Row | Rejected]
    receipt_columns: Row = field(default_factory=dict)  # Extra values, for a table whose receipts have such columns.


@dataclass(frozen=True)
class SegmentedResult:
    """The segments of a clip whose rows may not fit in memory together.

    The engine passes the segments to `Stage.process_video` in batches, and stores their rows as a `MultiRowResult`.
    """

    segments: dict[str, Clip]  # With the keys of `MultiRowResult.rows`. Each must produce one row or reject.


type ClipResult = Row | Rejected | MultiRowResult | SegmentedResult


@dataclass(frozen=True)
class Stage(ABC):
    """Converts the clips of one video to rows.

    A stage is pickled for executors, so its module should import heavy libraries only in `load`.
    """

    # The key of the output rows in `Table.schemas`. The engine fills the columns of `datasets.schema`.
    shard_kind: ClassVar[str]
    writes_row_times: ClassVar[bool] = False  # If set, the stage writes `start` and `end`, and its clips have none.

    artifacts: Mapping[str, Path]  # Files on the driver, such as models. On an executor, the paths are local copies.

    def open_corpus(self, source: Location, label_config: LabelConfig) -> CorpusSource:
        """Return the corpus that `source` defines for this stage."""
        return open_corpus(source, label_config)

    def get_config_fingerprint(self, clips: list[Clip]) -> str:
        """Return a string that encodes the options on which the rows of `clips` depend.

        It is stored as a suffix of `file_stamp` and `content_hash`, so a new value invalidates the video's rows.
        """
        return ""

    def get_revision(self, clips: list[Clip]) -> str:
        """Return a marker of the algorithm for the untimed clip in `clips`, if it has changed for some videos.

        It is stored as a suffix of `file_stamp` only. A row without it is passed to `is_outdated` once.
        """
        return ""

    def is_outdated(self, file: IO[bytes], video: Location, clip: Clip) -> bool:
        """Return whether the row of `clip` from before `get_revision` differs from its current one."""
        return False

    def get_retryable_reasons(self) -> frozenset[str]:
        """Return the reject reasons to retry without --retry-rejects. The stage must never produce them itself."""
        return frozenset()

    def get_relabeled_columns(self, clip: Clip, stored_label: str) -> Row:
        """Return the other columns that change when --relabel replaces `stored_label` with the label of `clip`."""
        return {}

    def read_side_input(self, video: Location, clips: list[Clip]) -> Any:
        """Return the data from other files that `process_video` needs. It is prefetched in a thread.

        It is not called for a video that has sidecar files: the side input is then their contents by file name.
        """
        return None

    @abstractmethod
    def load(self) -> None:
        """Load the libraries and models, once in each process that calls `process_video`."""

    @abstractmethod
    def process_video(
        self, file: IO[bytes], video: Location, clips: list[Clip], side_input: Any
    ) -> Iterator[ClipResult]:
        """Yield one result for each of `clips`, in order.

        A crash or a hang rejects all of `clips`, and an exception fails the task. For an image sequence, `file` is
        empty and the images are read from `video`.
        """
