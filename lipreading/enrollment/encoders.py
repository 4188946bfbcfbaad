"""Loads the encoder of a profile from a run, an export, another profile or this package."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from lipreading.config import VARIABLE_LENGTH, CubeSettings
from lipreading.errors import IncompatibleError
from lipreading.inference.artifact import create_model_artifact
from lipreading.inference.backends.litert import MODEL_FILENAME
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import EXPORT_FILENAME
from lipreading.inference.phrases.manifest import PROFILE_FILENAME, Manifest
from lipreading.storage.location import Location, PathLike

PACKAGED_ENCODER = Path(__file__).with_name("encoder")
ENCODER_FILENAMES = (EXPORT_FILENAME, MODEL_FILENAME)


class EncoderFiles(NamedTuple):
    contents: dict[str, bytes]  # By file name.
    sha256: str  # Of the run if it is one, since converting a run twice can produce different bytes.
    metadata: ModelMetadata


def read_encoder(path: PathLike | None) -> EncoderFiles:
    """Return the export of the model at `path`, or of the packaged encoder if `path` is None."""
    directory = Location.parse(PACKAGED_ENCODER if path is None else path)
    if (directory / PROFILE_FILENAME).exists():
        directory /= Manifest.read(directory).encoder_directory
    with create_model_artifact(directory) as artifact:
        metadata = artifact.metadata
        if not metadata.embedding_size:
            raise IncompatibleError(
                f"{directory} has no per-frame embeddings: release 0.2.0 or older exported it, or its model is not a "
                "preset.\nPass a run of a preset, or export it again."
            )
        if not metadata.modality.uses_video:
            raise IncompatibleError(f"{directory} reads only audio, so it cannot encode lip movement.")
        contents = {name: artifact.files[name].read_bytes() for name in ENCODER_FILENAMES}
        return EncoderFiles(contents, artifact.id.run_sha256 or artifact.id.export_sha256, metadata)


def select_cube_settings(encoder_settings: CubeSettings, crop: str | None) -> CubeSettings:
    """Return the settings of a new profile: those of its encoder, for any length, and with `crop` if it is set."""
    crop = crop or ("stable" if encoder_settings.crop == "box" else encoder_settings.crop)
    settings = replace(encoder_settings, frames=VARIABLE_LENGTH, crop="stable")
    if crop == "none":
        return replace(settings, crop=crop, faces=CubeSettings.faces, region="mouth")
    # An encoder of uncropped frames names no face model, and MediaPipe's is the smaller download.
    return replace(settings, crop=crop, faces="mediapipe" if encoder_settings.crop == "none" else settings.faces)
