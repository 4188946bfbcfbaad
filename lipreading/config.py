"""The geometry of a cube and the project's limits. A dataset stores its settings, as does every run trained on it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from lipreading.errors import IncompatibleError, InvalidArgumentError
from lipreading.migrations import upgrade_cube_settings

FPS = 25
SAMPLE_RATE = 16_000
SAMPLES_PER_FRAME = SAMPLE_RATE // FPS
CROPS = ("stable", "box", "none")
FACE_MODELS = ("dlib", "mediapipe")
REGIONS = ("mouth", "face", "eyes")
MIN_LIP_MOTION = 0.03  # A window with less lip motion contains no speech.
MAX_FRAMES = 250
VARIABLE_LENGTH = 0  # The value of `frames` for cubes that hold one sentence each.
MAX_SENTENCE_SECONDS = 30
SENTENCE_MARGIN_SECONDS = 0.5  # The context that a cube includes before and after its sentence.
MAX_VIDEO_SECONDS = 24 * 3600
MIN_IMAGE_SEQUENCE_FPS = 1
MAX_IMAGE_SEQUENCE_FPS = 1000
MIN_SIDE_PIXELS = 8
MAX_SIDE_PIXELS = 512
DLIB_LANDMARKS_SHA256 = "fbdc2cb80eb9aa7a758672cbfdda32ba6300efe9b6e6c7a299ff7e736b11b92f"


class TaskType(StrEnum):
    """What a model predicts from a clip: one word, a sentence, or in pretraining the audio of each frame."""

    CLASSIFICATION = "classification"
    TRANSCRIPTION = "transcription"
    AUDIO_PREDICTION = "audio_prediction"  # Only the task of a model, and never that of a dataset.
    PHRASE_MATCHING = "phrase_matching"  # The task of a profile.


class Modality(StrEnum):
    """Selects what a model reads. To an audio-visual model, an all-zero frame or waveform is a missing input."""

    VIDEO = "video"
    AUDIO = "audio"
    AUDIO_VISUAL = "audio-visual"

    @property
    def uses_video(self) -> bool:
        return self is not Modality.AUDIO

    @property
    def uses_audio(self) -> bool:
        return self is not Modality.VIDEO


@dataclass(frozen=True)
class CubeSettings:
    """The options of `extract` that determine a cube's pixels."""

    crop: str = "stable"
    frames: int = 11
    height: int = 60
    width: int = 100
    region: str = "mouth"
    gamma: float = 1.0
    landmarks_sha256: str = DLIB_LANDMARKS_SHA256  # Applies only if `faces` is dlib.
    faces: str = "dlib"

    def __post_init__(self) -> None:
        _require_choice("--crop", self.crop, CROPS)
        _require_choice("--region", self.region, REGIONS)
        _require_choice("--faces", self.faces, FACE_MODELS)
        if self.faces != "dlib" and self.crop != "stable":
            raise InvalidArgumentError(f"--faces {self.faces} supports only --crop stable, got --crop {self.crop}.")
        if self.crop == "none" and self.region != "mouth":
            raise InvalidArgumentError(f"--crop none keeps the whole frame. Remove --region {self.region}.")
        if self.is_variable_length and self.crop == "box":
            raise InvalidArgumentError("--crop box supports only single words. Remove it, or remove --sentences.")
        if not (self.is_variable_length or 2 <= self.frames <= MAX_FRAMES):
            raise InvalidArgumentError(f"--frames must be from 2 to {MAX_FRAMES}, got {self.frames}.")
        if not all(MIN_SIDE_PIXELS <= side <= MAX_SIDE_PIXELS for side in (self.height, self.width)):
            raise InvalidArgumentError(
                f"Each side of --size must be from {MIN_SIDE_PIXELS} to {MAX_SIDE_PIXELS} pixels, "
                f"got {self.height}x{self.width}."
            )
        if not 0.1 <= self.gamma <= 10:
            raise InvalidArgumentError(f"--gamma must be from 0.1 to 10, got {self.gamma}.")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        fields = upgrade_cube_settings(fields)
        return cls(
            crop=fields["crop"],
            frames=fields["frames"],
            height=fields["height"],
            width=fields["width"],
            region=fields["region"],
            gamma=fields["gamma"],
            landmarks_sha256=fields["landmarks_sha256"],
            faces=fields["faces"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "crop": self.crop,
            "frames": self.frames,
            "height": self.height,
            "width": self.width,
            "region": self.region,
            "gamma": self.gamma,
            "landmarks_sha256": self.landmarks_sha256,
            "faces": self.faces,
        }

    @property
    def is_variable_length(self) -> bool:
        return self.frames == VARIABLE_LENGTH

    @property
    def task_type(self) -> TaskType:
        return TaskType.TRANSCRIPTION if self.is_variable_length else TaskType.CLASSIFICATION

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.frames, self.height, self.width

    @property
    def cube_bytes(self) -> int:
        return self.frames * self.height * self.width

    def format_differences(self, other: CubeSettings) -> str:
        """Return the command-line options in which these settings differ from `other`."""
        other_options = other._to_options()
        options = [f"--{name} {value}" for name, value in self._to_options().items() if value != other_options[name]]
        return " ".join(options).replace(f"--frames {VARIABLE_LENGTH}", "--sentences")

    def require_match(self, dataset_settings: CubeSettings, model: object, dataset: object) -> None:
        """Raise IncompatibleError unless these settings of `model` equal the `dataset_settings` of `dataset`."""
        if dataset_settings != self:
            raise IncompatibleError(
                f"{model} was trained on cubes made with {self.format_differences(dataset_settings)}, "
                f"and {dataset} has {dataset_settings.format_differences(self)}.\n"
                "Extract a dataset with the run's settings."
            )

    def _to_options(self) -> dict[str, Any]:
        options = self.to_json()
        options["size"] = f"{options.pop('height')}x{options.pop('width')}"
        options["landmarks"] = f"<the file with SHA-256 {options.pop('landmarks_sha256')[:12]}...>"
        return options


def get_center_slice(stored_frame_count: int, frame_count: int) -> slice:
    """Return the slice of a stored cube that equals the cube of `extract --frames frame_count`."""
    start = stored_frame_count // 2 - frame_count // 2
    return slice(start, start + frame_count)


def _require_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidArgumentError(f"{option} must be one of {', '.join(choices)}, got {value!r}.")
