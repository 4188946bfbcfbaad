"""The configuration of a run: its model, recipe and data selection."""

from dataclasses import dataclass, field
from typing import Any

from lipreading.config import CubeSettings, TaskType
from trainer.config.recipe import Recipe
from trainer.data.audio_units import AudioCodebook
from trainer.data.folds import Fold
from trainer.data.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """Holds the resolved settings of a run. A later `train` can change only the epoch count and `data_fingerprint`."""

    is_pretrained: bool = False  # Whether the run predicts audio, instead of the labels of its dataset.
    model_name: str  # A preset, or the absolute form of "file.py:function".
    model_options: dict[str, Any] = field(default_factory=dict)
    recipe_name: str
    recipe: Recipe
    seed: int = 0
    cube_settings: CubeSettings
    vocabulary: Vocabulary
    data_fingerprint: str  # Hash of the train and val shards. It identifies the clips until the manifest is written.
    init_run: str | None = None  # The run that supplied the initial weights.
    word_selection: list[str | None] | None = None  # The unresolved values of --words and --background.
    flip_tta: bool = False  # Whether the saved model averages its outputs for a clip and its horizontal flip.
    prefers_later_epochs: bool = False  # Whether an earlier epoch is selected only if it is significantly better.
    window_frame_count: int | None = None  # Input length of the saved model, for cubes of variable length.
    test_speakers: list[str] | None = None  # None if the run uses the dataset's stored splits.
    val_speakers: list[str] | None = None  # None if the fold has too few speakers to hold any out for validation.
    frame_count: int | None = None  # Center frames used from longer cubes. If set, it equals `cube_settings.frames`.
    audio_codebook: AudioCodebook | None = None  # Defines the targets of pretraining and of the auxiliary loss.

    @property
    def task_type(self) -> TaskType:
        return TaskType.AUDIO_PREDICTION if self.is_pretrained else self.cube_settings.task_type

    @property
    def command_name(self) -> str:
        """The command that creates and resumes the run."""
        return "pretrain" if self.is_pretrained else "train"

    @property
    def fold(self) -> Fold | None:
        return Fold(self.test_speakers, self.val_speakers) if self.test_speakers else None
