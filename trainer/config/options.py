"""The options of `train`, for the command line and for Python. `--help` imports this module, so keep it light."""

import ast
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lipreading.config import MAX_FRAMES
from lipreading.utils.options import (
    Choice,
    Config,
    Converted,
    DelimitedText,
    Flag,
    Float,
    Integer,
    OptionalList,
    OptionalPath,
    OptionType,
    Text,
    declare_option,
)

_OPTIMIZATION = "Optimization"
_AUGMENTATION = "Augmentation"
_MODEL_INPUTS = "Model inputs"
_EXECUTION = "Execution"

_FRACTION = Float(0, 1, max_open=True)
_NON_NEGATIVE = Float(0)


class _ModelOptions(OptionType):
    """Accepts the keyword arguments of a model function, as a mapping or as repeated NAME=VALUE arguments."""

    is_repeatable = True

    def convert(self, value: Any) -> dict[str, Any]:
        try:
            # The round trip yields the values that a resumed run reads from run.json, such as lists for tuples.
            return dict(json.loads(json.dumps(value)))
        except ValueError, TypeError:
            raise ValueError("expected a mapping of JSON-serializable values") from None

    def parse_arguments(self, arguments: Sequence[str]) -> dict[str, Any] | None:
        model_options = {}
        for argument in arguments:
            try:
                name, literal = argument.split("=", 1)
                model_options[name] = ast.literal_eval(literal)
            except ValueError, SyntaxError:
                # The argument is not quoted, because it may be a URL with credentials.
                raise ValueError("expected NAME=VALUE with a Python literal, such as gru_units=256.") from None
        return model_options or None

    def format_arguments(self, value: dict[str, Any]) -> list[str]:
        return [f"{name}={item!r}" for name, item in value.items()]


class _SpeakerNames(OptionType):
    """Accepts a collection of speaker names or a comma-separated string, and returns the distinct names."""

    def convert(self, value: Any) -> list[str]:
        items = value if isinstance(value, list | tuple | set) else str(value).split(",")
        names = [str(item).strip() for item in items]
        if not any(names):
            raise ValueError("expected at least one speaker name, as in a,b")
        return list(dict.fromkeys(name for name in names if name))

    def format_arguments(self, value: list[str]) -> list[str]:
        return [",".join(value)]


