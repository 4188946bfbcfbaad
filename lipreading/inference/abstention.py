"""The rule that decides whether a prediction is accepted, or why the model abstains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from lipreading.errors import InvalidArgumentError

if TYPE_CHECKING:
    from lipreading.inference.metadata import ModelMetadata

OOD_HINT = (
    "To adapt the model to a speaker, extract a few of their sentences and fine-tune: "
    "`lipreading train DATASET NEW_RUN --init RUN`."
)


class AbstentionReason(StrEnum):
    """The values of the public field `doubt`, in order of precedence."""

    NO_AUDIO = "no_sound"
    STILL_LIPS = "still_lips"
    OUT_OF_DISTRIBUTION = "unfamiliar"
    OTHER_SPEECH = "other_speech"
    LOW_PROBABILITY = "low_probability"

    @property
    def description(self) -> str:
        return _DESCRIPTIONS[self]


_DESCRIPTIONS = {
    AbstentionReason.NO_AUDIO: "the audio is silent, and the lips cannot be read instead",
    AbstentionReason.STILL_LIPS: "the lips are still",
    AbstentionReason.OUT_OF_DISTRIBUTION: "the speaker is out of distribution",
    AbstentionReason.OTHER_SPEECH: "the speech is out of vocabulary",
    AbstentionReason.LOW_PROBABILITY: "the confidence is below the threshold",
}


@dataclass(frozen=True)
class AbstentionRule:
    threshold: float  # The minimum confidence of an accepted prediction.
    ood_threshold: float  # An additional minimum for an out-of-distribution speaker.

    @classmethod
    def from_metadata(cls, metadata: ModelMetadata, threshold: float | None = None) -> Self:
        """Create a model's rule. `threshold` overrides the calibrated threshold, but not `ood_threshold`."""
        ood_threshold = metadata.calibration.ood_threshold
        return cls(resolve_threshold(metadata, threshold), math.inf if ood_threshold is None else ood_threshold)

    def get_reason(
        self,
        confidence: float,
        *,
        is_ood: Callable[[], bool],
        has_no_input: bool = False,
        has_still_lips: bool = False,
        is_other_speech: bool = False,
    ) -> AbstentionReason | None:
        """Return the first reason to abstain from a prediction with `confidence`, or None to accept it.

        `is_ood` can be expensive, so it is called only if it affects the result.
        """
        if has_no_input:
            return AbstentionReason.NO_AUDIO
        if has_still_lips:
            return AbstentionReason.STILL_LIPS
        if confidence < self.ood_threshold and is_ood():
            return AbstentionReason.OUT_OF_DISTRIBUTION
        if is_other_speech:
            return AbstentionReason.OTHER_SPEECH
        if not confidence >= self.threshold:  # The negated comparison also rejects NaN.
            return AbstentionReason.LOW_PROBABILITY
        return None


def resolve_threshold(metadata: ModelMetadata, threshold: float | None) -> float:
    """Validate and return `threshold`, or return the model's calibrated threshold if it is None."""
    if threshold is None:
        return metadata.threshold
    if not 0 <= threshold <= 1:
        raise InvalidArgumentError(f"threshold must be a probability from 0 to 1, got {threshold}.")
    return threshold
