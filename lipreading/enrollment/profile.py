"""`Profile`, the public interface for reading and editing a profile."""

import os
import threading
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from filelock import FileLock

from lipreading.config import CubeSettings
from lipreading.enrollment.archive import SavedProfile, open_archive, write_archive
from lipreading.enrollment.encoders import read_encoder, select_cube_settings
from lipreading.enrollment.transaction import Transaction, normalize_phrase_text, validate_example_count
from lipreading.errors import IncompatibleError, InvalidArgumentError, NotFoundError
from lipreading.features.cube import Cube
from lipreading.features.loading import cube_from_frames, read_cube
from lipreading.inference.backends.litert import LiteRtModel
from lipreading.inference.backends.profile import ProfileModel
from lipreading.inference.model import Model
from lipreading.inference.phrases.activity import select_example_frames
from lipreading.inference.phrases.manifest import PROFILE_FILENAME, Example, Manifest, Phrase
from lipreading.storage.location import Location, PathLike

_LOCK_FILENAME = ".profile.lock"


@dataclass(frozen=True)
class SimilarPhrases:
    """Two phrases that look alike on the lips."""

    phrases: tuple[str, str]
    ids: tuple[str, str]
    similarity: float  # 1 for identical examples.

    def to_json(self) -> dict[str, Any]:
        return {"phrases": list(self.phrases), "ids": list(self.ids), "similarity": round(self.similarity, 3)}


