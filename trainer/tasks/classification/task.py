"""The `Task` for datasets of single words."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError, NotFoundError
from trainer.config.recipe import Recipe
from trainer.data.vocabulary import Vocabulary
from trainer.tasks.base import Task, ValidationMetric, read_default_labels, validate_loader_words

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.collator import Collator
    from trainer.evaluation.evaluator import Evaluator
    from trainer.models.heads import OutputLevel
    from trainer.models.presets import Preset
    from trainer.runs.result import EpochRecord, RunResult
    from trainer.tasks.objective import Objective
    from trainer.tasks.validation import Validator


class ClassificationTask(Task):
    """Predicts one word for each clip of fixed length."""

    task_type = TaskType.CLASSIFICATION
    metric = ValidationMetric(name="top1", display_name="top-1", higher_is_better=True)
    sample_name = "clips"
    target_name = "clips"
    supports_flip_tta = True

    def build_vocabulary(
        self, labels: Sequence[str], words: str | None, background: str | None, is_character_level: bool
    ) -> Vocabulary:
        if is_character_level:
            raise InvalidArgumentError(
                "--characters requires a dataset of sentences, got one of single words. Use `extract --sentences`."
            )
        return Vocabulary.from_word_labels(labels, words, background)

    def build_loader_vocabulary(
        self, dataset: Dataset, words: Sequence[str] | None, is_character_level: bool = False
    ) -> Vocabulary:
        if is_character_level:
            raise InvalidArgumentError(
                f"characters=True requires a dataset of sentences, but {dataset.location} holds single words."
            )
        if words is None:
            return Vocabulary(tuple(read_default_labels(dataset)))
        validate_loader_words(words)
        missing_words = set(words) - set(dataset.read_index(["label"])["label"].unique().to_pylist())
        if missing_words:
            raise NotFoundError(
                f"{dataset.location} has no word {min(missing_words)!r}. `lipreading status` lists its words."
            )
        return Vocabulary(tuple(words))

    def validate_options(self, model_name: str, preset: Preset | None, recipe: Recipe) -> None:
        """Accept every preset and every recipe."""

    def get_output_level(self) -> OutputLevel:
        from trainer.models.heads import OutputLevel

        return OutputLevel.CLIP

    def create_collator(self, clips: ClipDataset, recipe: Recipe) -> Collator:
        from trainer.tasks.classification.collator import ClassificationCollator

        return ClassificationCollator(clips, recipe)

    def create_objective(self, recipe: Recipe) -> Objective:
        from trainer.tasks.classification.targets import ClassificationObjective

        return ClassificationObjective(recipe)

    def get_validator_class(self) -> type[Validator]:
        from trainer.tasks.classification.validation import ClassificationValidator

        return ClassificationValidator

    def create_evaluator(self) -> Evaluator:
        from trainer.tasks.classification.evaluation import ClassificationEvaluator

        return ClassificationEvaluator()

    def format_epoch_metrics(self, record: EpochRecord) -> list[str]:
        phrases = [f"top-1 {record['top1']:.1%}"]
        if record["val_top1"] is not None:
            phrases += [f"val loss {record['val_loss']:.3f}", f"val top-1 {record['val_top1']:.1%}"]
        return phrases

    def is_at_chance_level(self, result: RunResult, train_clips: ClipDataset, val_clips: ClipDataset | None) -> bool:
        """Return whether the accuracy is within two standard errors of always predicting the most frequent class."""
        if val_clips is None:
            clips = train_clips
            accuracy = result.history[-1]["top1"]
        else:
            clips = val_clips
            accuracy = self.get_validation_metric(result)
        majority_class_id = np.bincount(train_clips.class_ids[train_clips.rows]).argmax()
        majority_accuracy = float((clips.class_ids[clips.rows] == majority_class_id).mean())
        baseline = max(majority_accuracy, 1 / len(clips.vocabulary.classes))
        standard_error = math.sqrt(baseline * (1 - baseline) / len(clips))
        return accuracy is not None and accuracy < 1 and accuracy <= baseline + 2 * standard_error
