"""The metadata that runs and exports share, and its stored form in model.json."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lipreading.config import FPS, MIN_LIP_MOTION, SAMPLES_PER_FRAME, CubeSettings, TaskType
from lipreading.inference.inputs import (
    AUDIO,
    CUBE,
    WORD_BOUNDARIES,
    Modality,
    get_channel_count,
    get_input_labels,
    parse_input_labels,
)
from lipreading.inference.ood import SpeakerOodDetector
from lipreading.migrations import require_supported_version, upgrade_export_metadata
from lipreading.storage.location import Location

DEFAULT_THRESHOLD = 0.5  # An accepted word is at least as probable as all other classes together.

# Each task writes the oldest format that can represent it, so that older releases can still load the export.
_FORMAT_VERSIONS = {TaskType.CLASSIFICATION: 2, TaskType.TRANSCRIPTION: 3, TaskType.AUDIO_PREDICTION: 4}
_AUDIO_FORMAT_VERSION = 4
_MAX_FORMAT_VERSION = 4


@dataclass(frozen=True)
class Calibration:
    """The temperature and confidence thresholds that were fitted on the validation split."""

    temperature: float = 1.0  # The stored model already divides its logits by this value.
    threshold: float = DEFAULT_THRESHOLD  # The minimum probability of an accepted word.
    sample_count: int = 0  # The number of validation samples, or 0 if the model is not calibrated.
    ood_threshold: float | None = None  # The minimum for an out-of-distribution speaker. None always abstains.

    def to_json(self) -> dict[str, Any]:
        return {
            "temperature": self.temperature,
            "threshold": self.threshold,
            "clips": self.sample_count,
            "stranger_threshold": self.ood_threshold,
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        ood_threshold = stored.get("stranger_threshold")
        return cls(
            temperature=float(stored["temperature"]),
            threshold=float(stored["threshold"]),
            sample_count=stored["clips"],
            ood_threshold=None if ood_threshold is None else float(ood_threshold),
        )


@dataclass(frozen=True, kw_only=True)
class ModelMetadata:
    """Describes the inputs, classes and calibration of a model."""

    words: tuple[str, ...]  # The classes that can be predicted, which are a prefix of `vocabulary`.
    vocabulary: tuple[str, ...]  # All classes in output order. The background class or blank, if any, is last.
    cube: CubeSettings
    calibration: Calibration = Calibration()
    auxiliary_inputs: tuple[str, ...] = ()  # The names of the inputs that the model requires besides the cube.
    caveat: str | None = None  # A warning for the user about the state of the model.
    ood_detector: SpeakerOodDetector | None = None  # Without a detector, every speaker is in distribution.
    window_frame_count: int | None = None  # The input length of a transcription model.
    is_character_level: bool = False  # Whether the tokens of a transcription model are characters or words.
    modality: Modality = Modality.VIDEO
    embedding_size: int | None = None  # The features per frame of `Model.embed`, or None if it has no embeddings.
    is_pretrained: bool = False  # Whether the classes are the audio units of `pretrain`, and not words.

    @property
    def task_type(self) -> TaskType:
        return TaskType.AUDIO_PREDICTION if self.is_pretrained else self.cube.task_type

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    @property
    def requires_word_boundaries(self) -> bool:
        return WORD_BOUNDARIES in self.auxiliary_inputs

    @property
    def input_labels(self) -> list[str]:
        return get_input_labels(self.auxiliary_inputs, self.modality)

    @property
    def input_names(self) -> tuple[str, ...]:
        """The keys of the `Inputs` to pass to the model. They include `CUBE`, even if the model reads only audio."""
        names = (CUBE, *self.auxiliary_inputs)
        return (*names, AUDIO) if self.modality.uses_audio else names

    @property
    def input_frame_count(self) -> int:
        return self.window_frame_count or self.cube.frames

    @property
    def packed_input_shape(self) -> tuple[int, ...]:
        """The shape that `pack_inputs` returns for a batch of one clip."""
        return 1, self.input_frame_count, *self.cube.shape[1:], get_channel_count(self.auxiliary_inputs)

    @property
    def named_input_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that `pack_named_inputs` returns for a batch of one clip."""
        shapes = {CUBE: self.packed_input_shape} if self.modality.uses_video else {}
        if self.modality.uses_audio:
            shapes[AUDIO] = (1, self.input_frame_count, SAMPLES_PER_FRAME)
        return shapes

    def compute_sequence_ood_score(self, cube: np.ndarray) -> float:
        """Return the out-of-distribution score of a `cube` of any length, or 0 if the model has no detector."""
        return self.ood_detector.score_sequence(cube) if self.ood_detector else 0.0

    def to_json(self) -> dict[str, Any]:
        """Return the content of model.json."""
        stored = {
            "format_version": _AUDIO_FORMAT_VERSION if self.modality.uses_audio else _FORMAT_VERSIONS[self.task_type],
            "vocabulary": list(self.vocabulary),
            "words": list(self.words),
            "calibration": {**self.calibration.to_json(), "still_lips": MIN_LIP_MOTION},
            "cube": self.cube.to_json(),
            "fps": FPS,
            "input_shape": list(self.packed_input_shape),
            "uses": self.input_labels,
            "known_faces": self.ood_detector.to_json() if self.ood_detector else None,
            "embedding_size": self.embedding_size,
        }
        if self.modality.uses_audio:
            stored["modality"] = str(self.modality)
        if self.is_pretrained:
            stored["pretrained"] = True
        if self.window_frame_count is not None:
            stored["window"] = self.window_frame_count
            stored["spells"] = self.is_character_level
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any], directory: Location) -> Self:
        """Parse the content of model.json. `directory` names the export in the caveat and in errors."""
        require_supported_version(directory, stored["format_version"], _MAX_FORMAT_VERSION)
        stored = upgrade_export_metadata(stored)
        calibration = Calibration.from_json(stored["calibration"])
        stored_detector = stored["known_faces"]
        is_pretrained = bool(stored.get("pretrained"))
        caveat = format_caveat(
            directory,
            is_calibrated=bool(calibration.sample_count),
            has_ood_detector=bool(stored_detector),
            commands="`train` and `export`",
        )
        return cls(
            words=tuple(stored["words"]),
            vocabulary=tuple(stored["vocabulary"]),
            cube=CubeSettings.from_json(stored["cube"]),
            calibration=calibration,
            auxiliary_inputs=parse_input_labels(stored["uses"]),
            caveat=None if is_pretrained else caveat,
            ood_detector=SpeakerOodDetector.from_json(stored_detector) if stored_detector else None,
            window_frame_count=stored["window"],
            is_character_level=stored["spells"],
            modality=Modality(stored.get("modality", Modality.VIDEO)),
            embedding_size=stored.get("embedding_size"),
            is_pretrained=is_pretrained,
        )


def format_caveat(
    directory: Location, *, is_calibrated: bool, has_ood_detector: bool, commands: str = "`train`"
) -> str | None:
    """Return the warnings for the model in `directory`, if any. `commands` names what adds a missing detector."""
    warnings = []
    if not is_calibrated:
        warnings.append(f"{directory} is not calibrated: its training was unfinished or had too few val clips.")
    if not has_ood_detector:
        warnings.append(
            f"{directory} has no out-of-distribution detector, so it may accept incorrect words from an unseen "
            f"speaker. Run its {commands} again."
        )
    return "\n".join(warnings) or None
