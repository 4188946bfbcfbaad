"""The options of the batch jobs, for the command line and the Python API. It must not import heavy libraries.

An option with `persisted_as` defaults to None, which selects the value stored in the output table.
"""

import re
from dataclasses import dataclass
from typing import Any

from lipreading.config import (
    CROPS,
    FACE_MODELS,
    MAX_FRAMES,
    MAX_IMAGE_SEQUENCE_FPS,
    MIN_IMAGE_SEQUENCE_FPS,
    REGIONS,
    VARIABLE_LENGTH,
)
from lipreading.engine.config import JobConfig
from lipreading.errors import InvalidArgumentError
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
    Text,
    copy_option,
    declare_option,
)

DEFAULT_WHISPER_MODEL = "openai/whisper-base"
DEFAULT_MIN_CONFIDENCE = 0.5
_SELECTION_SECTION = "Clip selection and labels"


class FrameSize(DelimitedText):
    """Accepts "HEIGHTxWIDTH" or a (height, width) pair, and returns "HEIGHTxWIDTH"."""

    def __init__(self) -> None:
        super().__init__(delimiter="x")

    def convert(self, value: Any) -> str:
        match = re.fullmatch(r"(\d+)\s*[x×X]\s*(\d+)", super().convert(value))
        if not match:
            raise ValueError("expected HEIGHTxWIDTH, such as 60x100")
        return f"{match[1]}x{match[2]}"


@dataclass(frozen=True, kw_only=True)
class InferenceConfig(Config):
    """The options of `predict` that apply with and without --table."""

    threshold: float | None = declare_option(
        Float(0, 1),
        "The minimum probability at which a prediction is accepted.",
        metavar="P",
        default_text="the model's",
    )
    grammar: OptionalPath = declare_option(
        Text(), "Constrain transcripts to a JSGF grammar, or to a list of one sentence per line.", metavar="FILE"
    )
    landmarks: OptionalPath = declare_option(
        Text(), "The path of a dlib 68-landmark model, or of MediaPipe's wheel.", metavar="FILE"
    )
    fps: float | None = declare_option(
        Float(MIN_IMAGE_SEQUENCE_FPS, MAX_IMAGE_SEQUENCE_FPS),
        "The frame rate of a directory of numbered images.",
        default_text="25, or 15 for MIRACL-VC1",
        persisted_as="stage.fps",
    )


