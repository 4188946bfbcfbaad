"""Tests of the shapes, parameter counts and serialization of the presets."""

import math
import zlib

import numpy as np
import pytest

from lipreading.errors import IncompatibleError
from tests.trainer.models.helpers import get_frame_shape, get_small_options
from trainer.models import heads
from trainer.models.builder import build_model
from trainer.models.custom import validate_serializable
from trainer.models.presets import PRESETS
from trainer.models.serialization import load_untrusted_model
from trainer.models.weights import get_named_weights
from trainer.runtime.backend import keras

# The flattened feature count and the parameter count in Rochford 2019.
PUBLISHED_SIZES = {
    "cnn3d-1": (5376, 6_373_124),
    "cnn3d-2": (6144, 7_217_364),
    "cnn3d-3": (2304, 3_328_324),
    "cnn3d-4": (10240, 12_460_756),
    "cnn3d-5": (1536, 2_410_692),
    "cnn3d-6": (12288, 14_553_924),
}

# Checkpoints store weights by index, and `--init` matches them by layer name. Add an entry for each new preset, and
# never change an existing one.
WEIGHT_LAYOUT_CHECKSUMS = {
    "two-gru": 416240157,
    "two-stream": 2055352819,
    "motion-tcn": 3744096368,
    "cnn3d-1": 1959720831,
    "cnn3d-2": 1538070171,
    "cnn3d-3": 2712148436,
    "cnn3d-4": 3726255491,
    "cnn3d-5": 693494501,
    "cnn3d-6": 231940561,
    "resnet18-gru": 992215641,
    "hourglass-gru": 1066133861,
    "resnet18-dctcn": 3675623694,
}


def count_parameters(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def compute_weight_layout_checksum(model):
    """Return a checksum of the layer name, variable name and shape of each of `model.weights`, in order."""
    layer_names = {id(weight): name for name, weights in get_named_weights(model).items() for weight in weights}
    layout = [(layer_names[id(weight)], weight.name, tuple(weight.shape)) for weight in model.weights]
    return zlib.crc32(str(layout).encode())


@pytest.mark.parametrize("name", PUBLISHED_SIZES)
def test_cnn3d_presets_have_published_sizes(name):
    model = build_model(name, (11, 60, 100, 1), 100, {})
    assert (model.get_layer("flatten").output.shape[1], count_parameters(model)) == PUBLISHED_SIZES[name]


def test_gru_presets_have_published_sizes():
    resnet = build_model("resnet18-gru", (29, 96, 96, 1), 500, {})
    assert resnet.get_layer("front_end").output.shape[1:] == (22, 22, 64)
    assert count_parameters(resnet) == 59_431_092
    hourglass = build_model("hourglass-gru", (29, 96, 96, 1), 500, {"gru_units": 4})
    assert math.prod(hourglass.get_layer("hourglass").output.shape[1:]) == 30_976


def test_dctcn_preset_has_published_size():
    model = build_model("resnet18-dctcn", (29, 96, 96, 1), 500, {})
    assert count_parameters(model) == pytest.approx(52.54e6, abs=0.01e6)
    assert model.layers[-2].input.shape[-1] == 1664


@pytest.mark.parametrize("name", [name for name in PRESETS if name == "cnn3d-2" or not name.startswith("cnn3d")])
def test_backbone_weights_are_independent_of_frame_count(name):
    removed_frame_count = 5 if name == "cnn3d-2" else 0
    models = []
    for frame_count in (7, 40):
        pixels = keras.Input((frame_count, *get_frame_shape(name), 1))
        models.append(keras.Model(pixels, PRESETS[name].backbone(pixels, **get_small_options(name))))
        assert models[-1].output_shape[-2] == frame_count - removed_frame_count
    models[1].set_weights(models[0].get_weights())
    features = models[1](np.random.default_rng(0).uniform(0, 255, (1, 40, *get_frame_shape(name), 1))).numpy()
    assert np.isfinite(features).all()
    assert features.std(axis=-2).any()


@pytest.mark.parametrize("name", PRESETS)
def test_preset_with_word_boundaries_loads_in_safe_mode(name, tmp_path):
    frame_shape = get_frame_shape(name)
    input_shape = (3 if frame_shape == (96, 96) else 11, *frame_shape, 2)
    model = build_model(name, input_shape, 7, get_small_options(name))
    inputs = np.random.default_rng(0).uniform(0, 255, (2, *input_shape)).astype(np.float32)
    inputs[1, ..., 0] = inputs[0, ..., 0]
    model.save(tmp_path / "model.keras")
    loaded_model = load_untrusted_model(tmp_path / "model.keras")
    outputs = loaded_model(inputs).numpy()
    assert outputs.shape == ((2, 2, 7) if name in ("two-gru", "two-stream") else (2, 7))
    assert outputs.sum(axis=-1) == pytest.approx(1, abs=1e-5)
    assert outputs == pytest.approx(model(inputs).numpy(), abs=1e-6)
    assert (outputs[0] != outputs[1]).any()  # The inputs differ only in the word boundary channel.
    assert get_named_weights(loaded_model).keys() == get_named_weights(model).keys()
    if name in ("two-gru", "two-stream", "motion-tcn"):
        validate_serializable(model, name)


@pytest.mark.parametrize("name", PRESETS)
def test_weight_order_and_layer_names_are_unchanged(name):
    options = {option: value for option, value in get_small_options(name).items() if option != "squeeze_excite"}
    model = build_model(name, (11, *get_frame_shape(name), 1), 7, options)
    assert compute_weight_layout_checksum(model) == WEIGHT_LAYOUT_CHECKSUMS[name]


@pytest.mark.parametrize("frame_count", [1, 11, 30])
def test_center_weighted_head_assigns_largest_weight_to_center_frame(frame_count):
    features = keras.Input((2, frame_count, 2))
    model = keras.Model(features, heads.apply_softmax(heads.build_center_weighted_head(features, 2)))
    model.set_weights([np.eye(2), np.zeros(2)])
    # Clip `i` has evidence for class 1 only in frame `i`.
    inputs = np.zeros((frame_count, 2, frame_count, 2), np.float32)
    inputs[range(frame_count), :, range(frame_count), 1] = 5
    probabilities = model(inputs).numpy()[:, 0, 1]
    center = frame_count // 2
    assert probabilities[center] > 0.9  # Mean pooling over 11 frames would give 0.61.
    assert (np.diff(probabilities[: center + 1]) > 0).all()
    assert (np.diff(probabilities[center:]) < 0).all()


@pytest.mark.parametrize("name", PRESETS)
def test_build_model_suggests_extract_options_when_cubes_are_too_small(name):
    with pytest.raises(IncompatibleError, match="--size"):
        build_model(name, (11, 12, 12, 1), 3, {})
