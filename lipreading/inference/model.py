"""The interface that every inference backend implements, so that runs and exports are interchangeable."""

from typing import TYPE_CHECKING, Protocol

import numpy as np

if TYPE_CHECKING:
    from lipreading.inference.inputs import Inputs
    from lipreading.inference.metadata import ModelMetadata

RUN_FILENAME = "run.json"
EXPORT_FILENAME = "model.json"

# The output name. Its shape is (batch, classes) for classification, and (batch, frames, classes) for transcription.
PROBABILITIES = "probabilities"


class Model(Protocol):
    """A loaded model. Use it through a `Predictor`, which validates the inputs and applies the abstention rule."""

    @property
    def metadata(self) -> ModelMetadata: ...

    def predict(self, inputs: Inputs) -> dict[str, np.ndarray]:
        """Return the named outputs for a batch of `inputs`, by `metadata.input_names`. Omitted audio is silence."""

    def embed(self, inputs: Inputs) -> np.ndarray:
        """Return float32 features of shape (batch, frames, `metadata.embedding_size`) for the inputs of `predict`.

        Raise `IncompatibleError` if `metadata.embedding_size` is None.
        """
