"""Selects the predictor for a model. `streaming.recognizer` selects the streaming decoder."""

from lipreading.config import TaskType
from lipreading.errors import IncompatibleError, InvalidInputError
from lipreading.inference.base import Predictor
from lipreading.inference.classification import Classifier
from lipreading.inference.decoding.viterbi import DecodingGraph
from lipreading.inference.metadata import ModelMetadata
from lipreading.inference.model import Model
from lipreading.inference.phrase_recognition import EMPTY_PROFILE_MESSAGE, PhraseRecognizer
from lipreading.inference.transcription import Transcriber

_PREDICTOR_CLASSES: dict[TaskType, type[Predictor]] = {
    TaskType.CLASSIFICATION: Classifier,
    TaskType.TRANSCRIPTION: Transcriber,
    TaskType.PHRASE_MATCHING: PhraseRecognizer,
}


def create_predictor(model: Model, threshold: float | None = None, graph: DecodingGraph | None = None) -> Predictor:
    """Return the predictor for the task of `model`. `threshold` and `graph` are passed to its constructor."""
    if model.metadata.is_pretrained:  # An empty profile is refused only when it predicts, since it may be edited.
        require_vocabulary(model.metadata)
    return _PREDICTOR_CLASSES[model.metadata.task_type](model, threshold, graph)


def require_vocabulary(metadata: ModelMetadata) -> None:
    """Raise `IncompatibleError` if the model of `metadata` has no words: it is pretrained, or an empty profile."""
    if metadata.is_pretrained:
        raise IncompatibleError(
            "This model is a pretrained encoder, which reads no words.\n"
            "Train a model from it with `train --init`, or pass it to `enroll --encoder`."
        )
    if not metadata.words:
        raise InvalidInputError(EMPTY_PROFILE_MESSAGE)
