"""Locates the model file of a landmarker on this machine, or downloads it."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lipreading.config import DLIB_LANDMARKS_SHA256, CubeSettings
from lipreading.errors import IncompatibleError, LipreadingError, MissingDependencyError, NotFoundError

_ENVIRONMENT_DIRECTORY = Path(sys.prefix, "share", "lipreading")
_DEBIAN_DIRECTORY = Path("/usr/share/dlib")
_DLIB_URL = "https://dlib.net/files/shape_predictor_68_face_landmarks.dat.bz2"
# 0.10.21 is the last release whose wheel contains the models. It is only read as a zip file, on every platform.
_PIP_ARGUMENTS = "download mediapipe==0.10.21 --no-deps --platform manylinux_2_28_x86_64 --python-version 3.11"


@dataclass(frozen=True)
class ModelFile:
    """The identity of a landmarker's model file, and how to obtain it."""

    name: str
    sha256: str
    environment_variable: str  # Overrides the path of the file.
    install_instructions: str
    fetch: Callable[[str], Path]  # Downloads the file into a temporary directory, and returns its path.

    @property
    def install_hint(self) -> str:
        return f"{self.install_instructions}, and set {self.environment_variable} to that file."


def fetch_bz2(temp_directory: str, url: str = _DLIB_URL) -> Path:
    """Download `url` into `temp_directory`, and return the path of the decompressed file."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    return Path(pooch.retrieve(url, None, "model.bz2", temp_directory, processor=pooch.Decompress()))


def _fetch_wheel(temp_directory: str) -> Path:
    """Download the MediaPipe wheel with pip, which applies the configured index, proxy and certificates."""
    command = [sys.executable, "-m", "pip", *_PIP_ARGUMENTS.split(), "--dest", temp_directory]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if process.returncode:
        raise OSError(process.stderr.strip().rpartition("\n")[2])
    return next(Path(temp_directory).iterdir())


MODEL_FILES = {
    "dlib": ModelFile(
        name="shape_predictor_68_face_landmarks.dat",
        sha256=DLIB_LANDMARKS_SHA256,
        environment_variable="LIPREADING_LANDMARKS",
        install_instructions=f"Install Debian's libdlib-data. Or download and decompress {_DLIB_URL}",
        fetch=fetch_bz2,
    ),
    "mediapipe": ModelFile(
        name="mediapipe-0.10.21-cp311-cp311-manylinux_2_28_x86_64.whl",
        sha256="05dc4a9e593655a79558d05d6227d31018c2537a4bd3362b51e230cf22aecfe3",
        environment_variable="LIPREADING_MEDIAPIPE",
        install_instructions=f"Run `pip {_PIP_ARGUMENTS}` on a machine with internet access",
        fetch=_fetch_wheel,
    ),
}


def find_landmark_model(
    faces: str = "dlib", path: str | os.PathLike[str] | None = None, allow_download: bool = True
) -> Path:
    """Return the path of the model file for the landmarker named `faces`.

    The order of precedence is `path`, the environment variable, an installed or cached copy, and a new download.
    """
    model_file = MODEL_FILES[faces]
    override = path or os.environ.get(model_file.environment_variable)
    if override:
        model_path = Path(override).expanduser().absolute()
        if not model_path.is_file():
            raise NotFoundError(
                f"The landmark model {model_path} does not exist. "
                f"Correct --landmarks or {model_file.environment_variable}."
            )
        return model_path
    for directory in (_ENVIRONMENT_DIRECTORY, _DEBIAN_DIRECTORY, get_cache_directory()):
        if (directory / model_file.name).is_file():
            return directory / model_file.name
    if not allow_download:
        raise MissingDependencyError(
            f"{model_file.name} is not installed.\n"
            f"{model_file.install_hint} With internet access, `extract` downloads it."
        )
    return download_model(model_file, get_cache_directory())


def resolve_landmark_model(
    settings: CubeSettings, path: str | os.PathLike[str] | None, allow_download: bool = True
) -> Path:
    """Return the path of the model file that `settings` require, after verifying its checksum.

    `path` overrides the default location. The result is an empty path if `settings` need no landmarks.
    """
    if settings.crop == "none":
        return Path()
    model_path = find_landmark_model(settings.faces, path, allow_download)
    if settings.faces == "dlib":  # MediaPipe's models are verified when they are loaded.
        actual_sha256 = _compute_cached_sha256(model_path)
        if actual_sha256 != settings.landmarks_sha256:
            raise IncompatibleError(
                f"The cube settings require the landmark model with SHA-256 {settings.landmarks_sha256[:12]}..., "
                f"but {model_path} has {actual_sha256[:12]}...\nPass the required model with --landmarks."
            )
    return model_path


def install_landmark_model(faces: str = "dlib", copy: bool = False) -> None:
    """Ensure that the model file for `faces` is available, or exit. The setup scripts call this function.

    With `copy`, the file is also copied into the Python environment, so that a bundle of it includes the file.
    """
    try:
        model_path = find_landmark_model(faces)
    except LipreadingError as error:
        sys.exit(str(error))
    if copy and model_path.parent != _ENVIRONMENT_DIRECTORY:
        _ENVIRONMENT_DIRECTORY.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(model_path, _ENVIRONMENT_DIRECTORY / MODEL_FILES[faces].name)


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


_compute_cached_sha256 = cache(compute_sha256)


def download_model(model_file: ModelFile, directory: Path) -> Path:
    """Download `model_file`, verify its checksum, and move it atomically into `directory`."""
    print(f"Downloading {model_file.name}", file=sys.stderr)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
            temp_path = model_file.fetch(temp_directory)
            actual_sha256 = compute_sha256(temp_path)
            if actual_sha256 != model_file.sha256:
                raise OSError(
                    f"SHA-256 checksum mismatch: expected {model_file.sha256[:12]}..., got {actual_sha256[:12]}..."
                )
            return temp_path.replace(directory / model_file.name)
    except (OSError, EOFError) as error:
        raise MissingDependencyError(
            f"The landmark model could not be downloaded ({str(error)[:120]}).\n{model_file.install_hint}"
        ) from error


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lipreading")