@dataclass(frozen=True, kw_only=True)
class PredictConfig(JobConfig, InferenceConfig):
    """The options of `predict --table`."""

    listen: bool = declare_option(
        Flag(), "Run streaming recognition over each whole video, with one row per event.", default=False
    )
    words: OptionalList = declare_option(
        DelimitedText(), "With --listen, detect only these words: a,b or @file.", metavar="WHICH"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.words is not None and not self.listen:
            raise InvalidArgumentError(f"--words {self.words} requires --listen. Add --listen, or omit --words.")


@dataclass(frozen=True, kw_only=True)
class ExtractConfig(JobConfig):
    """The options of `extract`."""

    crop: str | None = declare_option(
        Choice(CROPS), "How the region of interest is cropped.", default_text="stable", persisted_as="cube.crop"
    )
    faces: str | None = declare_option(
        Choice(FACE_MODELS), "The face detection and landmark backend.", default_text="dlib", persisted_as="cube.faces"
    )
    frames: int | None = declare_option(
        Integer(), "The number of frames per cube, at 25 fps.", default_text="11", persisted_as="cube.frames"
    )
    sentences: bool = declare_option(
        Flag(), "Store one cube per sentence, with its text, instead of one per word.", default=False
    )
    audio: bool = declare_option(
        Flag(), "Also store each clip's 16 kHz waveform, and reject videos without audio.", default=False
    )
    unlabeled: bool = declare_option(
        Flag(), "Store every segment in which a visible face speaks, with its audio, for `pretrain`.", default=False
    )
    size: Converted[str | tuple[int, int] | list[int] | None, str | None] = declare_option(
        FrameSize(), "The size of each frame in pixels.", metavar="HEIGHTxWIDTH", default_text="60x100"
    )
    region: str | None = declare_option(
        Choice(REGIONS), "The region of interest.", default_text="mouth", persisted_as="cube.region"
    )
    gamma: float | None = declare_option(
        Float(), "The gamma correction. Values above 1 brighten.", default_text="1", persisted_as="cube.gamma"
    )
    landmarks: OptionalPath = copy_option(InferenceConfig, "landmarks")
    fps: float | None = copy_option(InferenceConfig, "fps")
    repetitions: bool | None = declare_option(
        Flag(),
        "Split a video without timestamps into one clip per repetition of its word.",
        negative_flag="--no-repetitions",
        default_text="no",
        persisted_as="stage.repetitions",
    )
    words: OptionalList = declare_option(
        DelimitedText(),
        "Extract only these words: a,b or @file or first:100 or every:2.",
        metavar="WHICH",
        section=_SELECTION_SECTION,
    )
    min_clips: int | None = declare_option(
        Integer(1),
        "Omit words that have fewer clips than this.",
        default_text="1",
        section=_SELECTION_SECTION,
        persisted_as="labelling.min_clips",
    )
    exclude: OptionalPath = declare_option(
        Text(),
        "Remove the clips whose ids are in this file, and exclude them from later runs.",
        metavar="FILE",
        section=_SELECTION_SECTION,
    )
    readmit: OptionalPath = declare_option(
        Text(), "Undo --exclude for the ids in this file.", metavar="FILE", section=_SELECTION_SECTION
    )
    relabel: OptionalPath = declare_option(
        Text(),
        "Correct labels from a CSV file with the columns clip_id and label, in later runs too. "
        "An empty label undoes a correction.",
        metavar="FILE",
        section=_SELECTION_SECTION,
    )
    keep_case: bool | None = declare_option(
        Flag(),
        "Preserve the case of labels, or lowercase them.",
        negative_flag="--lower-case",
        default_text="lower",
        section=_SELECTION_SECTION,
        persisted_as="labelling.keep_case",
    )
    split_by: str | None = declare_option(
        Choice(["video", "speaker"]),
        "The grouping key for clips without a predefined split.",
        default_text="video",
        section=_SELECTION_SECTION,
        persisted_as="labelling.split_by",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frames == VARIABLE_LENGTH:
            raise InvalidArgumentError(f"--frames must be from 2 to {MAX_FRAMES}, got {self.frames}.")
        if (self.sentences or self.unlabeled) and self.frames is not None:
            option = "--sentences" if self.sentences else "--unlabeled"
            raise InvalidArgumentError(
                f"{option} stores cubes of variable length, so it takes no --frames. Omit --frames {self.frames}."
            )
        if self.unlabeled and self.crop == "box":
            raise InvalidArgumentError("--crop box supports only single words. Remove it, or remove --unlabeled.")

    def get_cube_overrides(self) -> dict[str, Any]:
        """Return the specified cube settings by stored key, including those that other options imply."""
        overrides = self.get_overrides("cube")
        if self.sentences or self.unlabeled:
            overrides["frames"] = VARIABLE_LENGTH
        if self.size is not None:
            height, width = self.size.split("x")
            overrides.update(height=int(height), width=int(width))
        return overrides


@dataclass(frozen=True, kw_only=True)
class AlignConfig(JobConfig):
    """The options of `align`."""

    language: str | None = declare_option(
        Text(),
        "The spoken language. Languages other than English require word timestamps.",
        metavar="CODE",
        default_text="en",
    )
    transcribe: bool | None = declare_option(
        Flag(),
        "Transcribe recordings that have no text with Whisper.",
        negative_flag="--no-transcribe",
        default_text="no",
        persisted_as="stage.transcribe",
    )
    whisper: OptionalPath = declare_option(
        Text(),
        "The Whisper model: a directory, or a name on the Hugging Face Hub.",
        metavar="MODEL",
        default_text=DEFAULT_WHISPER_MODEL,
        persisted_as="stage.whisper",
    )
    min_confidence: float | None = declare_option(
        Float(0, 1),
        "Omit aligned words whose acoustic confidence is below this.",
        metavar="P",
        default_text=str(DEFAULT_MIN_CONFIDENCE),
        persisted_as="stage.min_confidence",
    )
    check_lips: bool | None = declare_option(
        Flag(),
        "Omit words during which no visible face is speaking.",
        negative_flag="--no-check-lips",
        default_text="check",
        persisted_as="stage.check_lips",
    )
    faces: str | None = copy_option(ExtractConfig, "faces", persisted_as="stage.faces")
    landmarks: OptionalPath = copy_option(InferenceConfig, "landmarks")
