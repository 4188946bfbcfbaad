"""Selects and applies the layer rewrites for an execution target."""

from enum import Enum, auto
from typing import Protocol

import keras

from lipreading.config import TaskType
from trainer.models.layers import MAX_UNROLLED_FRAMES
from trainer.models.presets import PRESETS
from trainer.models.rewrites.cpu import apply_cpu_rewrites
from trainer.models.rewrites.gpu import MAX_LONG_RUN_UNROLLED_FRAMES, apply_gpu_rewrites, fuse_bidirectional_grus
from trainer.models.rewrites.litert import apply_litert_rewrites


class RewriteTarget(Enum):
    """Identifies where and how a model will be executed."""

    DEFAULT = auto()  # Inference in TensorFlow, or training on a GPU without XLA.
    CPU_TRAINING = auto()
    GPU_XLA = auto()
    GPU_XLA_LONG_RUN = auto()  # Also unrolls the GRUs of a sentence model, which doubles the compilation time.
    LITERT = auto()


class ModelConfig(Protocol):
    """The fields of a run's configuration that select rewrites."""

    @property
    def model_name(self) -> str: ...

    @property
    def task_type(self) -> TaskType: ...

    @property
    def flip_tta(self) -> bool: ...


def rewrite_model(
    model: keras.Model, target: RewriteTarget, config: ModelConfig, temperature: float | None = None
) -> keras.Model:
    """Return a model that computes the outputs of `model` faster on `target`. The layers of `model` are modified.

    For `RewriteTarget.LITERT`, `model` is a saved inference model, and `temperature` is its calibration temperature.
    """
    if target is RewriteTarget.CPU_TRAINING:
        apply_cpu_rewrites(model)
    if config.model_name not in PRESETS:
        return model  # The remaining rewrites support only the layer arguments that presets use.
    match target:
        case RewriteTarget.DEFAULT | RewriteTarget.CPU_TRAINING:
            # On word clips, a fused GRU is traced sooner and is no slower on a CPU.
            if config.task_type is TaskType.CLASSIFICATION:
                fuse_bidirectional_grus(model, MAX_UNROLLED_FRAMES)
        case RewriteTarget.GPU_XLA:
            apply_gpu_rewrites(model, MAX_UNROLLED_FRAMES)
        case RewriteTarget.GPU_XLA_LONG_RUN:
            apply_gpu_rewrites(model, MAX_LONG_RUN_UNROLLED_FRAMES)
        case RewriteTarget.LITERT:
            return apply_litert_rewrites(model, config.flip_tta, temperature)
    return model
