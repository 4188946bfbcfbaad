"""Tests that the embeddings of a saved model are the features of its backbone."""

import numpy as np
import pytest

from trainer.runtime.backend import keras

# isort: split
from tests.trainer.models.helpers import get_frame_shape, get_small_options
from trainer.models.builder import add_temperature_scaling, build_inference_model, build_model
from trainer.models.embeddings import create_embedding_function, get_embedding_size
from trainer.models.heads import OutputLevel


@pytest.mark.parametrize(
    ("name", "output_level", "frame_count", "expected_size"),
    [
        ("two-gru", OutputLevel.CLIP, 3, 30),
        ("two-stream", OutputLevel.CLIP, 3, 30),
        ("motion-tcn", OutputLevel.CLIP, 3, 15),
        ("motion-tcn", OutputLevel.FRAME, 3, 15),
        ("cnn3d-5", OutputLevel.CLIP, 11, 512),
        ("hourglass-gru", OutputLevel.CLIP, 2, 16),
    ],
)
def test_every_head_has_one_embedding_per_frame(name, output_level, frame_count, expected_size):
    input_shape = (frame_count, *get_frame_shape(name), 1)
    model = build_model(name, input_shape, 4, get_small_options(name), output_level=output_level, gaussian_sigma=2)
    model = add_temperature_scaling(build_inference_model(model, flip_tta=False), 2)
    pixels = np.random.default_rng(0).uniform(0, 255, (2, *input_shape)).astype(np.float32)
    outputs, embeddings = create_embedding_function(model)(pixels)
    assert get_embedding_size(model) == expected_size
    assert embeddings.shape == (2, frame_count, expected_size)
    assert outputs.numpy() == pytest.approx(model(pixels).numpy())


def test_embeddings_average_the_backbone_features_of_both_views():
    model = build_model("motion-tcn", (3, 32, 32, 1), 4, {"width": 8})
    backbone = keras.Model(model.input, [layer for layer in model.layers if "add" in layer.name][-1].output)
    pixels = np.random.default_rng(0).uniform(0, 255, (2, 3, 32, 32, 1)).astype(np.float32)
    _, embeddings = create_embedding_function(build_inference_model(model, flip_tta=True))(pixels)
    expected = (backbone(pixels) + backbone(pixels[:, :, :, ::-1])) / 2
    assert embeddings.numpy() == pytest.approx(expected.numpy(), abs=1e-5)
