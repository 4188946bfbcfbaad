"""The interface through which training, evaluation and comparison use a task.

To add a task, subclass `Task` in a new subpackage and list it in `trainer.tasks.registry`. Its methods import their
heavy dependencies lazily, so that looking up a task does not load TensorFlow.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError, InvalidInputError
from trainer.config.recipe import Recipe
from trainer.data.vocabulary import Vocabulary, read_train_labels
from trainer.runs.train_state import SCORE_KEY

if TYPE_CHECKING:
    import keras

    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.collator import Collator
    from trainer.evaluation.evaluator import Evaluator
    from trainer.models.heads import OutputLevel
    from trainer.models.presets import Preset
    from trainer.runs.config import RunConfig
    from trainer.runs.result import EpochRecord, RunResult
    from trainer.tasks.objective import Objective
    from trainer.tasks.validation import Validator


@dataclass(frozen=True)
class ValidationMetric:
    """Describes the metric that selects the best epoch. Its values are fractions from 0 to 1."""

    name: str  # The key in the JSON output of `evaluate` and `compare`.
    display_name: str
    higher_is_better: bool

    @property
    def history_key(self) -> str:
        return f"val_{self.name}"

    def to_history_entries(self, value: float | None) -> dict[str, float | None]:
        """Return the entries of an epoch record for the metric's `value`: the value, and the model selection score."""
        if value is None or self.higher_is_better:
            return {SCORE_KEY: value, self.history_key: value}
        score = 1 - value
        return {SCORE_KEY: score, self.history_key: 1 - score}  # Derived from `score`, so that both round alike.


class Task(ABC):
    """Defines what a model predicts from a cube, and how that is trained, validated and evaluated."""

    task_type: ClassVar[TaskType]
    metric: ClassVar[ValidationMetric]
    sample_name: ClassVar[str]  # The plural noun for the rows of a dataset, in messages.
    target_name: ClassVar[str]  # The plural noun for the units over which `metric` is averaged.
    supports_flip_tta: ClassVar[bool]
    # Whether the classes come from labels. Only then is a finished run calibrated, and given an OOD detector.
    uses_labels: ClassVar[bool] = True
    ood_segments_per_clip: ClassVar[int] = 1  # Segments sampled from a clip to fit the detector. 1 is the whole clip.

    # Planning a run.

    def validate_dataset(self, dataset: Dataset) -> None:
        """Raise `InvalidInputError` if `dataset` lacks what the targets are made from."""
        dataset.require_labels("train")

    @abstractmethod
    def build_vocabulary(
        self, labels: Sequence[str], words: str | None, background: str | None, is_character_level: bool
    ) -> Vocabulary:
        """Return the classes for the train split's `labels` and the options --words, --background and --characters."""

    @abstractmethod
    def build_loader_vocabulary(
        self, dataset: Dataset, words: Sequence[str] | None, is_character_level: bool = False
    ) -> Vocabulary:
        """Return the classes of `make_feed` and `ClipLoader`: `words`, or by default those of the train split."""

    def adjust_recipe(self, recipe: Recipe) -> Recipe:
        """Return a preset's `recipe` adapted to this task. The user's options are applied afterward."""
        return recipe

    @abstractmethod
    def validate_options(self, model_name: str, preset: Preset | None, recipe: Recipe) -> None:
        """Raise `InvalidArgumentError` if this task does not support `preset` or a feature that `recipe` enables."""

    def get_window_frame_count(self, train_clips: ClipDataset) -> int | None:
        """Return the input length of the saved model, or None if it is the frame count of the cubes."""
        return None

    def get_epoch_coverage(self, train_clips: ClipDataset) -> float:
        """Return the fraction of the frames of `train_clips` that one epoch trains on."""
        return 1.0

    # Training and evaluation.

    @abstractmethod
    def get_output_level(self) -> OutputLevel:
        """Return the level at which the model predicts, which selects its head."""

    def build_model(
        self, config: RunConfig, dtype_policy: str = "float32", frame_count: int | None = None
    ) -> keras.Model:
        """Return the training model of `config` with new weights. `frame_count` overrides its input length."""
        from trainer.models.builder import build_model
        from trainer.models.inputs import get_input_shape

        return build_model(
            config.model_name,
            get_input_shape(config.cube_settings, config.recipe, frame_count or config.window_frame_count),
            len(config.vocabulary.classes),
            config.model_options,
            output_level=self.get_output_level(),
            modality=config.recipe.modality,
            gaussian_sigma=config.recipe.gaussian_weights,
            dtype_policy=dtype_policy,
        )

    @abstractmethod
    def create_collator(self, clips: ClipDataset, recipe: Recipe) -> Collator:
        """Return the collator that assembles training batches from `clips`."""

    @abstractmethod
    def create_objective(self, recipe: Recipe) -> Objective:
        """Return the objective that computes the inputs, the targets and the loss of a batch."""

    @abstractmethod
    def get_validator_class(self) -> type[Validator]:
        """Return the class that computes `metric` on the val split."""

    @abstractmethod
    def create_evaluator(self) -> Evaluator:
        """Return the evaluator that `lipreading evaluate` runs."""

    # Reporting.

    def get_validation_metric(self, result: RunResult) -> float | None:
        """Return the value of `metric` at the best epoch of `result`, or None if there is none."""
        return result.get_best_metric(self.metric.history_key)

    def format_classes(self, config: RunConfig) -> str:
        """Return the phrase that follows the clip count in the first message of a run, such as "of 51 words"."""
        vocabulary = config.vocabulary
        return f"of {len(vocabulary.words):,} {'characters' if vocabulary.is_character_level else 'words'}"

    @abstractmethod
    def format_epoch_metrics(self, record: EpochRecord) -> list[str]:
        """Return the phrases that follow the loss in the summary of the epoch `record`."""

    @abstractmethod
    def is_at_chance_level(self, result: RunResult, train_clips: ClipDataset, val_clips: ClipDataset | None) -> bool:
        """Return whether a finished run is no better than a trivial baseline. `val_clips` is None if too few."""


def read_default_labels(dataset: Dataset) -> list[str]:
    """Return the labels of the train split, which are the default of a loader's `words`. Raise if there are none."""
    labels = read_train_labels(dataset)
    if not labels:
        raise InvalidInputError(f"{dataset.location} has no train clips to derive the classes from. Pass `words`.")
    return labels


def validate_loader_words(words: Sequence[str]) -> None:
    if isinstance(words, str) or not words or len(set(words)) < len(words):
        raise InvalidArgumentError(f"`words` must be a non-empty list that names each word once, got {words!r}.")
