"""The head of the auxiliary audio loss. It exists only in training, and is not part of the saved model."""

import keras

from trainer.models.embeddings import find_frame_features
from trainer.models.heads import AUDIO_CLASSIFIER_NAME, apply_softmax, build_frame_head


def add_audio_head(model: keras.Model, unit_count: int) -> keras.Model:
    """Return a model that shares the layers of the preset `model`, and adds a second output of unit probabilities."""
    logits = build_frame_head(find_frame_features(model), unit_count, AUDIO_CLASSIFIER_NAME)
    return keras.Model(model.input, [model.output, apply_softmax(logits, "audio_probabilities")], name=model.name)
