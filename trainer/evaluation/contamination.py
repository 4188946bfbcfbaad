"""Detects train/test contamination: the evaluation clips and speakers that a run was trained or validated on."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidInputError
from lipreading.quality.leakage import read_contents
from lipreading.text.collation import sort_alphabetically
from trainer.data.clip_dataset import ClipDataset
from trainer.data.folds import format_speakers
from trainer.runs.lineage import TrainingLineage
from trainer.runs.run import Run
from trainer.runs.signatures import find_lineage_copies

EXCLUDED_CLIPS_FILENAME = "seen_in_training.csv"
_SPEAKER_CATEGORIES = {
    "seen": "seen in training",
    "new": "not seen in training",
    "unknown": "possibly seen in training, since the run's list of speakers is incomplete",
}


@dataclass(frozen=True)
class Contamination:
    """Describes the overlap between the evaluated clips and a run's training data. The field names are public."""

    seen_in_training: int  # The number of clips that are excluded from every metric.
    seen_in_validation: int  # The number of included clips that were used for model selection and calibration.
    remembers_training: bool  # Whether the run's lineage is complete. If not, both counts are lower bounds.
    speakers: dict[str, list[str]]  # The speakers of the included clips, under "seen", "new" and "unknown".
    clips_without_speaker: int
    test_speakers: list[str] | None  # Set if the run's fold replaced the dataset's splits.

    def format_contamination(self, split: str, clip_count: int, sample_name: str) -> list[str]:
        """Return the summary lines for `clip_count` included clips of `split`, which are called `sample_name`."""
        lines = []
        if split == "train":
            lines.append(f"This is the train split, so {sample_name} that the run was trained on are not excluded.")
        if self.seen_in_training:
            lines.append(
                f"Excluded because the run was trained on them: {self.seen_in_training:,} of the "
                f"{self.seen_in_training + clip_count:,} {sample_name}. {EXCLUDED_CLIPS_FILENAME} lists them."
            )
        if self.seen_in_validation:
            lines.append(
                f"The run selected its epoch and calibration on {self.seen_in_validation:,} of these {sample_name}, "
                "so the metrics are slightly optimistic."
            )
        if not self.remembers_training:
            lines.append(
                f"This run has only a partial record of its training data, so {sample_name} that it was trained on "
                "may be included."
            )
        if self.test_speakers:
            lines.append(
                f"The splits are those of the run's fold, which tests on {format_speakers(self.test_speakers)}."
            )
        for category, description in _SPEAKER_CATEGORIES.items():
            if self.speakers[category]:
                lines.append(f"Speakers {description}: {format_speakers(self.speakers[category])}.")
        if self.clips_without_speaker:
            lines.append(
                f"{self.clips_without_speaker:,} of the {sample_name} have no speaker label, so their speakers may "
                "have been seen in training."
            )
        return lines

    def _get_contamination_json(self) -> dict[str, Any]:
        return {
            "seen_in_training": self.seen_in_training,
            "seen_in_validation": self.seen_in_validation,
            "remembers_training": self.remembers_training,
            "speakers": self.speakers,
            "clips_without_speaker": self.clips_without_speaker,
            "test_speakers": self.test_speakers,
        }


@dataclass(frozen=True)
class ExclusionResult:
    contamination: Contamination
    excluded_clips: pa.Table  # The rows of seen_in_training.csv.
    unseen_sources: list[str]  # The videos of the remaining clips, except those with any segment in training.


def exclude_training_clips(run: Run, clips: ClipDataset) -> ExclusionResult:
    """Remove the clips that `run` was trained on from `clips`, in place. Nothing is removed from the train split."""
    dataset = clips.dataset
    is_train_split = clips.split == "train"
    lineage = run.load_lineage(dataset)
    contents = read_contents(dataset, clips.split).take(clips.rows)
    train_contents = lineage.get_contents("train")
    if is_train_split:
        duplicate_indices = np.full(len(clips), -1)
    else:
        duplicate_indices = find_lineage_copies(run, train_contents, contents, dataset)
    is_excluded = duplicate_indices >= 0
    excluded = contents.select(["clip_id", "source", "label"]).filter(is_excluded)
    excluded = excluded.append_column("trained_as", train_contents["source"].take(duplicate_indices[is_excluded]))
    if is_excluded.all():
        [example] = excluded.slice(0, 1).to_pylist()
        raise InvalidInputError(
            f"{run.directory} was trained on every one of the {len(clips):,} {clips.split} clips of "
            f"{dataset.location}, such as {example['source']!r} (as {example['trained_as']!r}), "
            "so no clip remains to evaluate.\nSpecify a dataset or a --split with other videos."
        )
    clips.filter_rows(~is_excluded)
    copied_speakers = set(contents["speaker"].filter(is_excluded).to_pylist())
    contents = contents.filter(~is_excluded)
    val_indices = find_lineage_copies(run, lineage.get_contents("val"), contents, dataset)

    fold = clips.view.fold
    contamination = Contamination(
        seen_in_training=len(excluded),
        seen_in_validation=int((val_indices >= 0).sum()),
        remembers_training=lineage.is_complete,
        speakers=_categorize_speakers(contents["speaker"], lineage, dataset, copied_speakers),
        clips_without_speaker=contents["speaker"].null_count,
        test_speakers=list(fold.test_speakers) if fold else None,
    )
    if not is_train_split:
        is_trained_video = pc.field("video").isin(train_contents["video"].drop_null().unique())
        # A training video in another container has another hash, and is recognized by its excluded clips.
        has_excluded_clip = pc.field("source").isin(excluded["source"].unique())
        contents = contents.filter(~(is_trained_video | has_excluded_clip))
    return ExclusionResult(contamination, excluded, contents["source"].unique().sort().to_pylist())


def _categorize_speakers(
    column: pa.ChunkedArray, lineage: TrainingLineage, dataset: Dataset, copied_speakers: set[str]
) -> dict[str, list[str]]:
    """Return the speakers in `column` by category. `copied_speakers` have a clip that was trained on."""
    speakers = set(column.drop_null().unique().to_pylist())
    seen_speakers = lineage.find_trained_speakers(speakers, dataset) | (speakers & copied_speakers)
    other_speakers = sort_alphabetically(speakers - seen_speakers)
    is_speaker_list_complete = lineage.is_complete and not lineage.get_contents("train")["speaker"].null_count
    return {
        "seen": sort_alphabetically(seen_speakers),
        "new": other_speakers if is_speaker_list_complete else [],
        "unknown": [] if is_speaker_list_complete else other_speakers,
    }
