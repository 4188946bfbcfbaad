"""The stored form of an example's mouth crops."""

import hashlib
import io
import zipfile
import zlib

import numpy as np

from lipreading.config import FPS, CubeSettings
from lipreading.errors import CorruptDataError
from lipreading.inference.phrases.manifest import MAX_PHRASE_FRAMES, Example

_MAX_FRAME_COUNT = MAX_PHRASE_FRAMES + FPS  # With the rest before and after the phrase.
_MAX_HEADER_BYTES = 4096


def compute_crops_digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()


def get_max_file_bytes(settings: CubeSettings) -> int:
    """Return an upper bound on the size of the crops file of one example with `settings`."""
    return 2 * _MAX_FRAME_COUNT * settings.height * settings.width + _MAX_HEADER_BYTES


def serialize_crops(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, pixels=np.ascontiguousarray(pixels))
    return buffer.getvalue()


def parse_crops(content: bytes, example: Example, settings: CubeSettings, name: object) -> np.ndarray:
    """Return the verified crops of `example` from the `content` of its file. `name` identifies that file in errors.

    The file may come from someone else, so the array's header is ignored: it could declare any size or type.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("pixels.npy") as file:
            data = file.read(get_max_file_bytes(settings))
        shape = (min(example.frame_count, _MAX_FRAME_COUNT), settings.height, settings.width)
        pixels = np.frombuffer(data[-int(np.prod(shape)) :], np.uint8).reshape(shape)
    except (ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise CorruptDataError(f"{name} is corrupt: {error}.") from error
    if compute_crops_digest(pixels) != example.sha256:
        raise CorruptDataError(f"{name} is corrupt: its checksum does not match.")
    return pixels
