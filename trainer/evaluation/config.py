"""The options of `evaluate`. `--help` imports this module, so it must not import heavy libraries."""

import math
from contextlib import suppress
from dataclasses import dataclass

from lipreading.config import MAX_VIDEO_SECONDS
from lipreading.corpus.clip import SPLITS
from lipreading.errors import InvalidArgumentError
from lipreading.stages.config import InferenceConfig
from lipreading.utils.options import (
    Choice,
    Config,
    DelimitedText,
    Float,
    OptionalPath,
    Text,
    copy_option,
    declare_option,
)
from trainer.config.defaults import DEFAULT_LISTEN_SECONDS

_CLEAN_LEVEL = "clean"
_MAX_SNR_DB = 60


@dataclass(frozen=True)
class EvaluateConfig(Config):
    split: str = declare_option(Choice(SPLITS), "The split to evaluate on.", default="test")
    out: OptionalPath = declare_option(
        Text(), "The output directory.", metavar="DIRECTORY", default_text="RUN/evaluations/DATASET-SPLIT-ID"
    )
    listen_seconds: float = declare_option(
        Float(0),
        "Evaluate keyword spotting on this many seconds of the split's videos, if they are accessible.",
        default=DEFAULT_LISTEN_SECONDS,
    )
    grammar: OptionalPath = copy_option(InferenceConfig, "grammar", section=None)
    snr: str | None = declare_option(
        DelimitedText(),
        "Also evaluate in babble at these comma-separated signal-to-noise ratios in dB, such as clean,10,0,-5. "
        "An audio-visual run is also evaluated with each input alone.",
        metavar="LEVELS",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.listen_seconds > MAX_VIDEO_SECONDS:
            raise InvalidArgumentError(
                f"Invalid value for listen_seconds: expected at most {MAX_VIDEO_SECONDS}, got {self.listen_seconds:g}."
            )
        self.parse_snr_levels()

    def parse_snr_levels(self) -> dict[str, float]:
        """Return the decibels of each level of `snr`, by its text."""
        levels = [] if self.snr is None else [level.strip() for level in self.snr.split(",")]
        return {level: parse_snr_level(level) for level in levels}


def parse_snr_level(level: str) -> float:
    """Return the decibels of one `level` of --snr, which are infinite for clean audio."""
    if level == _CLEAN_LEVEL:
        return math.inf
    with suppress(ValueError):
        if abs(float(level)) <= _MAX_SNR_DB:
            return float(level)
    raise InvalidArgumentError(
        f"Invalid value for snr: expected {_CLEAN_LEVEL!r} or decibels from {-_MAX_SNR_DB} to {_MAX_SNR_DB}, "
        f"got {level!r}."
    )
