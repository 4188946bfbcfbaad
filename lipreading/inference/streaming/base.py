"""The interface that the streaming decoders of all tasks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from lipreading.inference.decoding.viterbi import DecodingGraph
    from lipreading.inference.metadata import ModelMetadata
    from lipreading.inference.model import Model
    from lipreading.inference.results import TimedWord
    from lipreading.media.frame import Frame
    from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

# A value of `--words`, a list of words, or None for all words of the model.
type WordSelection = str | Sequence[str] | None


@dataclass(frozen=True)
class StreamingOptions:
    words: tuple[str, ...]  # The words that can be emitted.
    threshold: float  # The minimum probability of an emitted word.


class StreamingDecoder(Protocol):
    """Turns the frames of one video at 25 fps into words, with bounded memory."""

    emits_sentences: ClassVar[bool]  # Whether consecutive words form running text, or are isolated keywords.
    ood_warmup_window_count: ClassVar[int]  # A speaker is reported as out of distribution only after more windows.
    has_seen_face: bool  # Whether any frame so far had a face, or audio that the model reads.
    speech_window_count: int  # The number of scored windows, which are those with moving lips.
    ood_window_count: int  # The number of scored windows that were out of distribution.

    def __init__(
        self, model: Model, landmark_model_path: Path, options: StreamingOptions, graph: DecodingGraph | None
    ) -> None: ...

    @staticmethod
    def resolve_options(
        metadata: ModelMetadata, words: WordSelection, threshold: float | None, has_grammar: bool
    ) -> StreamingOptions:
        """Validate `words` and `threshold` for the model, and apply this task's defaults."""

    @property
    def frame_count(self) -> int:
        """The number of frames added so far."""

    @property
    def tracker(self) -> MultiFaceTracker | None:
        """The face tracker, or None if the frames are already cropped."""

    def add(self, frame: Frame) -> list[TimedWord]:
        """Consume the next `frame`, and return the words that it finalizes."""

    def finish(self) -> list[TimedWord]:
        """Return the words that are still pending at the end of the video."""
