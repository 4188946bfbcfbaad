"""Classifies every clip of a split, and holds the per-clip predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lipreading.inference.abstention import AbstentionReason
from lipreading.inference.classification import Classifier
from lipreading.inference.model import Model
from trainer.data.auxiliary_inputs import read_auxiliary_inputs, select_rows
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.conditions import CLEAN_CONDITION, InputCondition
from trainer.evaluation.evaluator import ProgressCallback

BATCH_SIZE = 32
TOP_K = 5


class CalibrationSamples(NamedTuple):
    confidences: np.ndarray
    is_correct: np.ndarray


@dataclass(frozen=True, kw_only=True)
class ClipPredictions:
    """Holds a classifier's predictions for `clips`. Every sequence has one entry per clip, in stored order."""

    clips: ClipDataset
    columns: dict[str, list[Any]]  # The dataset's clip_id, source, label, speaker and time.
    true_class_ids: np.ndarray  # -1 for an out-of-vocabulary word.
    top_class_ids: np.ndarray  # Shape (clips, up to TOP_K), including the background class.
    top_probabilities: np.ndarray
    best_word_ids: np.ndarray  # The most probable class other than the background.
    best_word_probabilities: np.ndarray
    abstention_reasons: list[AbstentionReason | None]  # None for an accepted clip.

    @cached_property
    def is_correct(self) -> np.ndarray:
        return np.equal(self.top_class_ids[:, 0], self.true_class_ids)

    @cached_property
    def is_best_word_correct(self) -> np.ndarray:
        return np.equal(self.best_word_ids, self.true_class_ids)

    @cached_property
    def is_accepted(self) -> np.ndarray:
        return np.array([reason is None for reason in self.abstention_reasons])

    @cached_property
    def is_unknown(self) -> np.ndarray:
        return self.true_class_ids < 0

    @cached_property
    def is_background(self) -> np.ndarray:
        return np.equal(self.true_class_ids, len(self.clips.vocabulary.words))

    @cached_property
    def is_in_vocabulary(self) -> np.ndarray:
        return np.logical_not(self.is_unknown | self.is_background)

    @cached_property
    def calibration_samples(self) -> CalibrationSamples:
        """The clips that calibration is measured on. Out-of-vocabulary clips have no correct class, so are omitted."""
        has_class = ~self.is_unknown
        return CalibrationSamples(self.top_probabilities[has_class, 0], self.is_correct[has_class])

    @cached_property
    def predicted_labels(self) -> list[str]:
        return [self.clips.vocabulary.classes[class_id] for class_id in self.top_class_ids[:, 0]]


def classify_clips(
    model: Model, clips: ClipDataset, on_progress: ProgressCallback, condition: InputCondition = CLEAN_CONDITION
) -> ClipPredictions:
    """Return the predictions of `model` for all `clips`. Only the `TOP_K` classes of each are kept, to bound memory."""
    classifier = Classifier(model)
    columns = clips.read_columns(["clip_id", "source", "label", "speaker", "time", "lip_movement"]).to_pydict()
    lip_movements = condition.degrade_lip_movements(np.array(columns.pop("lip_movement")))
    auxiliary_inputs = read_auxiliary_inputs(clips, model.metadata.auxiliary_inputs)
    batches = clips.plan_sequential_batches(BATCH_SIZE)
    top_class_ids = []
    top_probabilities = []
    best_word_ids = []
    best_word_probabilities = []
    abstention_reasons: list[AbstentionReason | None] = []
    with_audio = model.metadata.modality.uses_audio and clips.dataset.has_audio
    for stored_inputs, rows in zip(clips.iter_input_batches(batches, with_audio), batches, strict=True):
        offset = len(abstention_reasons)
        inputs = condition.degrade_inputs(stored_inputs, rows) | select_rows(auxiliary_inputs, rows)
        batch = classifier.classify(inputs, lip_movements[offset : offset + len(rows)])
        class_ids = batch.get_top_classes(TOP_K)
        top_class_ids.append(class_ids)
        top_probabilities.append(np.take_along_axis(batch.probabilities, class_ids, 1))
        best_word_ids.append(batch.best_word_indices)
        best_word_probabilities.append(batch.confidence)
        abstention_reasons += batch.abstention_reasons
        on_progress(len(abstention_reasons), len(clips))
    return ClipPredictions(
        clips=clips,
        columns=columns,
        true_class_ids=clips.class_ids[clips.rows],
        top_class_ids=np.concatenate(top_class_ids),
        top_probabilities=np.concatenate(top_probabilities),
        best_word_ids=np.concatenate(best_word_ids),
        best_word_probabilities=np.concatenate(best_word_probabilities),
        abstention_reasons=abstention_reasons,
    )
