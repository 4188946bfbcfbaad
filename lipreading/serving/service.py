"""The state that all requests of a server share: the model or profile, the decoders and the listeners' thread."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import platformdirs

from lipreading.config import TaskType
from lipreading.enrollment.profile import Profile
from lipreading.errors import MissingDependencyError
from lipreading.inference.backends.registry import open_model
from lipreading.inference.base import Predictor
from lipreading.inference.decoding.grammar import load_grammar_graph
from lipreading.inference.model import Model
from lipreading.inference.phrases.manifest import is_profile
from lipreading.inference.results import InferenceResult
from lipreading.inference.tasks import create_predictor
from lipreading.serving.config import ServeConfig
from lipreading.serving.decoder_pool import DecoderPool
from lipreading.serving.recordings import RecordingStore
from lipreading.stages.isolated_extraction import SandboxedCubeReader
from lipreading.storage.location import PathLike
from lipreading.utils.concurrency import get_compute_thread_count
from lipreading.vision.landmarks.download import resolve_landmark_model

_MIN_WORKER_COUNT = 2  # While one process hangs on a video, another serves the other requests.
# A process has one landmarker, which is not thread-safe, so the listeners of all its servers share one thread.
_listener_executor = ThreadPoolExecutor(1, "listener")


def get_default_profile_path() -> Path:
    return platformdirs.user_data_path("lipreading") / "profile"


async def run_on_listener_thread[*Args, R](function: Callable[[*Args], R], *args: *Args) -> R:
    return await asyncio.get_running_loop().run_in_executor(_listener_executor, function, *args)


class InferenceService:
    def __init__(self, model_path: PathLike | None, config: ServeConfig) -> None:
        """Load the run, export or profile at `model_path`. None selects the user's profile, and creates it."""
        self.config = config
        self.model_path = get_default_profile_path() if model_path is None else model_path
        self.profile: Profile | None = None
        if model_path is None or is_profile(model_path):
            self.profile = Profile.open_or_create(self.model_path)
        self._model = self.profile.model if self.profile else open_model(self.model_path, threads=1)
        self.metadata = self._model.metadata
        self._graph = load_grammar_graph(config.grammar, self.metadata)
        self._create_predictor()  # This validates the model and the options before the first request.
        with suppress(MissingDependencyError):  # The first request downloads it, so that the app can explain a failure.
            resolve_landmark_model(self.metadata.cube, config.landmarks, allow_download=False)
        self._download_lock = threading.Lock()
        self.recordings = RecordingStore()
        self.stream_count = 0
        metadata = self.metadata
        self._decoders = DecoderPool(
            partial(SandboxedCubeReader, metadata.cube, config.landmarks, config.hang_seconds, metadata.modality),
            config.workers or max(get_compute_thread_count(), _MIN_WORKER_COUNT),
            config.timeout_seconds,
        )

    @property
    def kind(self) -> Literal["profile", "words", "sentences"]:
        if self.profile:
            return "profile"
        return "sentences" if self.metadata.task_type is TaskType.TRANSCRIPTION else "words"

    def get_model(self) -> Model:
        """Return the model, which for a profile has its current phrases."""
        return self.profile.model if self.profile else self._model

    async def ensure_landmark_model(self) -> None:
        """Download the landmark model unless it is installed. Raise `MissingDependencyError` if that fails."""

        def resolve_once() -> None:
            with self._download_lock:
                resolve_landmark_model(self.metadata.cube, self.config.landmarks)

        await asyncio.to_thread(resolve_once)

    async def predict(self, video: Path, at: float | None, duration: float | None) -> InferenceResult:
        """Return the result for the file `video`, as `lipreading predict` does. Raise `Rejected` if it has none."""
        predictor = await asyncio.to_thread(self._create_predictor)
        predictor.validate_word_options(at, duration)
        await self.ensure_landmark_model()
        cube = await self._decoders.read_cube(video, at)
        return await asyncio.to_thread(predictor.predict, cube, duration)

    def close(self) -> None:
        self._decoders.close()

    def _create_predictor(self) -> Predictor:
        return create_predictor(self.get_model(), self.config.threshold, self._graph)
