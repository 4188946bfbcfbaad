"""The built-in models of `--model`. To add one, write its backbone and add an entry to `PRESETS`."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from trainer.config.recipe import Recipe
from trainer.models import heads
from trainer.models.backbones import dctcn, motion, resnet
from trainer.models.backbones.cnn3d import POOL, build_cnn3d
from trainer.models.layers import Tensor


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Describes a model architecture, its options, and the recipes that train it."""

    backbone: Callable[..., Tensor]
    clip_head: Callable[..., Tensor]
    recipes: dict[str, Recipe]  # `new-faces` is the default if the train split has several speakers.
    # The default of each `--model-option`. The backbone and the head each receive the options that they declare.
    options: dict[str, Any] = field(default_factory=dict)
    supports_frame_outputs: bool = True
    # A new run copies these two into its `RunConfig`.
    flip_tta: bool = False
    prefers_later_epochs: bool = False

    def get_head(self, output_level: heads.OutputLevel) -> Callable[..., Tensor]:
        return heads.build_frame_head if output_level is heads.OutputLevel.FRAME else self.clip_head


_MOTION_TCN_RECIPE = Recipe(
    epochs=60,
    min_steps=500,
    optimizer="adamw",
    learning_rate=2e-3,
    schedule="cosine",
    warmup=0.04,
    weight_decay=0.1,
    label_smoothing=0.1,
    mixup=0.1,
    shift=4,
    flip=True,
    warp=0.12,
    lighting=0.3,
    stretch=0.1,
)
_TWO_STREAM_RECIPE = replace(
    _MOTION_TCN_RECIPE,
    epochs=50,
    min_steps=250,
    batch_size=64,
    optimizer="muon",
    learning_rate=3e-3,
    weight_decay=1.5,
    decay_steps=4000,
    elastic=0.035,
    lighting=0.0,
    tone=0.5,
    trim=0.3,
)
_TWO_GRU_RECIPE = replace(_TWO_STREAM_RECIPE, decay_steps=1000)
_NEW_FACES_RECIPE = replace(
    _TWO_GRU_RECIPE, mixup=0.8, wipe=0.6, mixup_by_movement=True, rare_speakers=8, noise=4.0, trim=0.2
)
_MOTION_OPTIONS = {"width": 256, "dropout": 0.25}

_CNN3D_RECIPES = {
    # The published SGD recipe needs thousands of steps per epoch, and stays at chance level on a small corpus.
    "default": Recipe(epochs=15, min_steps=600, learning_rate=5e-4, schedule="cosine", warmup=0.03),
    "published": Recipe(epochs=100, patience=5, optimizer="sgd", learning_rate=0.02),
}
# Maps each name to its kernel size and layer specs.
_CNN3D_ARCHITECTURES = {
    "cnn3d-1": (3, (16, POOL, 32, POOL, 64, POOL, 128)),
    "cnn3d-2": (2, (16, POOL, 32, POOL, 64, POOL, 128, POOL, 256)),
    "cnn3d-3": (2, (16, 16, POOL, 32, 32, POOL, 64, 64, POOL, 128, POOL, 256)),
    "cnn3d-4": (2, (16, POOL, 32, POOL, 64, POOL, 128, 256, 512, POOL)),
    "cnn3d-5": (2, (16, 16, POOL, 32, 32, POOL, 64, 64, POOL, 128, 128, POOL)),
    "cnn3d-6": (2, (32, POOL, 64, POOL, 128, POOL, 256, POOL, 512)),
}

# These models crop the central 88x88 pixels of 96x96, so `shift=4` is equivalent to the papers' random crop.
_LRW_RECIPE = Recipe(epochs=80, learning_rate=3e-4, schedule="cosine", shift=4, flip=True)
_FENG_2020_RECIPE = replace(_LRW_RECIPE, weight_decay=1e-4, mixup=0.2, label_smoothing=0.1)
_MA_2021_RECIPE = replace(_LRW_RECIPE, optimizer="adamw", weight_decay=0.01, mixup=0.4, time_mask=14)
# A smaller batch size and a warmup provide enough steps on a small corpus to converge.
_SMALL_CORPUS_OVERRIDES: dict[str, Any] = {"epochs": 30, "min_steps": 600, "batch_size": 16, "warmup": 0.05}

DEFAULT_MODEL = "two-gru"
CUSTOM_MODEL_RECIPES = {"default": _MOTION_TCN_RECIPE}  # AdamW suits more architectures than Muon does.
PRESETS = {
    "two-gru": Preset(
        backbone=motion.build_two_gru,
        clip_head=heads.build_center_weighted_head,
        recipes={"default": _TWO_GRU_RECIPE, "new-faces": _NEW_FACES_RECIPE},
        options=_MOTION_OPTIONS,
        flip_tta=True,
        prefers_later_epochs=True,
    ),
    "two-stream": Preset(
        backbone=motion.build_two_stream,
        clip_head=heads.build_mean_pooling_dropout_head,
        recipes={"default": _TWO_STREAM_RECIPE},
        options=_MOTION_OPTIONS,
        flip_tta=True,
    ),
    "motion-tcn": Preset(
        backbone=motion.build_motion_tcn,
        clip_head=heads.build_mean_pooling_dropout_head,
        recipes={"default": _MOTION_TCN_RECIPE},
        options=_MOTION_OPTIONS,
    ),
    **{
        name: Preset(
            backbone=partial(build_cnn3d, kernel_size=kernel_size, layer_specs=layer_specs),
            clip_head=heads.build_fully_connected_head,
            recipes=_CNN3D_RECIPES,
            supports_frame_outputs=False,
        )
        for name, (kernel_size, layer_specs) in _CNN3D_ARCHITECTURES.items()
    },
    "resnet18-gru": Preset(
        backbone=resnet.build_resnet18_gru,
        clip_head=heads.build_mean_pooling_head,
        recipes={"default": replace(_FENG_2020_RECIPE, **_SMALL_CORPUS_OVERRIDES), "published": _FENG_2020_RECIPE},
        options={"gru_units": 1024, "squeeze_excite": False},
    ),
    "hourglass-gru": Preset(
        backbone=resnet.build_hourglass_gru,
        clip_head=heads.build_mean_pooling_head,
        recipes={
            "default": replace(_FENG_2020_RECIPE, **_SMALL_CORPUS_OVERRIDES),
            "published": replace(_FENG_2020_RECIPE, batch_size=4),
        },
        options={"gru_units": 1024},
    ),
    "resnet18-dctcn": Preset(
        backbone=dctcn.build_resnet18_dctcn,
        clip_head=heads.build_mean_pooling_head,
        recipes={"default": replace(_MA_2021_RECIPE, **_SMALL_CORPUS_OVERRIDES), "published": _MA_2021_RECIPE},
        options={"width": 512, "growth": 384, "dropout": 0.2},
    ),
}
