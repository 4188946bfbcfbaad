"""Determines which inputs of a model are present in a clip. A lost face and missing audio are all zeros."""

import numpy as np

from lipreading.config import MIN_LIP_MOTION, SAMPLES_PER_FRAME, CubeSettings, Modality
from lipreading.errors import InvalidArgumentError
from lipreading.inference.metadata import ModelMetadata


def find_visible_frames(pixels: np.ndarray, modality: Modality) -> np.ndarray:
    """Return whether a model of `modality` reads a face in each frame of `pixels`, whose last two axes are a frame."""
    if modality is Modality.AUDIO_VISUAL:
        return np.asarray(pixels.any(axis=(-2, -1)))
    return np.full(pixels.shape[:-2], modality.uses_video)


def get_crop_settings(metadata: ModelMetadata) -> CubeSettings:
    """Return the settings with which to crop a stream. No face is tracked for a model that reads only audio."""
    settings = metadata.cube
    if metadata.modality.uses_video:
        return settings
    return CubeSettings("none", settings.frames, settings.height, settings.width)


def compute_speech_activity(lip_movements: np.ndarray, is_visible: np.ndarray, audio: np.ndarray | None) -> np.ndarray:
    """Return `lip_movements`, in which a frame without a visible face counts as speech unless its `audio` is silent."""
    has_audio = False if audio is None else audio.any(axis=1)
    return np.where(is_visible, lip_movements, has_audio * 2 * MIN_LIP_MOTION)


def validate_audio(audio: np.ndarray, frames_shape: tuple[int, ...]) -> None:
    """Raise `InvalidArgumentError` unless `audio` holds the samples of frames with the leading axes `frames_shape`."""
    expected_shape = (*frames_shape, SAMPLES_PER_FRAME)
    if audio.dtype != np.int16 or audio.shape != expected_shape:
        raise InvalidArgumentError(
            f"This model requires int16 audio of shape {expected_shape}, got {audio.dtype} {audio.shape}."
        )
