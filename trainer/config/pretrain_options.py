"""The options of `pretrain`, which are those of `train` that do not involve labels or augmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lipreading.utils.options import Config, Converted, OptionalPath, copy_option
from trainer.config.options import TrainConfig


@dataclass(frozen=True, kw_only=True)
class PretrainConfig(Config):
    """Holds the options of `pretrain`. None means "not specified", as in `TrainConfig`."""

    model: OptionalPath = copy_option(
        TrainConfig,
        "model",
        help="two-gru (the default), two-stream, motion-tcn, resnet18-gru, resnet18-dctcn, hourglass-gru "
        "or file.py:function.",
    )
    model_options: Converted[Mapping[str, Any] | None, dict[str, Any] | None] = copy_option(
        TrainConfig, "model_options"
    )
    init: OptionalPath = copy_option(TrainConfig, "init")
    seed: int | None = copy_option(TrainConfig, "seed")
    test_speakers: Converted[str | Sequence[str] | set[str] | None, list[str] | None] = copy_option(
        TrainConfig, "test_speakers"
    )
    frames: int | None = copy_option(TrainConfig, "frames")

    epochs: int | None = copy_option(TrainConfig, "epochs")
    patience: int | None = copy_option(TrainConfig, "patience")
    batch_size: int | None = copy_option(TrainConfig, "batch_size")
    optimizer: str | None = copy_option(TrainConfig, "optimizer")
    learning_rate: float | None = copy_option(TrainConfig, "learning_rate")
    weight_decay: float | None = copy_option(TrainConfig, "weight_decay")

    accept_changes: bool = copy_option(TrainConfig, "accept_changes")
    allow_cpu: bool = copy_option(TrainConfig, "allow_cpu")
    distributed: bool = copy_option(TrainConfig, "distributed")
    precision: str = copy_option(TrainConfig, "precision")
    xla: bool | None = copy_option(TrainConfig, "xla")
    checkpoint_seconds: float = copy_option(TrainConfig, "checkpoint_seconds")

    def to_train_config(self) -> TrainConfig:
        return TrainConfig(**{name: getattr(self, name) for name in self.get_option_specs()})
