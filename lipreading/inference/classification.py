"""Word classification: ranks the words of a model for each cube."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lipreading.config import MIN_LIP_MOTION
from lipreading.errors import InvalidArgumentError, Rejected, RejectReason
from lipreading.inference.abstention import AbstentionReason
from lipreading.inference.base import Predictor
from lipreading.inference.inputs import AUDIO, CUBE, Inputs, build_inputs, get_word_span
from lipreading.inference.modalities import find_visible_frames, validate_audio
from lipreading.inference.model import PROBABILITIES
from lipreading.inference.ood import MAX_IN_DISTRIBUTION_SCORE
from lipreading.inference.results import Prediction

if TYPE_CHECKING:
    from lipreading.features.cube import Cube
    from lipreading.table.shard import Row


@dataclass(frozen=True)
class ClassificationBatch:
    """The results for a batch of clips."""

    words: tuple[str, ...]  # The first classes of the vocabulary. A further class is the background.
    probabilities: np.ndarray  # (clips, classes), in vocabulary order.
    abstention_reasons: list[AbstentionReason | None]  # None for an accepted clip.

    @property
    def best_word_indices(self) -> np.ndarray:
        """The index in `words` of each clip's most probable word, which is never the background class."""
        return np.asarray(self.probabilities[:, : len(self.words)].argmax(axis=1))

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each clip's most probable word."""
        return np.asarray(self.probabilities[:, : len(self.words)].max(axis=1))

    def get_top_classes(self, count: int | None = None) -> np.ndarray:
        """Return the `count` most probable class indices of each clip, including the background class."""
        return np.argsort(-self.probabilities, axis=1, kind="stable")[:, :count].copy()

    def rank_words(self, index: int) -> list[tuple[str, float]]:
        """Return every word with its probability for the clip at `index`, the most probable first."""
        pairs = zip(self.words, self.probabilities[index].tolist(), strict=False)
        return sorted(pairs, key=lambda pair: -pair[1])


class Classifier(Predictor):
    """Predicts one word for each fixed-length cube."""

    def validate_word_options(self, at: float | None, duration: float | None) -> None:
        """Accept both options."""

    def predict(self, cube: Cube, duration: float | None = None) -> Prediction:
        word_start, word_end = get_word_span(cube.time, duration)
        row = {
            "cube": cube.pixels,
            "time": cube.time,
            "word_start": word_start,
            "word_end": word_end,
            "audio_weights": cube.audio_weights,
            "lip_movement": cube.lip_movement,
            AUDIO: cube.audio,
        }
        if not self.has_required_inputs(row):
            raise InvalidArgumentError("This model requires word boundaries. Specify the word's --duration.")
        self._validate_cubes(cube.pixels[None])  # `classify_rows` would crop a cube that has too many frames.
        batch = self.classify_rows([row])
        return Prediction(batch.rank_words(0), batch.abstention_reasons[0], cube)

    def predict_row(self, row: Row) -> Row | Rejected:
        if not self.has_required_inputs(row):
            detail = "the model requires word boundaries, so list the word's start and end"
            return Rejected(RejectReason.NO_DURATION, detail)
        batch = self.classify_rows([row])
        return {
            "time": row["time"],
            "word": batch.words[batch.best_word_indices[0]],
            "probability": float(batch.confidence[0]),
            "doubt": batch.abstention_reasons[0],
        }

    def has_required_inputs(self, row: Row) -> bool:
        """Return whether the dataset `row` has word boundaries, or the model does not require them."""
        return not self.metadata.requires_word_boundaries or row["word_start"] is not None

    def classify_rows(self, rows: Sequence[Row]) -> ClassificationBatch:
        """Classify dataset `rows`. A cube with more frames than the model takes is cropped to its center frames."""
        lip_movement = np.array([row["lip_movement"] for row in rows])
        return self.classify(build_inputs(rows, self.metadata.cube.shape), lip_movement)

    def classify(self, inputs: Inputs, lip_movement: np.ndarray) -> ClassificationBatch:
        """Classify a batch of `inputs`, with one `lip_movement` for each clip. Inputs that are not used are ignored."""
        lip_movement = np.asarray(lip_movement)
        self._validate_inputs(inputs, lip_movement)
        cubes = inputs[CUBE]
        words = self.metadata.words
        if not len(cubes):
            return ClassificationBatch(words, np.zeros((0, len(self.metadata.vocabulary)), np.float32), [])

        auxiliary_inputs = {name: np.asarray(inputs[name], np.float32) for name in self.metadata.auxiliary_inputs}
        has_audio = np.zeros(len(cubes), bool)
        if self.metadata.modality.uses_audio and AUDIO in inputs:
            auxiliary_inputs[AUDIO] = inputs[AUDIO]
            has_audio = inputs[AUDIO].any(axis=(1, 2))
        outputs = self.model.predict({CUBE: cubes, **auxiliary_inputs})[PROBABILITIES]
        is_visible = find_visible_frames(cubes, self.metadata.modality)
        has_video = is_visible.any(axis=1)
        # The output for still lips is noise. Mixing it with a uniform distribution lowers the confidence, and
        # preserves the ranking.
        has_still_lips = has_video & (lip_movement < MIN_LIP_MOTION)
        probabilities = np.where(has_still_lips[:, None], 0.99 / outputs.shape[1] + 0.01 * outputs, outputs)

        is_ood = self._detect_ood(cubes) & is_visible.all(axis=1)
        is_background = probabilities.argmax(axis=1) >= len(words)
        reasons = [
            self._abstention_rule.get_reason(
                confidence,
                is_ood=partial(is_ood.item, index),
                has_no_input=not (has_video[index] or has_audio[index]),
                has_still_lips=has_still_lips[index],
                is_other_speech=is_background[index],
            )
            for index, confidence in enumerate(probabilities[:, : len(words)].max(axis=1))
        ]
        return ClassificationBatch(words, probabilities, reasons)

    def _detect_ood(self, cubes: np.ndarray) -> np.ndarray:
        detector = self.metadata.ood_detector
        if detector is None:
            return np.zeros(len(cubes), bool)
        return detector.score_cubes(cubes) > MAX_IN_DISTRIBUTION_SCORE

    def _validate_cubes(self, cubes: np.ndarray) -> None:
        expected_shape = self.metadata.cube.shape
        if cubes.dtype != np.uint8 or cubes.shape[1:] != expected_shape:
            raise InvalidArgumentError(
                f"This model requires uint8 cubes of shape {expected_shape}, got {cubes.dtype} {cubes.shape[1:]}."
            )

    def _validate_inputs(self, inputs: Inputs, lip_movement: np.ndarray) -> None:
        cubes = inputs[CUBE]
        self._validate_cubes(cubes)
        if lip_movement.shape != (len(cubes),):
            raise InvalidArgumentError(f"lip_movement must have shape {(len(cubes),)}, got {lip_movement.shape}.")
        if self.metadata.modality.uses_audio and AUDIO in inputs:
            validate_audio(inputs[AUDIO], cubes.shape[:2])
        for name in self.metadata.auxiliary_inputs:
            shape = np.shape(inputs[name]) if name in inputs else None
            if shape != cubes.shape[:2]:
                raise InvalidArgumentError(
                    f"This model requires the input {name!r} with shape {cubes.shape[:2]}, got {shape}."
                )
