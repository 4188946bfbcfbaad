"""Writes a run as a TFLite model, with the metadata and the test vector that another program needs to use it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lipreading.errors import InvalidArgumentError
from lipreading.inference.artifact import compute_files_digest
from lipreading.inference.backends.litert import MODEL_FILENAME
from lipreading.inference.inputs import CUBE
from lipreading.inference.model import EXPORT_FILENAME, RUN_FILENAME
from lipreading.storage.arguments import parse_writable_location, require_not_file
from lipreading.storage.location import Location, PathLike
from trainer.runtime.environment import require_train_extra

if TYPE_CHECKING:
    from trainer.runs.run import Run

TEST_VECTOR_FILENAME = "test_vector.npz"


@dataclass(frozen=True)
class Exported:
    """The result of `export`."""

    model: str  # The path or URL of model.tflite.
    bytes: int
    max_difference: float  # Between the probabilities of the Keras model and of the exported model.

    def to_json(self) -> dict[str, Any]:
        return {"model": self.model, "bytes": self.bytes, "max_difference": self.max_difference}

    def format_summary(self) -> str:
        return f"Wrote {self.model} ({self.bytes / 1e6:.1f} MB). It matches Keras within {self.max_difference:.0e}."


def export_run(run: Run, output_path: PathLike, float16: bool = False) -> Exported:
    """Export `run` into the directory `output_path`, which must not already contain an export.

    `float16` stores the weights in half precision.
    """
    output_directory = parse_writable_location(output_path, "FOLDER")
    require_not_file(output_directory)
    for filename in (MODEL_FILENAME, EXPORT_FILENAME, TEST_VECTOR_FILENAME):
        if (output_directory / filename).exists():
            raise InvalidArgumentError(
                f"{output_directory / filename} exists. Export into a new directory, or remove the file."
            )
    from trainer.export.litert import convert_run  # TensorFlow is imported only after the arguments are validated.

    converted = convert_run(run, float16)
    model_file = output_directory / MODEL_FILENAME
    model_file.write_bytes(converted.flatbuffer)
    with (output_directory / TEST_VECTOR_FILENAME).write_atomically() as temp_path:
        arrays: dict[str, Any] = {
            "input" if name == CUBE else name: array for name, array in converted.test_inputs.items()
        }
        np.savez_compressed(temp_path, **arrays, output=converted.expected_output)
    metadata = json.dumps(converted.metadata.to_json(), indent=1, ensure_ascii=False)
    (output_directory / EXPORT_FILENAME).write_bytes(metadata.encode())
    return Exported(str(model_file), len(converted.flatbuffer), converted.max_difference)


def export_for_executors(run_directory: Location, output_directory: Path) -> tuple[str, str | None]:
    """Export a run for `predict --table`, and return the digest of the run's files and the run's warning.

    This is the `lipreading.exporters` entry point.
    """
    require_train_extra()
    from trainer.runs.run import Run

    run = Run.open_trained(run_directory)
    # The digest comes first, so that a run which is still training is never identified as the exported one.
    digest = compute_files_digest([run_directory / RUN_FILENAME, run.model_file])
    export_run(run, output_directory)
    return digest, run.warning
