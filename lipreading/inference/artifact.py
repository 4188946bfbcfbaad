"""Snapshots a run, an export or a profile as local files, which executors can load without TensorFlow."""

import hashlib
import json
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lipreading.datasets.predictions import ModelId
from lipreading.inference.backends.entry_points import export_run
from lipreading.inference.backends.litert import MODEL_FILENAME
from lipreading.inference.backends.profile import ProfileModel
from lipreading.inference.backends.registry import open_model
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import EXPORT_FILENAME, RUN_FILENAME, Model
from lipreading.inference.phrases.manifest import PROFILE_FILENAME
from lipreading.storage.local import link_into_temp_directory
from lipreading.storage.location import Location, PathLike

# The directory of an export may also contain unrelated files, such as videos.
_EXPORT_SUFFIXES = (".json", ".npz", ".tflite")
# Predictions do not depend on this file, and its low-order digits differ between machines.
_TEST_VECTOR_FILENAME = "test_vector.npz"
_PROFILE_ARCHIVE_FILENAME = "profile.zip"


@dataclass(frozen=True)
class ModelArtifact:
    files: dict[str, Path]  # By file name within the export.
    metadata: ModelMetadata
    id: ModelId
    caveat: str | None  # Refers to the original model directory, and not to the temporary copy.


@contextmanager
def create_model_artifact(path: PathLike | Location) -> Generator[ModelArtifact]:
    """Yield a temporary copy of the model at `path`, so that replacing the model cannot affect a running job."""
    directory = path if isinstance(path, Location) else Location.parse(path)
    with tempfile.TemporaryDirectory(prefix="lipreading-model-") as temp_directory:
        if (directory / PROFILE_FILENAME).exists():
            yield _create_profile_artifact(
                ProfileModel.open(directory), Path(temp_directory, _PROFILE_ARCHIVE_FILENAME)
            )
            return
        run_sha256 = None
        if (directory / RUN_FILENAME).exists():
            run_sha256, caveat = export_run(directory, Path(temp_directory))
            metadata = open_model(temp_directory).metadata
        else:
            metadata = open_model(directory).metadata  # Loading fails early, before a table records a corrupt model.
            caveat = metadata.caveat
            for file in _list_export_files(directory):
                Path(temp_directory, file.name).write_bytes(file.read_bytes())
        files = _list_export_files(Location.parse(temp_directory))
        yield ModelArtifact(
            files={file.name: Path(file.path) for file in files},
            metadata=metadata,
            id=ModelId(compute_files_digest(files), run_sha256),
            caveat=caveat,
        )


def open_artifact_model(files: Mapping[str, Path]) -> Model:
    """Load an export from local `files`, which are keyed like `ModelArtifact.files` and may have been renamed."""
    if _PROFILE_ARCHIVE_FILENAME in files:
        with tempfile.TemporaryDirectory() as directory:
            shutil.unpack_archive(files[_PROFILE_ARCHIVE_FILENAME], directory, "zip")
            return open_model(directory, threads=1)
    with link_into_temp_directory(files) as directory:
        return open_model(directory, threads=1)


def compute_files_digest(files: Iterable[Location]) -> str:
    """Return the SHA-256 of the concatenated SHA-256 digests of `files`."""
    return hashlib.sha256(b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)).hexdigest()


def _create_profile_artifact(model: ProfileModel, archive_path: Path) -> ModelArtifact:
    """Write the files that `model` was loaded from to one archive, which omits the crops."""
    manifest = model.manifest
    digests_by_text = {phrase.text: [example.sha256 for example in phrase.examples] for phrase in model.phrases}
    paths = {manifest.get_embeddings_path(digest) for digests in digests_by_text.values() for digest in digests}
    paths |= {f"{manifest.encoder_directory}/{name}" for name in (EXPORT_FILENAME, MODEL_FILENAME)}
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.writestr(PROFILE_FILENAME, manifest.serialize())
        for path in paths:
            archive.writestr(path, (model.directory / path).read_bytes())
    # The id omits what predictions do not depend on, such as the modification times of the source videos.
    content = json.dumps([manifest.encoder_sha256, manifest.cube.to_json(), digests_by_text])
    model_id = ModelId(hashlib.sha256(content.encode()).hexdigest(), None)
    return ModelArtifact({archive_path.name: archive_path}, model.metadata, model_id, None)


def _list_export_files(directory: Location) -> list[Location]:
    names = [entry.name for entry in directory.list_entries() if not entry.is_directory]
    return [
        directory / name
        for name in names
        if name.endswith(_EXPORT_SUFFIXES) and not name.startswith(".") and name != _TEST_VECTOR_FILENAME
    ]
