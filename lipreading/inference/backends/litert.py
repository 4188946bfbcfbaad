"""The LiteRT backend, which runs an export without TensorFlow."""

import json
import threading
from typing import Any

import numpy as np

from lipreading.errors import CorruptDataError, IncompatibleError, NotFoundError, get_first_line
from lipreading.inference.inputs import CUBE, Inputs, fill_missing_audio, pack_named_inputs
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import EXPORT_FILENAME, PROBABILITIES
from lipreading.storage.location import Location
from lipreading.utils.litert import create_interpreter, require_litert

MODEL_FILENAME = "model.tflite"


def read_export_metadata(directory: Location) -> ModelMetadata:
    """Return the metadata of the export in `directory`, without loading its model."""
    file = directory / EXPORT_FILENAME
    try:
        return ModelMetadata.from_json(json.loads(file.read_bytes()), directory)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CorruptDataError(f"{file} is corrupt. Export the run again.") from error


class LiteRtModel:
    """The `Model` for an export. It is thread-safe."""

    def __init__(self, directory: Location, thread_count: int | None) -> None:
        require_litert("Inference with an export")
        self.metadata = read_export_metadata(directory)
        self._interpreter = _load_interpreter(directory, thread_count or 1)
        self._directory = directory
        input_details = self._interpreter.get_input_details()
        output_details = self._interpreter.get_output_details()  # The probabilities, and then any embeddings.
        input_shapes = self.metadata.named_input_shapes
        indices_by_shape = {tuple(details["shape"].tolist()): details["index"] for details in input_details}
        output_sizes = [len(self.metadata.vocabulary)]
        if self.metadata.embedding_size:
            output_sizes.append(self.metadata.embedding_size)
        actual_sizes = [int(details["shape"][-1]) for details in output_details[: len(output_sizes)]]
        actual = (sorted(indices_by_shape), actual_sizes)
        expected = (sorted(input_shapes.values()), output_sizes)
        if actual != expected:
            raise CorruptDataError(
                f"{directory / MODEL_FILENAME} does not match {EXPORT_FILENAME}: expected the input shapes and output "
                f"sizes {expected}, got {actual}. Export the run again."
            )
        self._input_indices = {name: indices_by_shape[shape] for name, shape in input_shapes.items()}
        self._output_indices = [details["index"] for details in output_details]
        self._lock = threading.Lock()  # An interpreter has a single set of tensors.

    def predict(self, inputs: Inputs) -> dict[str, np.ndarray]:
        return {PROBABILITIES: self._compute_output(inputs, self._output_indices[0])}

    def embed(self, inputs: Inputs) -> np.ndarray:
        if not self.metadata.embedding_size:
            raise IncompatibleError(
                f"{self._directory} has no per-frame embeddings: release 0.2.0 or older exported it, or its model is "
                "not a preset.\nExport the run again with `lipreading export`, or pass the run itself."
            )
        return self._compute_output(inputs, self._output_indices[1])

    def _compute_output(self, inputs: Inputs, output_index: int) -> np.ndarray:
        modality = self.metadata.modality
        inputs = fill_missing_audio(inputs, modality)
        outputs = []
        with self._lock:
            for index in range(len(inputs[CUBE])):  # The exported graph has a fixed batch size of 1.
                clip_inputs = {name: values[index : index + 1] for name, values in inputs.items()}
                for name, tensor in pack_named_inputs(clip_inputs, modality).items():
                    self._interpreter.set_tensor(self._input_indices[name], tensor)
                self._interpreter.invoke()
                outputs.append(self._interpreter.get_tensor(output_index))
        return np.concatenate(outputs)


def _load_interpreter(directory: Location, thread_count: int) -> Any:
    file = directory / MODEL_FILENAME
    if not file.exists():
        raise NotFoundError(f"{directory} has no {MODEL_FILENAME}. Copy the whole export directory.")
    content = file.read_bytes()
    try:
        return create_interpreter(content, thread_count)
    except (ValueError, RuntimeError) as error:
        raise CorruptDataError(f"{file} cannot be loaded: {get_first_line(error)[:200]}") from error
