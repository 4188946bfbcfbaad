"""The `Task` for datasets of sentences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lipreading.config import TaskType
from lipreading.corpus.clip import BACKGROUND_LABEL
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from trainer.config.recipe import Recipe
from trainer.data.vocabulary import Vocabulary
from trainer.runs.train_state import SCORE_KEY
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

_BATCH_SIZE_DIVISOR = 4  # A sentence costs about as much compute as this many word clips.
_EPOCH_COUNT_MULTIPLIER = 0.7  # Fewer epochs suffice, because every frame of a sentence has a target.
_STRETCH_FACTOR = 2  # The speaking rate varies more within a sentence than between clips of one word.
_MIN_WORD_ACCURACY = 0.02  # A lower validation score is reported as chance level.


class TranscriptionTask(Task):
    """Predicts a token or the blank for each frame of a clip of any length."""

    task_type = TaskType.TRANSCRIPTION
    metric = ValidationMetric(name="wer", display_name="word error", higher_is_better=False)
    sample_name = "sentences"
    target_name = "words"
    supports_flip_tta = False
    ood_segments_per_clip = 4

    def build_vocabulary(
        self, labels: Sequence[str], words: str | None, background: str | None, is_character_level: bool
    ) -> Vocabulary:
        if background:
            raise InvalidArgumentError(
                f"--background is for single words, got {background!r} for a dataset of sentences. Omit it: "
                "every word that --words excludes is already background."
            )
        return Vocabulary.from_sentence_labels(labels, words, is_character_level)

    def build_loader_vocabulary(
        self, dataset: Dataset, words: Sequence[str] | None, is_character_level: bool = False
    ) -> Vocabulary:
        if words is None:
            return Vocabulary.from_sentence_labels(read_default_labels(dataset), None, is_character_level)
        if is_character_level:
            raise InvalidArgumentError(f"characters=True covers every word, so it takes no `words`, got {words!r}.")
        validate_loader_words(words)
        # `words` are not checked against the dataset, because a test split may lack some words of the model.
        return Vocabulary((*words, BACKGROUND_LABEL))

    def adjust_recipe(self, recipe: Recipe) -> Recipe:
        return replace(
            recipe,
            batch_size=max(recipe.batch_size // _BATCH_SIZE_DIVISOR, 1),
            epochs=round(_EPOCH_COUNT_MULTIPLIER * recipe.epochs),
            trim=0.0,  # Trimming would remove words that the label contains.
            stretch=_STRETCH_FACTOR * recipe.stretch,
        )

    def validate_options(self, model_name: str, preset: Preset | None, recipe: Recipe) -> None:
        if preset and not preset.supports_frame_outputs:
            raise InvalidArgumentError(
                f"--model {model_name} has one output per clip, so it cannot transcribe sentences. Choose another."
            )
        unsupported_options = {
            "--trim": recipe.trim,
            "--gaussian-weights": recipe.gaussian_weights,
            "--audio-weights": recipe.audio_weights,
            "--word-boundaries": recipe.word_boundaries,
        }
        for option, value in unsupported_options.items():
            if value:
                raise InvalidArgumentError(
                    f"{option} is for single words, got {value} for a dataset of sentences. Disable it."
                )

    def get_window_frame_count(self, train_clips: ClipDataset) -> int | None:
        from trainer.data.sequence_labels import SequenceLabels

        return SequenceLabels(train_clips).get_window_frame_count()

    def get_output_level(self) -> OutputLevel:
        from trainer.models.heads import OutputLevel

        return OutputLevel.FRAME

    def create_collator(self, clips: ClipDataset, recipe: Recipe) -> Collator:
        from trainer.tasks.transcription.collator import TranscriptionCollator

        return TranscriptionCollator(clips)

    def create_objective(self, recipe: Recipe) -> Objective:
        from trainer.tasks.transcription.targets import TranscriptionObjective

        return TranscriptionObjective(recipe)

    def get_validator_class(self) -> type[Validator]:
        from trainer.tasks.transcription.validation import TranscriptionValidator

        return TranscriptionValidator

    def create_evaluator(self) -> Evaluator:
        from trainer.tasks.transcription.evaluation import TranscriptionEvaluator

        return TranscriptionEvaluator()

    def format_epoch_metrics(self, record: EpochRecord) -> list[str]:
        return [] if record["val_wer"] is None else [f"val word error {record['val_wer']:.1%}"]

    def is_at_chance_level(self, result: RunResult, train_clips: ClipDataset, val_clips: ClipDataset | None) -> bool:
        return val_clips is not None and (result.get_best_metric(SCORE_KEY) or 0) < _MIN_WORD_ACCURACY
