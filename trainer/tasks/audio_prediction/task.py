"""The `Task` of `lipreading pretrain`, for any dataset that has audio."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidArgumentError
from trainer.config.recipe import Recipe
from trainer.data.vocabulary import Vocabulary
from trainer.tasks.base import Task, ValidationMetric

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.collator import Collator
    from trainer.evaluation.evaluator import Evaluator
    from trainer.models.heads import OutputLevel
    from trainer.models.presets import Preset
    from trainer.runs.config import RunConfig
    from trainer.runs.result import EpochRecord, RunResult
    from trainer.tasks.objective import Objective
    from trainer.tasks.validation import Validator

_MAX_WINDOW_FRAMES = 32  # The longest window whose GRU is unrolled.
_EPOCH_COUNT_MULTIPLIER = 0.6


class AudioPredictionTask(Task):
    """Predicts the audio units of each frame of a window. It ignores the labels of a dataset."""

    task_type = TaskType.AUDIO_PREDICTION
    metric = ValidationMetric(name="unit_accuracy", display_name="unit accuracy", higher_is_better=True)
    sample_name = "clips"
    target_name = "clips"
    supports_flip_tta = False
    uses_labels = False

    def validate_dataset(self, dataset: Dataset) -> None:
        dataset.require_audio("pretrain")

    def build_vocabulary(
        self, labels: Sequence[str], words: str | None, background: str | None, is_character_level: bool
    ) -> Vocabulary:
        from trainer.data.audio_units import list_unit_names

        return Vocabulary(list_unit_names())

    def build_loader_vocabulary(
        self, dataset: Dataset, words: Sequence[str] | None, is_character_level: bool = False
    ) -> Vocabulary:
        return self.build_vocabulary([], None, None, is_character_level)

    def adjust_recipe(self, recipe: Recipe) -> Recipe:
        return replace(
            recipe,
            epochs=round(_EPOCH_COUNT_MULTIPLIER * recipe.epochs),
            label_smoothing=0.0,
            audio_loss=0.0,
            trim=0.0,  # A frozen frame does not show its audio.
        )

    def validate_options(self, model_name: str, preset: Preset | None, recipe: Recipe) -> None:
        if preset and not preset.supports_frame_outputs:
            raise InvalidArgumentError(
                f"--model {model_name} has one output per clip, so it cannot predict each frame's audio. "
                "Choose another."
            )
        if recipe.auxiliary_inputs or recipe.gaussian_weights:
            raise InvalidArgumentError(
                "--init is a run with --word-boundaries, --audio-weights or --gaussian-weights, which `pretrain` does "
                "not support. Choose another run."
            )

    def get_window_frame_count(self, train_clips: ClipDataset) -> int:
        return min(int(train_clips.frame_counts[train_clips.rows].max()), _MAX_WINDOW_FRAMES)

    def get_epoch_coverage(self, train_clips: ClipDataset) -> float:
        frame_counts = train_clips.frame_counts[train_clips.rows]
        return float(np.minimum(frame_counts, _MAX_WINDOW_FRAMES).sum() / frame_counts.sum())

    def get_output_level(self) -> OutputLevel:
        from trainer.models.heads import OutputLevel

        return OutputLevel.FRAME

    def create_collator(self, clips: ClipDataset, recipe: Recipe) -> Collator:
        from trainer.tasks.audio_prediction.collator import WindowCollator

        return WindowCollator(clips, self.get_window_frame_count(clips))

    def create_objective(self, recipe: Recipe) -> Objective:
        from trainer.tasks.audio_prediction.targets import AudioPredictionObjective

        return AudioPredictionObjective(recipe)

    def get_validator_class(self) -> type[Validator]:
        from trainer.tasks.audio_prediction.validation import AudioPredictionValidator

        return AudioPredictionValidator

    def create_evaluator(self) -> Evaluator:
        raise IncompatibleError(
            "This run is a pretrained encoder, which reads no words. `pretrain` prints its score on val.\n"
            "To evaluate it on labeled clips, first pass it to `lipreading train --init`."
        )

    def format_classes(self, config: RunConfig) -> str:
        return f"with {len(config.vocabulary.classes):,} audio units"

    def format_epoch_metrics(self, record: EpochRecord) -> list[str]:
        phrases = [f"unit accuracy {record['top1']:.1%}"]
        if record["val_loss"] is not None:
            phrases += [f"val loss {record['val_loss']:.3f}", f"val unit accuracy {record['val_unit_accuracy']:.1%}"]
        return phrases

    def is_at_chance_level(self, result: RunResult, train_clips: ClipDataset, val_clips: ClipDataset | None) -> bool:
        """Return whether the training loss is no lower than that of a uniform prediction."""
        from trainer.data.audio_units import UNITS_PER_GROUP

        return bool(result.history[-1]["loss"] >= np.log(UNITS_PER_GROUP))
