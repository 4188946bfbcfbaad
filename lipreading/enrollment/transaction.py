"""One atomic change of a profile.

New files have content-based names, and replacing profile.json publishes them. So a killed writer leaves the previous
state, and readers need no lock.
"""

import shutil
import uuid
from collections.abc import Callable
from pathlib import Path

import numpy as np

from lipreading.enrollment.crops import compute_crops_digest, parse_crops, serialize_crops
from lipreading.enrollment.encoders import EncoderFiles
from lipreading.errors import InvalidArgumentError, NotFoundError
from lipreading.inference.model import Model
from lipreading.inference.phrases.encoding import encode_clip
from lipreading.inference.phrases.manifest import PROFILE_FILENAME, Example, Manifest, Origin, Phrase, get_crops_path
from lipreading.storage.location import Location
from lipreading.text.labels import normalize_label

MAX_TEXT_LENGTH = 500
MAX_EXAMPLE_COUNT = 3000  # Matching takes time in proportion to this number.


class Transaction:
    """Edits `manifest` in memory until `commit`. Its creator holds the profile's lock."""

    def __init__(self, directory: Location, manifest: Manifest, load_encoder: Callable[[Manifest], Model]) -> None:
        self.manifest = manifest
        self._directory = directory
        self._load_encoder = load_encoder

    def get_phrase(self, phrase_id: str) -> Phrase:
        for phrase in self.manifest.phrases:
            if phrase.id == phrase_id:
                return phrase
        raise NotFoundError(f"The profile has no phrase with the id {phrase_id!r}.")

    def get_example(self, example_id: str) -> tuple[Phrase, Example]:
        for phrase, example in self.manifest.iter_examples():
            if example.id == example_id:
                return phrase, example
        raise NotFoundError(f"The profile has no example with the id {example_id!r}.")

    def find_phrase(self, text: str) -> Phrase | None:
        return next((phrase for phrase in self.manifest.phrases if phrase.text == text and not phrase.is_deleted), None)

    def get_or_create_phrase(self, text: str) -> Phrase:
        text = normalize_phrase_text(text)
        phrase = self.find_phrase(text)
        if phrase is None:
            phrase = Phrase(uuid.uuid4().hex, text, [])
            self.manifest.phrases.append(phrase)
        return phrase

    def restore_phrase(self, phrase: Phrase) -> None:
        """Undelete `phrase`. It takes over the examples of a newer phrase with the same text."""
        duplicate = self.find_phrase(phrase.text)
        if duplicate and duplicate is not phrase:
            phrase.examples += duplicate.examples
            self.manifest.phrases.remove(duplicate)
        phrase.is_deleted = False

    def add_example(self, phrase: Phrase, pixels: np.ndarray, origin: Origin | None = None) -> tuple[Example, bool]:
        """Add `pixels` to `phrase`, unless it has the same crops. Return the example, and whether it is new."""
        sha256 = compute_crops_digest(pixels)
        for example in phrase.examples:
            if example.sha256 == sha256 and not example.is_deleted:
                if origin is None:
                    example.origins = []
                elif example.origins:
                    example.origins = [*(other for other in example.origins if other.key != origin.key), origin]
                return example, False
        validate_example_count(sum(len(other.examples) for other in self.manifest.list_phrases()) + 1)
        if all(other.sha256 != sha256 for _, other in self.manifest.iter_examples()):
            (self._directory / get_crops_path(sha256)).write_bytes(serialize_crops(pixels))
            self._write_embeddings(sha256, pixels)
        example = Example(uuid.uuid4().hex, sha256, len(pixels), [origin] if origin else [])
        phrase.examples.append(example)
        return example, True

    def read_crops(self, example: Example) -> np.ndarray:
        file = self._directory / get_crops_path(example.sha256)
        return parse_crops(file.read_bytes(), example, self.manifest.cube, file)

    def set_encoder(self, encoder: EncoderFiles) -> None:
        """Copy `encoder` into the profile, and embed every stored example with it."""
        self.manifest.encoder_sha256 = encoder.sha256
        for name, content in encoder.contents.items():
            (self._directory / self.manifest.encoder_directory / name).write_bytes(content)
        for _, example in self.manifest.iter_examples():
            self._write_embeddings(example.sha256, self.read_crops(example))

    def commit(self) -> None:
        (self._directory / PROFILE_FILENAME).write_bytes(self.manifest.serialize())
        self._remove_unreferenced_files()

    def _write_embeddings(self, sha256: str, pixels: np.ndarray) -> None:
        clip = encode_clip(self._load_encoder(self.manifest), pixels, self.manifest.cube)
        (self._directory / self.manifest.get_embeddings_path(sha256)).write_bytes(clip.serialize())

    def _remove_unreferenced_files(self) -> None:
        root = Path(self._directory.path)
        digests = {example.sha256 for _, example in self.manifest.iter_examples()}
        encoder_directory = root / self.manifest.encoder_directory
        for directory in (root / "crops", encoder_directory / "embeddings"):
            for file in directory.glob("*.npz"):
                if file.stem not in digests:
                    file.unlink()
        for directory in root.glob("encoders/*/"):
            if directory != encoder_directory:
                shutil.rmtree(directory)


def normalize_phrase_text(text: str) -> str:
    """Return `text` in NFC with collapsed whitespace. Raise `InvalidArgumentError` unless it is a valid phrase."""
    text = normalize_label(text.encode(errors="replace").decode(), keep_case=True)
    if not 0 < len(text) <= MAX_TEXT_LENGTH:
        raise InvalidArgumentError(f"A phrase must have from 1 to {MAX_TEXT_LENGTH} characters, got {len(text)}.")
    return text


def validate_example_count(count: int) -> None:
    if count > MAX_EXAMPLE_COUNT:
        raise InvalidArgumentError(
            f"A profile holds at most {MAX_EXAMPLE_COUNT:,} examples, and this would make {count:,}. "
            "Three of each phrase are enough. For a corpus, use `extract` and `train`."
        )
