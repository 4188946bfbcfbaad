"""Tests of weight transfer by layer name and by position."""

import numpy as np
import pytest

from lipreading.errors import IncompatibleError
from trainer.models.builder import build_inference_model, build_model
from trainer.models.heads import CLIP_CLASSIFIER_NAME, OutputLevel
from trainer.models.weights import get_named_weights, transfer_weights
from trainer.runtime.backend import keras


def build_dense_model(hidden_names, class_count=2, unit_count=3):
    """Return a model with one hidden layer for each of `hidden_names`, where None selects a generated name."""
    hidden_layers = [keras.layers.Dense(unit_count, name=name) for name in hidden_names]
    classifier = keras.layers.Dense(class_count, name=CLIP_CLASSIFIER_NAME)
    return keras.Sequential([keras.Input((3,)), *hidden_layers, classifier])


def test_transfer_matches_layers_by_name_when_order_differs():
    source = build_dense_model(["first", "second"])
    target = build_dense_model(["second", "first"])
    transfer_weights(source, target, "ab", "ab", "run")
    for layer in target.layers:
        np.testing.assert_equal(layer.get_weights(), source.get_layer(layer.name).get_weights())


def test_transfer_matches_layers_by_position_when_source_has_generated_names():
    source = build_dense_model([None, None])
    target = build_dense_model(["second", "first"])
    assert get_named_weights(source) is None
    transfer_weights(source, target, "ab", "ab", "run")
    np.testing.assert_equal(target.get_weights(), source.get_weights())


@pytest.mark.parametrize("source_layer_name", ["hidden", None])
def test_transfer_copies_classifier_columns_only_for_shared_classes(source_layer_name):
    source = build_dense_model([source_layer_name], class_count=2)
    target = build_dense_model(["hidden"], class_count=3)
    expected_kernel = target.layers[-1].kernel.numpy().copy()
    expected_kernel[:, [0, 2]] = source.layers[-1].kernel.numpy()[:, [1, 0]]
    transfer_weights(source, target, "ab", "bca", "run")
    np.testing.assert_equal(target.layers[-1].kernel.numpy(), expected_kernel)


def test_transfer_initializes_sentence_model_from_nested_word_model():
    word_model = build_model("motion-tcn", (5, 32, 32, 1), 2, {"width": 4}, gaussian_sigma=2)
    sentence_model = build_model("motion-tcn", (24, 32, 32, 1), 2, {"width": 4}, output_level=OutputLevel.FRAME)
    source = build_inference_model(word_model, flip_tta=True)
    assert get_named_weights(source).keys() == get_named_weights(sentence_model).keys()
    transfer_weights(source, sentence_model, "ab", "ab", "run")
    np.testing.assert_equal(sentence_model.get_weights(), word_model.get_weights())


@pytest.mark.parametrize(
    ("source_layer_names", "unit_count", "message"),
    [
        (["other"], 3, "different layers: layer 'hidden'"),
        ([None, None], 3, "different layers: it has 6 weights, expected 4"),
        (["hidden"], 4, "different weight shapes"),
    ],
)
def test_transfer_raises_and_copies_nothing_when_models_differ(source_layer_names, unit_count, message):
    target = build_dense_model(["hidden"])
    initial_weights = target.get_weights()
    with pytest.raises(IncompatibleError, match=message):
        transfer_weights(build_dense_model(source_layer_names, unit_count=unit_count), target, "ab", "ab", "run")
    np.testing.assert_equal(target.get_weights(), initial_weights)
