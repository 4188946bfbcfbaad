"""The hyperparameters of a training run."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from lipreading.config import Modality
from lipreading.inference.inputs import AUDIO_WEIGHTS, WORD_BOUNDARIES, get_input_labels

_FINAL_LEARNING_RATE = 5e-6  # At the end of the cosine schedule.


@dataclass(frozen=True)
class Recipe:
    """Holds the hyperparameters of a run. The defaults disable every feature, and each preset defines its own recipes.

    `TrainConfig` documents the fields that have an option of the same name.
    """

    # Optimization.
    epochs: int = 30
    min_steps: int = 0  # A small corpus gets more epochs to reach this step count, unless --epochs is set.
    patience: int = 0  # Early stopping: epochs without improvement on val. 0 disables it.
    batch_size: int = 32
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    schedule: str = "constant"
    warmup: float = 0.0  # Fraction of the run.
    weight_decay: float = 0.0
    decay_steps: int = 0  # A longer run gets less weight decay, unless --weight-decay is set. 0 disables this.
    momentum: float = 0.0
    label_smoothing: float = 0.0
    audio_loss: float = 0.0  # The weight of the auxiliary loss, which predicts the audio units of each frame.
    encoder_rate: float = 1.0  # The learning rate of all layers but the classifier, relative to `learning_rate`.

    # Augmentation.
    mixup: float = 0.0
    wipe: float = 0.0
    mixup_by_movement: bool = False
    rare_speakers: int = 0  # Maximum extra uses per epoch, as a mixup partner, of a rare speaker's clip.
    shift: int = 0
    flip: bool = False
    warp: float = 0.0
    elastic: float = 0.0
    lighting: float = 0.0
    tone: float = 0.0
    noise: float = 0.0
    stretch: float = 0.0
    trim: float = 0.0
    time_mask: int = 0

    # Model inputs.
    modality: Modality = Modality.VIDEO
    audio_weights: bool = False
    word_boundaries: bool = False
    gaussian_weights: float = 0.0

    @property
    def auxiliary_inputs(self) -> tuple[str, ...]:
        """The names of the model inputs besides the cube, which a silent video does not provide."""
        is_enabled = {AUDIO_WEIGHTS: self.audio_weights, WORD_BOUNDARIES: self.word_boundaries}
        return tuple(name for name in is_enabled if is_enabled[name])

    @property
    def auxiliary_input_labels(self) -> list[str]:
        """The display names of the inputs that a silent video lacks, which are the value of the JSON key `uses`."""
        return get_input_labels(self.auxiliary_inputs, self.modality)

    def format_model_name(self, model_name: str) -> str:
        """Return `model_name` with the inputs that it reads besides the video, or instead of it."""
        if not self.modality.uses_video:
            return f"{model_name} on audio only"
        return " + ".join([model_name, *self.auxiliary_input_labels])

    def get_steps_per_epoch(self, clip_count: int) -> int:
        return math.ceil(clip_count / self.batch_size)

    def get_epoch_count(self, clip_count: int) -> int:
        """Return `epochs`, increased if needed so that training on `clip_count` clips takes at least `min_steps`."""
        return max(self.epochs, math.ceil(self.min_steps / self.get_steps_per_epoch(clip_count)))

    def get_scaled_weight_decay(self, clip_count: int) -> float:
        """Return `weight_decay`, reduced by the square root of the factor by which the run exceeds `decay_steps`.

        This is Loshchilov and Hutter's normalized weight decay.
        """
        step_count = self.epochs * self.get_steps_per_epoch(clip_count)
        if 0 < self.decay_steps < step_count:
            return self.weight_decay * math.sqrt(self.decay_steps / step_count)
        return self.weight_decay

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate at `progress`, which is just above 0 at the first step and 1 at the last."""
        if progress < self.warmup:
            return self.learning_rate * progress / self.warmup
        if self.schedule == "constant":
            return self.learning_rate
        final_rate = min(_FINAL_LEARNING_RATE, self.learning_rate)
        decay = (1 + math.cos(math.pi * (progress - self.warmup) / (1 - self.warmup))) / 2
        return final_rate + (self.learning_rate - final_rate) * decay

    def to_json(self) -> dict[str, Any]:
        """Return the `recipe` object of run.json."""
        return {
            "epochs": self.epochs,
            "min_steps": self.min_steps,
            "patience": self.patience,
            "batch_size": self.batch_size,
            "optimizer": self.optimizer,
            "learning_rate": self.learning_rate,
            "schedule": self.schedule,
            "warmup": self.warmup,
            "weight_decay": self.weight_decay,
            "decay_steps": self.decay_steps,
            "momentum": self.momentum,
            "label_smoothing": self.label_smoothing,
            "audio_loss": self.audio_loss,
            "encoder_rate": self.encoder_rate,
            "mixup": self.mixup,
            "wipe": self.wipe,
            "mixup_by_movement": self.mixup_by_movement,
            "rare_speakers": self.rare_speakers,
            "shift": self.shift,
            "flip": self.flip,
            "warp": self.warp,
            "elastic": self.elastic,
            "lighting": self.lighting,
            "tone": self.tone,
            "noise": self.noise,
            "stretch": self.stretch,
            "trim": self.trim,
            "time_mask": self.time_mask,
            "modality": str(self.modality),
            "audio_weights": self.audio_weights,
            "word_boundaries": self.word_boundaries,
            "gaussian_weights": self.gaussian_weights,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the recipe in `stored`, which has every key of `to_json`."""
        return cls(
            epochs=stored["epochs"],
            min_steps=stored["min_steps"],
            patience=stored["patience"],
            batch_size=stored["batch_size"],
            optimizer=stored["optimizer"],
            learning_rate=stored["learning_rate"],
            schedule=stored["schedule"],
            warmup=stored["warmup"],
            weight_decay=stored["weight_decay"],
            decay_steps=stored["decay_steps"],
            momentum=stored["momentum"],
            label_smoothing=stored["label_smoothing"],
            audio_loss=stored["audio_loss"],
            encoder_rate=stored["encoder_rate"],
            mixup=stored["mixup"],
            wipe=stored["wipe"],
            mixup_by_movement=stored["mixup_by_movement"],
            rare_speakers=stored["rare_speakers"],
            shift=stored["shift"],
            flip=stored["flip"],
            warp=stored["warp"],
            elastic=stored["elastic"],
            lighting=stored["lighting"],
            tone=stored["tone"],
            noise=stored["noise"],
            stretch=stored["stretch"],
            trim=stored["trim"],
            time_mask=stored["time_mask"],
            modality=Modality(stored["modality"]),
            audio_weights=stored["audio_weights"],
            word_boundaries=stored["word_boundaries"],
            gaussian_weights=stored["gaussian_weights"],
        )

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        """Return a copy in which the values of `overrides`, by stored key, replace this recipe's."""
        return self.from_json(self.to_json() | dict(overrides))
