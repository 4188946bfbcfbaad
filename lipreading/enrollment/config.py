"""The options of `enroll`, for the command line and the Python API. It must not import heavy libraries."""

from dataclasses import dataclass

from lipreading.config import CROPS
from lipreading.engine.config import JobConfig
from lipreading.stages.config import InferenceConfig
from lipreading.utils.options import Choice, Config, OptionalPath, Text, copy_option, declare_option


@dataclass(frozen=True, kw_only=True)
class EnrollConfig(Config):
    """The options of `enroll`."""

    encoder: OptionalPath = declare_option(
        Text(),
        "The run or export that embeds the frames. Another one embeds the stored examples again.",
        metavar="MODEL",
        default_text="the profile's, or the packaged one",
    )
    crop: str | None = declare_option(
        Choice([crop for crop in CROPS if crop != "box"]),
        "How the mouth is cropped. Use none if the videos show only a mouth.",
        default_text="the profile's, or the encoder's",
    )
    landmarks: OptionalPath = copy_option(InferenceConfig, "landmarks")
    fps: float | None = copy_option(InferenceConfig, "fps", persisted_as=None)
    hang_seconds: float = copy_option(JobConfig, "hang_seconds", section=None)
