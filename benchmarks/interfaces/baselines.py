"""Lower bounds on each job's work, written directly on the underlying libraries.

Imports are local to each function, because they are part of the measured time.
"""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CPU_COUNT = os.cpu_count() or 1
_LRW_CUBE_END_SECONDS = 19 / 25


def import_modules(*modules: str) -> None:
    for module in modules:
        __import__(module)


def load_face_models(landmark_model_path: Path) -> None:
    import cv2  # noqa: F401
    import dlib

    dlib.get_frontal_face_detector()
    dlib.shape_predictor(str(landmark_model_path))


def run_empty_spark_job() -> None:
    from pyspark import SparkConf, SparkContext

    with SparkContext(conf=SparkConf().setMaster("local[*]").set("spark.driver.host", "127.0.0.1")) as context:
        context.parallelize([0]).count()


def decode_video(video: Path, end_seconds: float = float("inf"), center_seconds: float | None = None) -> None:
    """Decode `video` on one thread up to `end_seconds`.

    With `center_seconds`, decode only the half second around it, starting from the preceding key frame.
    """
    import av

    with av.open(str(video)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        if center_seconds is not None:
            container.seek(int((center_seconds - 0.25) * av.time_base))
            end_seconds = center_seconds + 0.25
        for frame in container.decode(video=0):
            if (frame.time or 0) >= end_seconds:
                break


def decode_corpus(corpus: Path) -> None:
    """Decode each LRW clip of `corpus` up to the end of its cube, on every core."""
    from multiprocessing import Pool

    with Pool(CPU_COUNT) as pool:
        pool.starmap(decode_video, [(video, _LRW_CUBE_END_SECONDS) for video in corpus.glob("*/*/*.mp4")])


def convert_to_grayscale(frames: list[Any]) -> None:
    import cv2

    for frame in frames:
        cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)


def stat_videos(corpus: Path) -> None:
    for directory, _, names in os.walk(corpus):
        for name in names:
            if name.endswith(".mp4"):
                os.stat(f"{directory}/{name}")


def _list_files(dataset: Path | str, subdirectory: str) -> tuple[Any, list[str]]:
    import fsspec

    filesystem, path = fsspec.core.url_to_fs(str(dataset))
    return filesystem, filesystem.find(f"{path}/{subdirectory}")


def read_indexes(dataset: Path | str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    filesystem, paths = _list_files(dataset, "_index")
    for content in filesystem.cat(paths).values():
        pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def compute_checksums(dataset: Path) -> None:
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(lambda path: zlib.crc32(path.read_bytes()), dataset.rglob("*.parquet")))


def iter_cube_batches(dataset: Path | str, split: str = "train") -> Iterator[Any]:
    """Yield an array of cubes for each row group of `split`, in stored order and without checksum verification."""
    import numpy as np
    import pyarrow.parquet as pq

    filesystem, paths = _list_files(dataset, f"cubes/split={split}")
    for path in paths:
        file = pq.ParquetFile(filesystem.open(path) if "://" in str(dataset) else path)
        for group_index in range(file.num_row_groups):
            column = file.read_row_group(group_index, ["cube", "label"], use_threads=False)["cube"]
            yield np.stack([np.frombuffer(cube.as_buffer(), np.uint8) for cube in column])


def read_cubes(dataset: Path | str) -> None:
    for _ in iter_cube_batches(dataset):
        pass


def encode_webp(dataset: Path, image_count: int) -> None:
    import io
    import itertools

    from PIL import Image

    def encode_cube(cube: Any) -> None:
        Image.fromarray(cube.reshape(-1, 100)).save(io.BytesIO(), "webp", quality=80, method=2)

    cubes = itertools.cycle(next(iter_cube_batches(dataset)))
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(encode_cube, itertools.islice(cubes, image_count)))


def read_predictions(run_directory: Path) -> None:
    import pandas as pd

    for path in run_directory.rglob("predictions.csv"):
        pd.read_csv(path)


def invoke_litert(export: Path, invocation_count: int, thread_count: int = 1) -> None:
    """Invoke the model `invocation_count` times, divided among `thread_count` threads with an interpreter each."""
    from ai_edge_litert.interpreter import Interpreter

    def run_interpreter(thread_index: int) -> None:
        interpreter = Interpreter(str(export / "model.tflite"), num_threads=1)
        interpreter.allocate_tensors()
        for _ in range(invocation_count // thread_count):
            interpreter.invoke()

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(run_interpreter, range(thread_count)))


def _load_keras_model(run_directory: Path) -> Any:
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # The trainer sets this too.
    import keras

    return keras.saving.load_model(run_directory / "model.keras", compile=False)


def predict_with_keras(run_directory: Path, clip_count: int) -> None:
    import numpy as np

    model = _load_keras_model(run_directory)
    model.predict(np.zeros((clip_count, *model.input_shape[1:]), np.float32), verbose=0)


def fit_with_keras(run_directory: Path, clip_count: int) -> None:
    """Train one epoch with `Model.fit` on `clip_count` cubes in memory, without augmentation or validation."""
    import numpy as np

    from trainer.models.rewrites.cpu import apply_cpu_rewrites
    from trainer.runs.run import Run
    from trainer.tasks.registry import get_task

    # Build a new model, because the saved one also runs on each clip's horizontal flip.
    config = Run.open(run_directory).config
    model = get_task(config.task_type).build_model(config)
    apply_cpu_rewrites(model)  # Otherwise a slow path of oneDNN dominates the time.
    model.compile("adam", "mse")  # This loss supports a model with any number of streams.
    inputs = np.zeros((clip_count, *model.input_shape[1:]), np.float32)
    targets = np.zeros((clip_count, *model.output_shape[1:]))
    model.fit(inputs, targets, batch_size=64, verbose=0)


def convert_to_tflite(run_directory: Path) -> None:
    import tempfile

    import tensorflow as tf

    model = _load_keras_model(run_directory)
    with tempfile.TemporaryDirectory() as temp_directory:
        model.export(temp_directory, input_signature=[tf.TensorSpec((1, *model.input_shape[1:]))], verbose=False)
        tf.lite.TFLiteConverter.from_saved_model(temp_directory).convert()
