"""The backend for a profile: an exported encoder, and the templates of the enrolled phrases."""

import zipfile
from functools import cached_property
from typing import Self

import numpy as np

from lipreading.config import TaskType
from lipreading.errors import CorruptDataError, IncompatibleError
from lipreading.inference.backends.litert import LiteRtModel
from lipreading.inference.inputs import Inputs
from lipreading.inference.metadata import Calibration, ModelMetadata
from lipreading.inference.model import Model
from lipreading.inference.phrases.manifest import Manifest
from lipreading.inference.phrases.matcher import DEFAULT_THRESHOLD, PhraseMatcher
from lipreading.inference.phrases.templates import EncodedClip, build_template
from lipreading.storage.location import Location


class ProfileMetadata(ModelMetadata):
    """Describes a profile. Its words are the phrases that have examples."""

    @property
    def task_type(self) -> TaskType:
        return TaskType.PHRASE_MATCHING


class ProfileModel:
    """The `Model` for one state of a profile. It is thread-safe, and reads no file after it is created."""

    def __init__(
        self, directory: Location, manifest: Manifest, thread_count: int | None = None, previous: Self | None = None
    ) -> None:
        """Load the files of `manifest` from `directory`, except those that the `previous` model already holds."""
        self.directory = directory
        self.manifest = manifest
        self.phrases = [phrase for phrase in manifest.list_phrases() if phrase.examples]
        texts = tuple(phrase.text for phrase in self.phrases)
        self.metadata = ProfileMetadata(
            words=texts, vocabulary=texts, cube=manifest.cube, calibration=Calibration(threshold=DEFAULT_THRESHOLD)
        )
        loaded_templates: dict[str, np.ndarray] = {}
        if previous and previous.manifest.encoder_sha256 == manifest.encoder_sha256:
            self.encoder: Model = previous.encoder
            loaded_templates = previous._templates
        else:
            self.encoder = LiteRtModel(directory / manifest.encoder_directory, thread_count)
        self._templates: dict[str, np.ndarray] = {
            sha256: loaded_templates[sha256] if sha256 in loaded_templates else self._read_template(sha256)
            for sha256 in {example.sha256 for phrase in self.phrases for example in phrase.examples}
        }

    @classmethod
    def open(cls, directory: Location, thread_count: int | None = None, previous: Self | None = None) -> Self:
        """Load the current state of the profile in `directory`. Return `previous` if that is its state."""
        manifest = Manifest.read(directory)
        if previous and previous.manifest == manifest:
            return previous
        while True:
            try:
                return cls(directory, manifest, thread_count, previous)
            except Exception as error:
                # A writer deletes files once the manifest no longer refers to them.
                latest_manifest = Manifest.read(directory)
                if latest_manifest != manifest:
                    manifest = latest_manifest
                elif isinstance(error, FileNotFoundError):
                    raise _create_corruption_error(directory, error) from error
                else:
                    raise

    @cached_property
    def matcher(self) -> PhraseMatcher:
        return PhraseMatcher([[self._templates[item.sha256] for item in phrase.examples] for phrase in self.phrases])

    def predict(self, inputs: Inputs) -> dict[str, np.ndarray]:
        raise IncompatibleError(f"{self.directory} is a profile, but this operation requires a run or an export.")

    def embed(self, inputs: Inputs) -> np.ndarray:
        return self.encoder.embed(inputs)

    def _read_template(self, sha256: str) -> np.ndarray:
        file = self.directory / self.manifest.get_embeddings_path(sha256)
        try:
            return build_template(EncodedClip.parse(file.read_bytes()))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise _create_corruption_error(self.directory, f"{file} cannot be read") from error


def _create_corruption_error(directory: Location, cause: object) -> CorruptDataError:
    return CorruptDataError(
        f"The profile {directory} is corrupt: {cause}.\n"
        f"`lipreading enroll {directory} NEW_PROFILE` rebuilds it from its stored crops."
    )
