"""Speaker-independent folds, which override the splits that a dataset stores."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import TaskType
from lipreading.corpus.clip import SPLITS, compute_stable_hash
from lipreading.corpus.selection import select_words
from lipreading.corpus.splits import get_hashed_split
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from lipreading.text.collation import sort_alphabetically
from lipreading.utils.formatting import format_truncated_list

MIN_VAL_CLIPS = 20  # With fewer, best-epoch selection and calibration are dominated by noise.
_MIN_SPEAKERS_TO_HOLD_OUT = 3  # With two non-test speakers, holding one out would leave a single training speaker.
# Fractions of the data that is not in the test split.
_VAL_SPEAKER_FRACTION = 0.1
_VAL_VIDEO_FRACTION = 0.1
_MAX_VAL_CLIP_FRACTION = 0.5
_MAX_LISTED_SPEAKERS = 8


@dataclass(frozen=True)
class Fold:
    """Assigns clips to splits by speaker."""

    test_speakers: Sequence[str]
    val_speakers: Sequence[str] | None  # If None, the val split consists of videos of the train speakers.

    @classmethod
    def from_test_speakers(cls, dataset: Dataset, test_speakers: Sequence[str], words: str | None = None) -> Self:
        """Return the fold of `dataset` that tests on `test_speakers`.

        The val speakers do not depend on the seed, so runs that are compared have the same ones. They are selected
        to have enough clips of `words`, the `--words` value.
        """
        index = dataset.read_index(["speaker", "label"])
        _validate_test_speakers(dataset, test_speakers, _get_speakers(index["speaker"]))
        is_candidate = ~_is_in(index["speaker"], test_speakers)
        if words and dataset.settings.task_type is TaskType.CLASSIFICATION:  # A sentence is never filtered by word.
            is_candidate &= _is_in(index["label"], select_words(words, index["label"].unique().to_pylist()))
        clip_counts = Counter(index["speaker"].filter(is_candidate).to_pylist())
        return cls(test_speakers, _select_val_speakers(clip_counts, salt=",".join(sorted(test_speakers))) or None)

    def assign_splits(self, rows: pa.Table, val_videos: list[str] | None) -> np.ndarray:
        """Return the index in `SPLITS` of each of `rows`, which have `speaker`, `source` and stored `split` columns."""
        if self.val_speakers:
            is_val = _is_in(rows["speaker"], self.val_speakers)
        elif val_videos is None:
            is_val = _is_in(rows["split"], ["val"])
        else:
            is_val = _is_in(rows["source"], val_videos)
        is_test = _is_in(rows["speaker"], self.test_speakers)
        return np.select([is_test, is_val], [SPLITS.index("test"), SPLITS.index("val")], SPLITS.index("train"))

    def select_val_videos(self, rows: pa.Table) -> list[str] | None:
        """Return the sources in `rows` to validate on, or None if `val_speakers` or the stored val split is used."""
        non_test_rows = rows.filter(~_is_in(rows["speaker"], self.test_speakers))
        if self.val_speakers or _is_stored_val_split_usable(non_test_rows):
            return None
        return _hold_out_videos(non_test_rows)

    def get_name_suffix(self, split: str) -> str:
        """Return the suffix that identifies this fold's `split` in the name of an evaluation directory."""
        speakers = [sorted(self.test_speakers), None if split == "test" else self.val_speakers]
        return f"-fold-{hashlib.sha256(json.dumps(speakers).encode()).hexdigest()[:6]}"

    def format_summary(self) -> str:
        if self.val_speakers:
            val_description = format_speakers(self.val_speakers)
        else:
            val_description = "videos of the train speakers, because there are too few speakers to hold one out"
        return f"This fold tests on {format_speakers(self.test_speakers)}, and validates on {val_description}."


def format_speakers(speakers: Collection[str]) -> str:
    """Return `speakers` as a truncated alphabetical list for a message."""
    return format_truncated_list(sort_alphabetically(speakers), _MAX_LISTED_SPEAKERS)


def _validate_test_speakers(dataset: Dataset, test_speakers: Sequence[str], speakers: set[str]) -> None:
    if not speakers:
        raise InvalidArgumentError(
            f"--test-speakers: {dataset.location} has no speaker labels. Extract it from a manifest with a speaker "
            "column, which only relabels its clips."
        )
    unknown_speakers = set(test_speakers) - speakers
    if unknown_speakers:
        raise InvalidArgumentError(
            f"--test-speakers: {dataset.location} has no speaker {min(unknown_speakers)!r}. "
            f"It has {format_speakers(speakers)}."
        )
    if speakers == set(test_speakers):
        raise InvalidArgumentError(
            f"--test-speakers lists every speaker of {dataset.location}. Leave at least one for training."
        )


def _is_stored_val_split_usable(rows: pa.Table) -> bool:
    """Return whether the stored val split of the non-test `rows` can be kept.

    It is stratified by word, but it may be empty without the test speakers, or contain all clips of a speaker.
    """
    is_val = _is_in(rows["split"], ["val"])
    val_speakers = _get_speakers(rows["speaker"].filter(is_val))
    train_speakers = _get_speakers(rows["speaker"].filter(~is_val))
    return bool(0 < is_val.sum() <= _MAX_VAL_CLIP_FRACTION * len(is_val)) and val_speakers <= train_speakers


def _hold_out_videos(rows: pa.Table) -> list[str]:
    """Return about 10% of the sources of `rows` by hash. Return at least one, but never a speaker's last video."""
    videos = rows.group_by(["source", "speaker"]).aggregate([]).to_pylist()
    videos.sort(
        key=lambda video: (get_hashed_split(video["source"]) != "val", compute_stable_hash("val", video["source"]))
    )
    reserved_sources = set({video["speaker"]: video["source"] for video in videos}.values())
    candidates = [video["source"] for video in videos if video["source"] not in reserved_sources]
    return [source for source in candidates if get_hashed_split(source) == "val"] or candidates[:1]


def _select_val_speakers(clip_counts: Counter[str | None], salt: str) -> list[str]:
    """Return the speakers to validate on. Return none if they have too few clips and held-out videos have enough."""
    speakers = sorted(
        filter(None, clip_counts),
        key=lambda speaker: (clip_counts[speaker] < MIN_VAL_CLIPS, compute_stable_hash(salt, speaker)),
    )
    target_speaker_count = round(_VAL_SPEAKER_FRACTION * len(speakers))
    max_val_clip_count = clip_counts.total() * _MAX_VAL_CLIP_FRACTION
    val_speakers: list[str] = []
    val_clip_count = 0
    for speaker in speakers:
        needs_more = len(val_speakers) < target_speaker_count or val_clip_count < MIN_VAL_CLIPS
        can_hold_out = len(speakers) - len(val_speakers) >= _MIN_SPEAKERS_TO_HOLD_OUT
        if needs_more and can_hold_out and val_clip_count + clip_counts[speaker] <= max_val_clip_count:
            val_speakers.append(speaker)
            val_clip_count += clip_counts[speaker]
    if val_clip_count < MIN_VAL_CLIPS <= _VAL_VIDEO_FRACTION * clip_counts.total():
        return []
    return sort_alphabetically(val_speakers)


def _get_speakers(column: pa.ChunkedArray) -> set[str]:
    return set(column.drop_null().unique().to_pylist())


def _is_in(column: pa.ChunkedArray, values: Sequence[str]) -> np.ndarray:
    return np.asarray(pc.is_in(column, pa.array(values, pa.string())).to_numpy(), bool)
