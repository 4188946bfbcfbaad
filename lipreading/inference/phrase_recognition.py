"""Phrase recognition: ranks the phrases of a profile for each utterance."""

from typing import TYPE_CHECKING

import numpy as np

from lipreading.errors import InvalidArgumentError, InvalidInputError
from lipreading.inference.backends.profile import ProfileModel
from lipreading.inference.base import Predictor
from lipreading.inference.inputs import get_row_pixels
from lipreading.inference.phrases.activity import find_speech
from lipreading.inference.phrases.encoding import encode_clip
from lipreading.inference.phrases.matcher import Completeness
from lipreading.inference.phrases.templates import build_template
from lipreading.inference.results import Prediction

if TYPE_CHECKING:
    from lipreading.features.cube import Cube
    from lipreading.inference.abstention import AbstentionReason
    from lipreading.table.shard import Row

EMPTY_PROFILE_MESSAGE = "The profile has no examples. Add some with `lipreading enroll` or `lipreading serve`."


class PhraseRecognizer(Predictor):
    """Predicts one enrolled phrase for each variable-length cube."""

    model: ProfileModel

    def validate_word_options(self, at: float | None, duration: float | None) -> None:
        if at is not None or duration is not None:
            raise InvalidArgumentError(
                "--at and --duration locate a single word, but a profile reads the whole video. Omit them."
            )

    def predict(self, cube: Cube, duration: float | None = None) -> Prediction:
        self.validate_word_options(at=None, duration=duration)
        return self.predict_partial(cube)[0]

    def predict_partial(self, cube: Cube) -> tuple[Prediction, Completeness]:
        """Return the prediction for `cube`, and whether `cube` is a whole phrase or the start of a longer phrase."""
        ranking, reason, completeness = self._recognize(cube.pixels)
        return Prediction(ranking, reason, cube), completeness

    def predict_row(self, row: Row) -> Row:
        ranking, reason, _ = self._recognize(get_row_pixels(row, self.metadata.cube.shape[1:]))
        text, probability = ranking[0]
        return {"time": row["time"], "word": text, "probability": probability, "doubt": reason}

    def _recognize(self, pixels: np.ndarray) -> tuple[list[tuple[str, float]], AbstentionReason | None, Completeness]:
        if not self.model.phrases:
            raise InvalidInputError(EMPTY_PROFILE_MESSAGE)
        frame_shape = self.metadata.cube.shape[1:]
        if pixels.dtype != np.uint8 or pixels.shape[1:] != frame_shape or not len(pixels):
            raise InvalidArgumentError(
                f"This profile requires uint8 frames of shape {frame_shape}, got {pixels.dtype} {pixels.shape}."
            )
        clip = encode_clip(self.model.encoder, pixels, self.metadata.cube)
        probabilities, completeness = self.model.matcher.match(build_template(clip))
        has_still_lips = not find_speech(clip.speeds)
        if has_still_lips:  # The match is noise, so its probabilities only preserve the ranking.
            probabilities = 0.01 * probabilities
        pairs = zip(self.metadata.words, probabilities[:-1].tolist(), strict=True)
        ranking = sorted(pairs, key=lambda pair: -pair[1])
        confidence = ranking[0][1]
        reason = self._abstention_rule.get_reason(
            confidence,
            is_ood=lambda: False,
            has_still_lips=has_still_lips,
            is_other_speech=confidence < min(self.threshold, probabilities[-1]),
        )
        return ranking, reason, completeness
