"""The checks of `lipreading doctor`. Each exercises a real component, and a failure includes a hint."""

import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from importlib.metadata import entry_points, version
from pathlib import Path

from lipreading.config import CubeSettings
from lipreading.engine.backends.spark.java import check_java
from lipreading.errors import InvalidInputError, LipreadingError, MissingDependencyError, Rejected
from lipreading.storage.errors import describe_error
from lipreading.utils.extras import require_extra
from lipreading.vision.landmarks.download import MODEL_FILES, find_landmark_model

_REINSTALL_HINT = "Reinstall with `make setup`, or `pip install --force-reinstall .` in the checkout."
_DECODE_TIMEOUT_SECONDS = 60


class CheckState(StrEnum):
    OK = "ok"
    ABSENT = "absent"
    FAILED = "failed"


@dataclass(frozen=True)
class CheckResult:
    name: str
    state: CheckState
    detail: str

    def to_json(self) -> dict[str, str]:
        return {"name": self.name, "state": self.state.value, "detail": self.detail}


class OptionalComponentMissingError(MissingDependencyError):
    """A component that extraction does not require is missing. Its check reports "absent" instead of "failed"."""


def run_checks(master: str | None, landmarks: str | None) -> Iterator[CheckResult]:
    """Yield the result of each built-in check, and then of each `lipreading.checks` entry point."""
    checks: dict[str, Callable[[], str]] = {
        "java": check_java,
        "landmarks": partial(_check_landmarks, landmarks),
        "decoding": _check_decoding,
        "spark": partial(_check_spark, master, landmarks),
        "aligner": _check_aligner,
        "serve": _check_server,
    }
    # Sort by target, because the order of entry points is undefined.
    for entry_point in sorted(entry_points(group="lipreading.checks"), key=lambda entry_point: entry_point.value):
        checks[entry_point.name] = entry_point.load()
    for name, check in checks.items():
        yield _run_check(name, check)


def _run_check(name: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(name, CheckState.OK, check())
    except OptionalComponentMissingError as error:
        return CheckResult(name, CheckState.ABSENT, describe_error(error))
    except LipreadingError as error:
        return CheckResult(name, CheckState.FAILED, describe_error(error))
    except Exception as error:
        return CheckResult(name, CheckState.FAILED, f"{describe_error(error)}\n{_REINSTALL_HINT}")


def _check_landmarks(landmarks: str | None) -> str:
    from lipreading.vision.landmarks.registry import load_landmarker

    model_path = find_landmark_model("dlib", landmarks, allow_download=False)
    load_landmarker("dlib", model_path)
    return str(model_path)


def _render_test_video() -> bytes:
    from lipreading.synthetic.corpus import write_word_video

    file = io.BytesIO()
    write_word_video(file, "open", seed=0)
    return file.getvalue()


def _check_decoding() -> str:
    import av

    from lipreading.media.video_reader import VideoReader

    with VideoReader(io.BytesIO(_render_test_video())) as reader:
        reader.read_window(center_index=10, frame_count=11)
    return f"PyAV {av.__version__} encoded and decoded a video"


def _require_optional_extra(extra: str, purpose: str) -> None:
    try:
        require_extra(extra, purpose)
    except MissingDependencyError as error:
        raise OptionalComponentMissingError(str(error)) from None


def _check_aligner() -> str:
    _require_optional_extra("align", "`lipreading align`")
    from lipreading.alignment.sphinx import SphinxDecoder

    SphinxDecoder()
    return f"PocketSphinx {version('pocketsphinx')} loaded its acoustic model"


def _check_server() -> str:
    _require_optional_extra("serve", "`lipreading serve`")
    from lipreading.enrollment.profile import Profile
    from lipreading.serving.config import ServeConfig
    from lipreading.serving.server import start_server
    from lipreading.vision.landmarks.registry import get_landmarker

    with tempfile.TemporaryDirectory() as directory:
        settings = Profile.open_or_create(Path(directory, "profile")).cube_settings
        start_server(Path(directory, "profile"), ServeConfig(port=0)).close()
    try:
        model_path = find_landmark_model(settings.faces, allow_download=False)
    except MissingDependencyError:
        raise OptionalComponentMissingError(
            "The server starts, and will download MediaPipe's face models on first use.\n"
            f"Without internet access: {MODEL_FILES[settings.faces].install_hint}"
        ) from None
    get_landmarker(settings, model_path)
    return f"FastAPI {version('fastapi')} started with the packaged encoder, and MediaPipe's models loaded"


def _check_spark(master: str | None, landmarks: str | None) -> str:
    from lipreading.corpus.clip import Clip
    from lipreading.engine.backends.spark.backend import open_spark_backend
    from lipreading.engine.stage_runner import get_stage_runner
    from lipreading.stages.extract_stage import LANDMARKS_ARTIFACT, ExtractStage
    from lipreading.storage.location import Location

    content = _render_test_video()
    clip = Clip(source="test.mp4", path="test.mp4", label="open")
    try:
        model_path = find_landmark_model("dlib", landmarks, allow_download=False)
        stage = ExtractStage({LANDMARKS_ARTIFACT: model_path}, CubeSettings())
    except LipreadingError:  # The landmarks check reports this error, and Spark can be checked without the model.
        stage = ExtractStage({}, CubeSettings(crop="none"))
    with open_spark_backend(master) as backend, backend.distribute_files(stage.artifacts) as get_artifacts:

        def extract_test_clip(task_index: int) -> str:
            runner = get_stage_runner(replace(stage, artifacts=get_artifacts()), _DECODE_TIMEOUT_SECONDS)
            [result] = runner.process_video(Location(clip.path), content, [clip])
            if isinstance(result, Rejected):
                raise InvalidInputError(
                    f"The test clip was rejected ({result}). Check that --landmarks is a dlib model."
                )
            return sys.executable

        executables = backend.map(extract_test_clip, list(range(max(backend.slot_count, 2))))
        context = backend.context
        return f"Spark {context.version} on {context.master} extracted {len(executables)} clips with {executables[0]}"
