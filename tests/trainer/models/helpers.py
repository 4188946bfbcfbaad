"""Small configurations of the presets for tests."""

from trainer.models.presets import PRESETS

SMALL_OPTIONS = {"gru_units": 8, "squeeze_excite": True, "width": 15, "growth": 6}


def get_small_options(preset_name):
    return {option: SMALL_OPTIONS.get(option, default) for option, default in PRESETS[preset_name].options.items()}


def get_frame_shape(preset_name):
    return (96, 96) if preset_name.startswith(("resnet", "hourglass")) else (60, 100)