class Profile:
    """A local directory of phrases and their examples. Each edit is atomic, among threads and among processes."""

    def __init__(self, path: PathLike) -> None:
        """Refer to the directory `path` without reading it. Call `open` or `open_or_create` instead."""
        self._directory = Location.parse(path)
        if not self._directory.is_local:
            raise InvalidArgumentError(f"PROFILE must be a local directory to be edited, got {self._directory}.")
        self.path = Path(self._directory.path)
        self._model: ProfileModel | None = None
        self._model_lock = threading.Lock()
        self._encoder: tuple[str, Model] | None = None

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Open the existing profile at `path`."""
        profile = cls(path)
        if not profile._exists():
            raise NotFoundError(f"{profile.path} is not a profile: it has no {PROFILE_FILENAME}.")
        Manifest.read(profile._directory)
        return profile

    @classmethod
    def open_or_create(
        cls,
        path: PathLike,
        encoder: PathLike | None = None,
        crop: str | None = None,
        cube_settings: CubeSettings | None = None,
    ) -> Self:
        """Open the profile at `path`, or create an empty one.

        `encoder` is a run, an export or a profile, and defaults to the packaged one. If it differs from that of an
        existing profile, the examples are embedded again. `crop` is as in `extract`, and is fixed by the first example.
        `cube_settings` overrides the encoder's settings for a new profile.
        """
        profile = cls(path)
        is_new = not profile._exists()
        if is_new:
            profile._create(encoder, crop, cube_settings)
        if crop not in (None, profile.cube_settings.crop):
            profile._set_crop(crop)
        if encoder is not None and not is_new:
            profile.set_encoder(encoder)
        return profile

    @property
    def cube_settings(self) -> CubeSettings:
        """The settings with which to extract the cubes of this profile."""
        return self.read_manifest().cube

    @property
    def model(self) -> ProfileModel:
        """The model of the current content. It is loaded again only after a change."""
        with self._model_lock:
            self._model = ProfileModel.open(self._directory, previous=self._model)
            return self._model

    def read_manifest(self) -> Manifest:
        return Manifest.read(self._directory)

    def list_phrases(self) -> list[Phrase]:
        """Return the phrases in the order of their creation, without deleted phrases and examples."""
        return self.read_manifest().list_phrases()

    def add_example(self, text: str, cube: Cube) -> tuple[Phrase, Example]:
        """Add `cube` to the phrase `text`, which is created if necessary. Raise `Rejected` if it is still or long."""
        frame_shape = self.cube_settings.shape[1:]
        pixels = cube.pixels
        if pixels.dtype != np.uint8 or pixels.shape[1:] != frame_shape or not len(pixels):
            raise InvalidArgumentError(
                f"This profile requires uint8 frames of shape {frame_shape}, got {pixels.dtype} {pixels.shape}."
            )
        pixels = pixels[select_example_frames(pixels)]
        with self.edit() as transaction:
            phrase = transaction.get_or_create_phrase(text)
            example, _ = transaction.add_example(phrase, pixels)
        return phrase.omit_deleted(), example

    def add_video(self, text: str, video: PathLike, landmarks: PathLike | None = None) -> tuple[Phrase, Example]:
        """Add the whole of `video` to the phrase `text`. It is decoded in this process."""
        return self.add_example(text, read_cube(video, None, self.cube_settings, landmarks))

    def add_frames(
        self, text: str, frames: Sequence[np.ndarray] | np.ndarray, fps: float, landmarks: PathLike | None = None
    ) -> tuple[Phrase, Example]:
        """Add uncropped `frames` to the phrase `text`. They are uint8, gray or RGB, at a frame rate of `fps`."""
        return self.add_example(text, cube_from_frames(frames, fps, None, self.cube_settings, landmarks))

    def rename_phrase(self, phrase_id: str, text: str) -> Phrase:
        """Change the text of a phrase, and return it. No other phrase may have that `text`."""
        text = normalize_phrase_text(text)
        with self.edit() as transaction:
            phrase = transaction.get_phrase(phrase_id)
            if transaction.find_phrase(text) not in (None, phrase):
                raise InvalidArgumentError(f"The profile already has the phrase {text!r}.")
            phrase.text = text
        return phrase.omit_deleted()

    def delete_phrase(self, phrase_id: str) -> None:
        """Hide a phrase. It can be restored until `purge_deleted`."""
        with self.edit() as transaction:
            transaction.get_phrase(phrase_id).is_deleted = True

    def restore_phrase(self, phrase_id: str) -> None:
        with self.edit() as transaction:
            transaction.restore_phrase(transaction.get_phrase(phrase_id))

    def delete_example(self, example_id: str) -> None:
        """Hide an example. It can be restored until `purge_deleted`."""
        with self.edit() as transaction:
            _, example = transaction.get_example(example_id)
            example.is_deleted = True

    def restore_example(self, example_id: str) -> None:
        """Restore an example, and its phrase if that is deleted too."""
        with self.edit() as transaction:
            phrase, example = transaction.get_example(example_id)
            example.is_deleted = False
            transaction.restore_phrase(phrase)

    def purge_deleted(self) -> None:
        """Erase the deleted items, except examples that a SOURCE still lists, which `enroll` would add again."""
        with self.edit() as transaction:
            manifest = transaction.manifest
            for phrase in manifest.phrases:
                phrase.examples = [
                    example
                    for example in phrase.examples
                    if example.origins or not (example.is_deleted or phrase.is_deleted)
                ]
            manifest.phrases = [phrase for phrase in manifest.phrases if phrase.examples or not phrase.is_deleted]

    def read_crops(self, example_id: str) -> np.ndarray:
        """Return the uint8 (frames, height, width) mouth crops of an example, at 25 fps."""
        snapshot = Transaction(self._directory, self.read_manifest(), self._load_encoder)
        _, example = snapshot.get_example(example_id)
        return snapshot.read_crops(example)

    def find_similar_phrases(self) -> list[SimilarPhrases]:
        """Return the pairs of phrases that are likely to be confused, the most similar first."""
        model = self.model
        if len(model.phrases) < 2:
            return []
        pairs = []
        for indices, similarity in model.matcher.find_similar_pairs().items():
            first, second = (model.phrases[index] for index in indices)
            pairs.append(SimilarPhrases((first.text, second.text), (first.id, second.id), similarity))
        return sorted(pairs, key=lambda pair: -pair.similarity)

    def set_encoder(self, encoder: PathLike | None) -> None:
        """Embed the stored crops with `encoder`, or with the packaged encoder if it is None."""
        files = read_encoder(encoder)
        with self.edit() as transaction:
            region = transaction.manifest.cube.region
            if files.metadata.cube.region != region:
                raise IncompatibleError(
                    f"{self.path} stores crops of --region {region}, but the encoder reads "
                    f"--region {files.metadata.cube.region}. Enroll the videos into a new directory."
                )
            if files.sha256 != transaction.manifest.encoder_sha256:
                transaction.set_encoder(files)

    def save_archive(self, file: PathLike | IO[bytes]) -> None:
        """Write the phrases and their crops to one zip `file`, which is a path or a binary file."""
        if isinstance(file, str | os.PathLike):
            with Location.parse(file).write_atomically() as temp_path, temp_path.open("wb") as opened_file:
                self.save_archive(opened_file)
            return
        with self._create_lock():
            write_archive(self._directory, file)

    def load_archive(self, file: PathLike | IO[bytes]) -> int:
        """Add the content of a `file` of `save_archive` to this profile, and return the number of new examples."""
        if isinstance(file, str | os.PathLike):
            with Location.parse(file).open() as opened_file:
                return self.load_archive(opened_file)
        with open_archive(file) as saved:
            return self.merge(saved)

    def merge(self, saved: SavedProfile) -> int:
        """Add the examples of `saved` that this profile lacks, all or none. Return their number."""
        phrases = saved.manifest.list_phrases()
        validate_example_count(sum(max(len(phrase.examples), 1) for phrase in phrases))
        added_count = 0
        with self.edit() as transaction:
            _require_same_geometry(transaction.manifest.cube, saved.manifest.cube)
            # An example keeps its id in a saved profile, so it is recognized after its phrase has been renamed.
            known_ids = {example.id for phrase in transaction.manifest.list_phrases() for example in phrase.examples}
            used_ids = {example.id for _, example in transaction.manifest.iter_examples()}
            for saved_phrase in phrases:
                missing = [example for example in saved_phrase.examples if example.id not in known_ids]
                if saved_phrase.examples and not missing:
                    continue
                phrase = transaction.get_or_create_phrase(saved_phrase.text)
                for saved_example in missing:
                    example, is_new = transaction.add_example(phrase, saved.read_crops(saved_example))
                    if is_new and saved_example.id not in used_ids:
                        example.id = saved_example.id
                        used_ids.add(example.id)
                    added_count += is_new
        return added_count

    @contextmanager
    def edit(self) -> Generator[Transaction]:
        """Lock the profile, and yield a transaction that is committed unless the block raises."""
        with self._create_lock():
            transaction = Transaction(self._directory, self.read_manifest(), self._load_encoder)
            yield transaction
            transaction.commit()

    def _exists(self) -> bool:
        return (self.path / PROFILE_FILENAME).exists()

    def _create_lock(self) -> FileLock:
        """Return a lock with its own file descriptor, so that it also excludes the other threads."""
        return FileLock(self.path / _LOCK_FILENAME)

    def _create(self, encoder: PathLike | None, crop: str | None, cube_settings: CubeSettings | None) -> None:
        # The lock file comes first, so it marks what an interrupted or concurrent creation has written.
        is_empty = not self.path.exists() or (
            self.path.is_dir() and all(file.name.startswith(".") for file in self.path.iterdir())
        )
        if not is_empty and not (self.path / _LOCK_FILENAME).exists():
            raise InvalidArgumentError(f"{self.path} exists and is not a profile. Specify a new or empty directory.")
        files = read_encoder(encoder)
        settings = cube_settings or select_cube_settings(files.metadata.cube, crop)
        self.path.mkdir(parents=True, exist_ok=True)
        with self._create_lock():
            if not self._exists():
                transaction = Transaction(self._directory, Manifest(settings, files.sha256, []), self._load_encoder)
                transaction.set_encoder(files)
                transaction.commit()

    def _set_crop(self, crop: str | None) -> None:
        with self.edit() as transaction:
            manifest = transaction.manifest
            if any(manifest.iter_examples()):
                raise IncompatibleError(
                    f"{self.path} was created with --crop {manifest.cube.crop}. "
                    f"For --crop {crop}, enroll into a new directory."
                )
            manifest.cube = select_cube_settings(self._load_encoder(manifest).metadata.cube, crop)

    def _load_encoder(self, manifest: Manifest) -> Model:
        if self._encoder is None or self._encoder[0] != manifest.encoder_sha256:
            self._encoder = (manifest.encoder_sha256, LiteRtModel(self._directory / manifest.encoder_directory, None))
        return self._encoder[1]


def _require_same_geometry(settings: CubeSettings, saved: CubeSettings) -> None:
    """Raise unless both settings produce comparable crops, which they do with either face model."""
    if (settings.crop, settings.shape, settings.region) != (saved.crop, saved.shape, saved.region):
        raise IncompatibleError(
            f"The saved profile has crops made with {saved.format_differences(settings)}, and this one with "
            f"{settings.format_differences(saved)}.\n"
            "Load it into a new directory: `lipreading enroll FILE NEW_PROFILE`."
        )
