"""Runs `read_cube` in a sandbox process, so that a video that crashes or hangs the decoder is merely rejected."""

from collections.abc import Generator, Iterable
from functools import partial

from lipreading.config import CubeSettings, Modality
from lipreading.engine.sandbox import Sandbox
from lipreading.errors import Rejected
from lipreading.features.cube import Cube
from lipreading.features.loading import read_cube
from lipreading.storage.location import Location, PathLike
from lipreading.utils.concurrency import read_ahead
from lipreading.vision.landmarks.download import resolve_landmark_model
from lipreading.vision.landmarks.registry import get_landmarker


class SandboxedCubeReader:
    """Reads cubes in one sandbox process, which starts on first use. `timeout_seconds` is the CPU time per frame."""

    def __init__(
        self,
        settings: CubeSettings,
        landmarks: PathLike | None,
        timeout_seconds: float,
        modality: Modality = Modality.VIDEO,
    ) -> None:
        self._sandbox = Sandbox(
            partial(_try_read_cube, settings=settings, landmarks=landmarks, modality=modality),
            timeout_seconds=timeout_seconds,
            initializer=partial(_load_landmarker, settings, landmarks),
        )

    def read(self, video: str, at: float | None = None, fps: float | None = None) -> Cube | Rejected:
        """Return the cube or the rejection of `video`. The parameters are those of `read_cube`."""
        # Validate the URL in this process, because the sandbox would raise InfrastructureError.
        Location.parse(video)
        try:
            return self._sandbox.call(video, at, fps)
        except Rejected as rejection:  # The decoder crashed or timed out.
            return rejection

    def close(self) -> None:
        """Kill the process, so that the call in progress and all later calls fail. Any thread may call this."""
        self._sandbox.close()


def iter_sandboxed_cubes(
    videos: Iterable[str],
    *,
    at: float | None,
    settings: CubeSettings,
    landmarks: PathLike | None,
    fps: float | None,
    timeout_seconds: float,
    modality: Modality = Modality.VIDEO,
) -> Generator[Cube | Rejected]:
    """Yield the cube or the rejection of each of `videos`. Later videos are prefetched in a background thread.

    `timeout_seconds` limits the CPU time per frame. The other keywords are those of `read_cube`.
    """
    reader = SandboxedCubeReader(settings, landmarks, timeout_seconds, modality)
    yield from read_ahead(partial(reader.read, at=at, fps=fps), videos, thread_count=1, on_close=reader.close)


def _load_landmarker(settings: CubeSettings, landmarks: PathLike | None) -> None:
    get_landmarker(settings, resolve_landmark_model(settings, landmarks))


def _try_read_cube(
    video: str,
    at: float | None,
    fps: float | None,
    *,
    settings: CubeSettings,
    landmarks: PathLike | None,
    modality: Modality,
) -> Cube | Rejected:
    try:
        return read_cube(video, at, settings, landmarks, fps, modality)
    except Rejected as rejection:
        return rejection
