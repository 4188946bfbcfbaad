"""The trainer's checks for `lipreading doctor`, registered as `lipreading.checks` entry points."""

import tempfile
from typing import TYPE_CHECKING

from lipreading.config import CubeSettings
from lipreading.diagnostics import OptionalComponentMissingError
from lipreading.errors import LipreadingError, MissingDependencyError
from trainer.runtime.environment import require_train_extra

if TYPE_CHECKING:
    import numpy as np


def check_loader_and_model() -> str:
    """Read a cube through the data loader, run a convolution on it, and return the library versions."""
    _require_trainer()
    from lipreading.inference.inputs import CUBE
    from trainer.distributed.devices import list_gpu_names
    from trainer.inference import create_predict_function
    from trainer.runtime.backend import keras, tf

    settings = CubeSettings()
    cubes = _round_trip_cube(settings)
    pixels = keras.Input((*settings.shape, 1), name=CUBE)
    model = keras.Model(pixels, keras.layers.Conv3D(2, 3)(pixels))
    predict = create_predict_function(model, xla=bool(list_gpu_names()))
    predict({CUBE: cubes})
    return f"Petastorm read a cube, and TensorFlow {tf.__version__} with Keras {keras.__version__} convolved it"


def check_gpus() -> str:
    """Return the names of the GPUs. If TensorFlow finds none, raise an error that states the cause."""
    _require_trainer()
    from trainer.distributed.devices import list_gpu_names
    from trainer.runtime.cuda import diagnose_missing_gpu

    gpu_names = list_gpu_names()
    if gpu_names:
        return ", ".join(gpu_names)
    cause = diagnose_missing_gpu()
    if cause:
        raise MissingDependencyError(cause)
    raise OptionalComponentMissingError("No GPU was found, so training will use the CPU.")


def _require_trainer() -> None:
    try:
        require_train_extra()
    except LipreadingError as error:
        raise OptionalComponentMissingError(str(error)) from None


def _round_trip_cube(settings: CubeSettings) -> np.ndarray:
    """Write one black cube of `settings` to a temporary dataset, and return it as the loader's batch."""
    from lipreading.datasets.cubes import Dataset
    from lipreading.storage.location import Location
    from lipreading.table.shard_writer import ShardWriter
    from lipreading.table.transaction import TableWriter
    from trainer.data.clip_dataset import ClipDataset
    from trainer.data.vocabulary import Vocabulary

    with tempfile.TemporaryDirectory() as temp_directory:
        dataset = Dataset.create(Location(temp_directory), settings)
        table_writer = TableWriter(dataset, {})
        shard_writer = ShardWriter(table_writer.staging)
        shard_writer.add_row("cubes", {"split": "train", "label": "test", "cube": bytes(settings.cube_bytes)})
        table_writer.commit(shard_writer.finish(), [])
        clips = ClipDataset(dataset, "train", Vocabulary(("test",)))
        [cubes] = clips.iter_cube_batches([clips.rows])
    return cubes
