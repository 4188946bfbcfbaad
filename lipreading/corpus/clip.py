"""The `Clip` record, its ids and its label configuration. Tables store these hashes, so they must not change."""

import hashlib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from lipreading.errors import InvalidArgumentError
from lipreading.text.labels import normalize_label

SPLITS = ("train", "val", "test")
BACKGROUND_LABEL = "_background"  # The label of silence and out-of-vocabulary speech.
_SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

type FaceBox = tuple[float, float, float]  # The center x, center y and side of a face, in pixels.


class Clip(NamedTuple):
    """One word or sentence in a video. Times are in seconds."""

    source: str  # The name of the video in tables.
    path: str  # The path or URL of the video, relative to the corpus root.
    label: str  # Empty if unknown, which is stored as null.
    split: str | None = None
    start: float | None = None
    end: float | None = None
    speaker: str | None = None
    is_image_sequence: bool = False  # Whether `path` is a directory of numbered images.
    follows_gap: bool = False  # Whether the words spoken just before this clip are missing from the corpus.
    # The repr of the next two fields is hashed into `content_hash`, so they must remain plain tuples.
    word_times: tuple[tuple[float, float], ...] = ()  # The start and end of each word of a sentence, if known.
    margins: tuple[float, float] = (0, 0)  # The durations before and after a sentence that contain no other word.
    av_offset: float = 0.0  # The duration by which the audio lags the video. `start` and `end` are video times.
    audio_track: int = 0
    precedes_gap: bool = False  # Whether the speech just after this clip is missing from the corpus.
    face_box: FaceBox | None = None  # The speaker, if several faces are visible and the audio identifies one.

    @property
    def clip_id(self) -> str:
        return compute_clip_id(self.source, self.start, self.end)

    def compute_part_id(self, key: str) -> str:
        """Return the id of the row named `key`, for a clip that produces several rows."""
        return hashlib.sha256(f"{self.clip_id}\0{key}".encode()).hexdigest()[:32]

    def to_row(self) -> dict[str, Any]:
        """Return the columns that identify this clip in a table."""
        return {
            "clip_id": self.clip_id,
            "source": self.source,
            "label": self.label or None,
            "split": self.split,
            "start": self.start,
            "end": self.end,
            "speaker": self.speaker,
        }


@dataclass(frozen=True)
class LabelConfig:
    """Options that determine the stored label and split of each clip. They are persisted in a table's commits."""

    keep_case: bool = False
    split_by: str = "video"
    min_clips: int = 1  # Words with fewer clips are omitted.

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Return the configuration stored in `fields`. Missing keys take their default values."""
        return cls(
            keep_case=fields.get("keep_case", cls.keep_case),
            split_by=fields.get("split_by", cls.split_by),
            min_clips=fields.get("min_clips", cls.min_clips),
        )

    def to_json(self) -> dict[str, Any]:
        return {"keep_case": self.keep_case, "split_by": self.split_by, "min_clips": self.min_clips}

    def normalize_label(self, text: str) -> str:
        return normalize_label(text, self.keep_case)

    def normalize_clip(self, clip: Clip) -> Clip:
        """Validate `clip` and return it with a normalized label.

        A missing split is assigned later, during planning, because it depends on the other clips.
        """
        self.validate_clip(clip)
        label = normalize_label(clip.label, self.keep_case)
        return clip if label == clip.label else clip._replace(label=label)

    def validate_clip(self, clip: Clip) -> None:
        """Raise InvalidArgumentError if a split cannot be assigned to `clip` by `split_by`."""
        if self.split_by == "speaker" and (clip.split or not clip.speaker):
            problem = f"already has a split, {clip.split!r}" if clip.split else "has no speaker"
            raise InvalidArgumentError(
                f"--split-by speaker: {clip.source} {problem}. Use a manifest with a speaker column and no splits."
            )


def merge_into_whole_video(clips: list[Clip]) -> Clip:
    """Return one untimed clip for the video of `clips`, with the label, split and speaker that they have in common."""
    return clips[0]._replace(
        label=_get_only_value({clip.label if clip.start is None else "" for clip in clips}) or "",
        split=_get_only_value({clip.split for clip in clips if clip.split}),
        start=None,
        end=None,
        speaker=_get_only_value({clip.speaker for clip in clips}),
    )


def _get_only_value[T](values: set[T]) -> T | None:
    return next(iter(values)) if len(values) == 1 else None


def is_same_face(first: FaceBox | None, second: FaceBox | None) -> bool:
    """Return whether `first` and `second` may be one face. None matches any face."""
    if first is None or second is None:
        return True
    return abs(complex(*first[:2]) - complex(*second[:2])) <= min(first[2], second[2]) * 0.75


def validate_split(split: str) -> None:
    if split not in SPLITS:
        raise InvalidArgumentError(f"The split must be one of {', '.join(SPLITS)}, got {split!r}.")


def parse_split_name(name: str) -> str | None:
    """Return the split for which `name` is an alias, such as "val" for "Dev", or None."""
    return _SPLIT_ALIASES.get(name.lower())


def normalize_source_name(path: str) -> str:
    """Return `path` as valid UTF-8, which Parquet requires, and in NFC, so that macOS and Linux produce one name."""
    return unicodedata.normalize("NFC", path.encode(errors="backslashreplace").decode())


def compute_clip_id(source: str, start: float | None, end: float | None) -> str:
    return hashlib.sha256(f"{source}\0{start}\0{end}".encode()).hexdigest()[:32]


def compute_shuffle_key(source: str) -> int:
    """Return the sort key of the video `source` in the processing order, which mixes the labels within each shard."""
    return compute_stable_hash("order", source)


def compute_stable_hash(salt: str, key: str) -> int:
    """Return an unsigned 64-bit hash of `salt` and `key` that is the same in every process."""
    return int.from_bytes(hashlib.sha256(f"{salt}\0{key}".encode()).digest()[:8])
