"""Adapts named input tensors to the inputs of presets, stored models and custom models."""

from collections.abc import Callable, Mapping

import keras

from lipreading.config import SAMPLES_PER_FRAME, CubeSettings, Modality
from lipreading.inference.inputs import AUDIO, CUBE, get_channel_count, pack_named_inputs
from trainer.config.recipe import Recipe
from trainer.models.layers import Tensor

type InputShape = tuple[int, int, int, int]  # (frames, height, width, channels)
# A video model takes the packed pixels. A model with audio takes a dictionary, by input name.
type ModelInputs = Tensor | dict[str, Tensor]


def get_input_shape(settings: CubeSettings, recipe: Recipe, frame_count: int | None = None) -> InputShape:
    """Return the shape of one clip's packed input. `frame_count` overrides `settings.frames`."""
    return frame_count or settings.frames, settings.height, settings.width, get_channel_count(recipe.auxiliary_inputs)


def create_packed_input(input_shape: InputShape) -> Tensor:
    """Return the symbolic input of a model. Its name is part of the format of saved and exported models."""
    return keras.Input(input_shape, name=CUBE)


def create_model_inputs(input_shape: InputShape, modality: Modality) -> ModelInputs:
    """Return the symbolic inputs of a model of `modality`."""
    tensors = {CUBE: create_packed_input(input_shape)} if modality.uses_video else {}
    if modality.uses_audio:
        tensors[AUDIO] = keras.Input((input_shape[0], SAMPLES_PER_FRAME), name=AUDIO)
    return to_model_inputs(tensors)


def copy_model_inputs(model: keras.Model) -> ModelInputs:
    """Return new symbolic inputs like those of `model`."""
    tensors = to_named_inputs(model.input)
    return to_model_inputs({name: keras.Input(tensor.shape[1:], name=name) for name, tensor in tensors.items()})


def pack_model_inputs(inputs: Mapping[str, Tensor], modality: Modality = Modality.VIDEO) -> ModelInputs:
    """Pack `inputs` for a model of `modality`. The pixels are float32 (clips, frames, height, width, channels).

    Entries that are not model inputs are ignored, so `inputs` can be a training batch.
    """
    return to_model_inputs(pack_named_inputs(inputs, modality, keras.ops))


def to_model_inputs(tensors: Mapping[str, Tensor]) -> ModelInputs:
    """Return the named `tensors` in the structure that a model takes."""
    return dict(tensors) if AUDIO in tensors else tensors[CUBE]


def to_named_inputs(inputs: ModelInputs) -> dict[str, Tensor]:
    """Return the tensors of `inputs` by input name."""
    return dict(inputs) if isinstance(inputs, Mapping) else {CUBE: keras.tree.flatten(inputs)[0]}


def replace_pixels(inputs: ModelInputs, transform: Callable[[Tensor], Tensor]) -> ModelInputs:
    """Return `inputs` with `transform` applied to their pixels."""
    tensors = to_named_inputs(inputs)
    return to_model_inputs(tensors | {CUBE: transform(tensors[CUBE])})


def get_frame_count(inputs: ModelInputs) -> int:
    return int(keras.tree.flatten(inputs)[0].shape[1])


def get_modality(model: keras.Model) -> Modality:
    names = to_named_inputs(model.input)
    if AUDIO not in names:
        return Modality.VIDEO
    return Modality.AUDIO_VISUAL if CUBE in names else Modality.AUDIO
