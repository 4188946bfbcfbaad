"""Prepares Python calls for timing. Each function does the imports and model loading, and returns the workload."""

import itertools
import shutil
from collections import deque
from functools import partial
from pathlib import Path
from pydoc import locate
from typing import Any

from benchmarks.interfaces.timing import Workload

_FPS = 25


def prepare_function(qualified_name: str, *arguments: object, **options: object) -> Workload:
    function: Any = locate(qualified_name)
    return partial(function, *arguments, **options)


def prepare_iteration(qualified_name: str, *arguments: object, **options: object) -> Workload:
    """Return a workload that calls the function `qualified_name`, and exhausts the iterable that it returns."""
    create_iterable: Any = prepare_function(qualified_name, *arguments, **options)
    create_iterable()  # `make_feed` imports TensorFlow on its first call.
    return lambda: deque(create_iterable(), maxlen=0)


def prepare_job(qualified_name: str, *arguments: Path, **options: object) -> Workload:
    """Return a workload that deletes the output directory, which is the last of `arguments`, and runs the job."""
    run_job = prepare_function(qualified_name, *arguments, **options)

    def run_clean_job() -> None:
        shutil.rmtree(arguments[-1], ignore_errors=True)
        run_job()

    return run_clean_job


def prepare_frames_function(qualified_name: str, video: Path, frame_count: int, *arguments: object) -> Workload:
    return prepare_function(qualified_name, _decode_frames(video, frame_count), *arguments)


def prepare_reader_method(export: Path, method_name: str, video: Path, frame_count: int = 0) -> Workload:
    """Return a call of a `LipReader` method on `frame_count` decoded frames of `video`, or on its path if that is 0."""
    from lipreading.api import LipReader

    method = getattr(LipReader(export), method_name)
    if frame_count:
        return partial(method, _decode_frames(video, frame_count), _FPS)
    return partial(method, video)


def prepare_listener(export: Path, video: Path, frame_count: int) -> Workload:
    from lipreading.api import Listener

    listener = Listener(export)
    frames = _decode_frames(video, frame_count)
    return lambda: [listener.add(frame) for frame in frames]


def _decode_frames(video: Path, frame_count: int) -> list[Any]:
    import av

    with av.open(str(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in itertools.islice(container.decode(video=0), frame_count)]