def _declare_recipe_option(key: str, option_type: OptionType, section: str, help: str, **settings: Any) -> Any:
    """Return a field that overrides `key` of the run's stored recipe."""
    return declare_option(option_type, help, section=section, persisted_as=f"recipe.{key}", **settings)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(Config):
    """Holds the options of `train`. None means "not specified": the recipe or the existing run supplies the value."""

    model: OptionalPath = declare_option(
        Text(),
        "two-gru (the default), two-stream, motion-tcn, cnn3d-1 to -6, resnet18-gru, resnet18-dctcn, "
        "hourglass-gru or file.py:function.",
        metavar="NAME",
    )
    model_options: Converted[Mapping[str, Any] | None, dict[str, Any] | None] = declare_option(
        _ModelOptions(), "A keyword argument of the model function.", flag="--model-option", metavar="NAME=VALUE"
    )
    recipe: str | None = declare_option(
        Choice(["default", "new-faces", "published"]),
        "The base hyperparameters. By default, two-gru uses new-faces for a dataset with several speakers.",
    )
    init: OptionalPath = declare_option(Text(), "Initialize the weights from this run.", metavar="RUN")
    seed: int | None = declare_option(
        Integer(0, 2**31), "Seed of the data order, the augmentation and the initial weights.", default_text="0"
    )
    words: OptionalList = declare_option(
        DelimitedText(), "Train only on these words: a,b or @file or first:100 or every:2.", metavar="WHICH"
    )
    background: OptionalList = declare_option(
        DelimitedText(), "The words of the background class, in the syntax of --words.", metavar="WHICH"
    )
    characters: bool | None = declare_option(
        Flag(),
        "Transcribe sentences by character, so that the model can output words that are not in the train split.",
        negative_flag="--no-characters",
        default_text="no",
    )
    test_speakers: Converted[str | Sequence[str] | set[str] | None, list[str] | None] = declare_option(
        _SpeakerNames(), "Hold out these speakers, instead of using the dataset's stored splits.", metavar="A,B"
    )
    frames: int | None = declare_option(Integer(2, MAX_FRAMES), "Use only this many frames from each cube's center.")

    epochs: int | None = _declare_recipe_option(
        "epochs", Integer(1), _OPTIMIZATION, "Total number of epochs. A larger value extends a finished run."
    )
    patience: int | None = _declare_recipe_option(
        "patience", Integer(0), _OPTIMIZATION, "Stop after this many epochs without improvement on val. 0 disables it."
    )
    batch_size: int | None = _declare_recipe_option(
        "batch_size", Integer(1), _OPTIMIZATION, "Clips per step, summed over all devices."
    )
    optimizer: str | None = _declare_recipe_option(
        "optimizer", Choice(["adam", "adamw", "muon", "sgd"]), _OPTIMIZATION, "The optimizer."
    )
    learning_rate: float | None = _declare_recipe_option(
        "learning_rate", Float(0, min_open=True), _OPTIMIZATION, "The peak learning rate."
    )
    schedule: str | None = _declare_recipe_option(
        "schedule", Choice(["constant", "cosine"]), _OPTIMIZATION, "The learning rate schedule after the warmup."
    )
    warmup: float | None = _declare_recipe_option(
        "warmup", _FRACTION, _OPTIMIZATION, "Fraction of the run over which the learning rate increases."
    )
    weight_decay: float | None = _declare_recipe_option(
        "weight_decay", _NON_NEGATIVE, _OPTIMIZATION, "The weight decay coefficient."
    )
    momentum: float | None = _declare_recipe_option("momentum", _FRACTION, _OPTIMIZATION, "Nesterov momentum, for sgd.")
    label_smoothing: float | None = _declare_recipe_option(
        "label_smoothing", _FRACTION, _OPTIMIZATION, "Fraction of each target that is spread over all classes."
    )
    audio_loss: float | None = _declare_recipe_option(
        "audio_loss",
        _NON_NEGATIVE,
        _OPTIMIZATION,
        "Weight of an auxiliary loss that predicts each frame's audio. The model still reads silent video.",
        metavar="WEIGHT",
    )
    encoder_rate: float | None = _declare_recipe_option(
        "encoder_rate",
        Float(0, 1),
        _OPTIMIZATION,
        "With --init, multiply the learning rate of all layers but the classifier by this. 0 freezes them.",
        metavar="FACTOR",
    )

    mixup: float | None = _declare_recipe_option(
        "mixup", _NON_NEGATIVE, _AUGMENTATION, "The alpha of mixup. 0 disables it."
    )
    wipe: float | None = _declare_recipe_option(
        "wipe", Float(0, 1), _AUGMENTATION, "Probability that mixup uses a spatial mask, with one clip on each side."
    )
    mixup_by_movement: bool | None = _declare_recipe_option(
        "mixup_by_movement",
        Flag(),
        _AUGMENTATION,
        "Weight the mixup target toward the clip with more motion.",
        negative_flag="--no-mixup-by-movement",
    )
    rare_speakers: int | None = _declare_recipe_option(
        "rare_speakers",
        Integer(0, 1000),
        _AUGMENTATION,
        "Oversample speakers with few clips as mixup partners, on average up to this many times per clip and epoch.",
    )
    shift: int | None = _declare_recipe_option(
        "shift", Integer(0), _AUGMENTATION, "Random crop: translate each clip by up to this many pixels."
    )
    flip: bool | None = _declare_recipe_option(
        "flip", Flag(), _AUGMENTATION, "Flip half of the clips horizontally.", negative_flag="--no-flip"
    )
    warp: float | None = _declare_recipe_option(
        "warp", _FRACTION, _AUGMENTATION, "Random affine transform: scale, stretch and rotate by up to this fraction."
    )
    elastic: float | None = _declare_recipe_option(
        "elastic", _FRACTION, _AUGMENTATION, "Elastic deformation by about this fraction of the frame height."
    )
    lighting: float | None = _declare_recipe_option(
        "lighting", _NON_NEGATIVE, _AUGMENTATION, "Random gamma: the maximum absolute value of its logarithm."
    )
    tone: float | None = _declare_recipe_option(
        "tone", _FRACTION, _AUGMENTATION, "Random tone curve: vary the contrast of shadows, midtones and highlights."
    )
    noise: float | None = _declare_recipe_option(
        "noise", _NON_NEGATIVE, _AUGMENTATION, "Add pixel noise of up to this many gray levels."
    )
    stretch: float | None = _declare_recipe_option(
        "stretch", _FRACTION, _AUGMENTATION, "Speed perturbation by up to this fraction."
    )
    trim: float | None = _declare_recipe_option(
        "trim", _FRACTION, _AUGMENTATION, "Freeze up to this fraction of the frames at each end of a clip."
    )
    time_mask: int | None = _declare_recipe_option(
        "time_mask", Integer(0), _AUGMENTATION, "Mask up to this many consecutive frames."
    )

    modality: str | None = _declare_recipe_option(
        "modality",
        Choice(["video", "audio", "audio-visual"]),
        _MODEL_INPUTS,
        "What the model reads. Audio requires a dataset from `extract --audio`.",
        default_text="video",
    )
    gaussian_weights: float | None = _declare_recipe_option(
        "gaussian_weights",
        _NON_NEGATIVE,
        _MODEL_INPUTS,
        "Weight the frames by a Gaussian around the center frame. SIGMA is in frames.",
        metavar="SIGMA",
    )
    audio_weights: bool | None = _declare_recipe_option(
        "audio_weights", Flag(), _MODEL_INPUTS, "Scale each frame by its loudness.", negative_flag="--no-audio-weights"
    )
    word_boundaries: bool | None = _declare_recipe_option(
        "word_boundaries",
        Flag(),
        _MODEL_INPUTS,
        "Add an input that marks the frames inside the word.",
        negative_flag="--no-word-boundaries",
    )

    accept_changes: bool = declare_option(
        Flag(), "Resume from the next epoch even if the run's clips have changed.", default=False, section=_EXECUTION
    )
    allow_cpu: bool = declare_option(
        Flag(),
        "Train on the CPU if NVIDIA's driver is installed but no GPU initializes.",
        default=False,
        section=_EXECUTION,
    )
    distributed: bool = declare_option(
        Flag(),
        "Join the cluster that TF_CONFIG or Slurm defines. Workers listen on every interface, without authentication.",
        default=False,
        section=_EXECUTION,
    )
    precision: str = declare_option(
        Choice(["auto", "float32", "bfloat16", "float16"]), "The compute dtype.", default="auto", section=_EXECUTION
    )
    xla: bool | None = declare_option(
        Flag(),
        "Compile the training step with XLA.",
        negative_flag="--no-xla",
        default_text="on a GPU",
        section=_EXECUTION,
    )
    checkpoint_seconds: float = declare_option(
        _NON_NEGATIVE,
        "Interval between checkpoints, which bounds the work that a crash can lose.",
        default=60.0,
        section=_EXECUTION,
    )
