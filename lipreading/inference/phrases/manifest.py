"""The content of profile.json, and the paths of the files that it refers to."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from lipreading.config import FPS, VARIABLE_LENGTH, CubeSettings
from lipreading.errors import CorruptDataError, InvalidArgumentError
from lipreading.migrations import require_supported_version
from lipreading.storage.location import Location, PathLike

PROFILE_FILENAME = "profile.json"
FORMAT_VERSION = 1
MAX_PHRASE_SECONDS = 10
MAX_PHRASE_FRAMES = MAX_PHRASE_SECONDS * FPS


@dataclass(frozen=True)
class Origin:
    """A clip of a SOURCE of `enroll`, as it was when it was enrolled."""

    source: str
    path: str  # Relative to the corpus root.
    clip_id: str
    label: str
    fingerprint: str

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["source"], stored["path"], stored["clip_id"], stored["label"], stored["fingerprint"])

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "path": self.path,
            "clip_id": self.clip_id,
            "label": self.label,
            "fingerprint": self.fingerprint,
        }

    @property
    def key(self) -> tuple[str, str, str]:
        """Identifies the clip across changes of its file."""
        return self.source, self.clip_id, self.label


@dataclass
class Example:
    """One utterance of a phrase."""

    id: str
    sha256: str  # Of the pixels of its crops. It names its files.
    frame_count: int
    origins: list[Origin]  # Empty if it was recorded or imported, and then `enroll` never removes it.
    is_deleted: bool = False

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            id=_parse_hex(stored["id"]),
            sha256=_parse_hex(stored["sha256"]),
            frame_count=int(stored["frames"]),
            origins=[Origin.from_json(origin) for origin in stored["origins"]],
            is_deleted=bool(stored["deleted"]),
        )

    def to_stored(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "sha256": self.sha256,
            "frames": self.frame_count,
            "origins": [origin.to_json() for origin in self.origins],
            "deleted": self.is_deleted,
        }

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "frames": self.frame_count, "duration": self.duration, "source": self.source}

    @property
    def duration(self) -> float:
        return self.frame_count / FPS

    @property
    def source(self) -> str | None:
        """The path of the video within its SOURCE, or None for a recorded example."""
        return self.origins[0].path if self.origins else None


@dataclass
class Phrase:
    id: str
    text: str
    examples: list[Example]
    is_deleted: bool = False

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        if not isinstance(stored["text"], str):
            raise TypeError(f"expected a string as text, got {stored['text']!r}")
        examples = [Example.from_stored(example) for example in stored["examples"]]
        return cls(_parse_hex(stored["id"]), stored["text"], examples, bool(stored["deleted"]))

    def to_stored(self) -> dict[str, Any]:
        examples = [example.to_stored() for example in self.examples]
        return {"id": self.id, "text": self.text, "examples": examples, "deleted": self.is_deleted}

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "text": self.text, "examples": [example.to_json() for example in self.examples]}

    def omit_deleted(self) -> Phrase:
        return Phrase(self.id, self.text, [example for example in self.examples if not example.is_deleted])


@dataclass
class Manifest:
    cube: CubeSettings  # The settings of the stored crops, which stay the same when the encoder changes.
    encoder_sha256: str
    phrases: list[Phrase]

    @classmethod
    def parse(cls, content: bytes, name: object) -> Self:
        """Parse the `content` of profile.json. `name` identifies the profile in errors."""
        try:
            stored = json.loads(content)
            require_supported_version(name, stored["format_version"], FORMAT_VERSION)
            phrases = [Phrase.from_stored(phrase) for phrase in stored["phrases"]]
            cube = replace(CubeSettings.from_json(stored["cube"]), frames=VARIABLE_LENGTH)
            return cls(cube, _parse_hex(stored["encoder_sha256"]), phrases)
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError, InvalidArgumentError) as error:
            raise CorruptDataError(f"The {PROFILE_FILENAME} of {name} is corrupt: {error!r:.200}.") from error

    @classmethod
    def read(cls, directory: Location) -> Self:
        return cls.parse((directory / PROFILE_FILENAME).read_bytes(), directory)

    def serialize(self) -> bytes:
        stored = {
            "format_version": FORMAT_VERSION,
            "cube": self.cube.to_json(),
            "encoder_sha256": self.encoder_sha256,
            "phrases": [phrase.to_stored() for phrase in self.phrases],
        }
        return json.dumps(stored, indent=1).encode()

    def list_phrases(self) -> list[Phrase]:
        """Return the phrases and examples that are not deleted."""
        return [phrase.omit_deleted() for phrase in self.phrases if not phrase.is_deleted]

    def iter_examples(self) -> Iterator[tuple[Phrase, Example]]:
        """Yield every example with its phrase, including the deleted ones."""
        return ((phrase, example) for phrase in self.phrases for example in phrase.examples)

    @property
    def encoder_directory(self) -> str:
        return f"encoders/{self.encoder_sha256[:16]}"

    def get_embeddings_path(self, sha256: str) -> str:
        return f"{self.encoder_directory}/embeddings/{sha256}.npz"


def get_crops_path(sha256: str) -> str:
    return f"crops/{sha256}.npz"


def is_profile(path: PathLike) -> bool:
    return (Location.parse(path) / PROFILE_FILENAME).exists()


def _parse_hex(value: str) -> str:
    """Return `value` if it is hexadecimal, since it becomes part of a path or a URL."""
    if not re.fullmatch(r"[0-9a-f]{16,64}", value):
        raise ValueError(f"expected a hexadecimal id, got {value!r}")
    return value
