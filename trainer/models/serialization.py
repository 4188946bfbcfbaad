"""Loads a .keras file as untrusted input, which may refer only to Keras's own layers and operations."""

import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras

from trainer.models.keras_internals import enforce_safe_mode

_CONFIG_FILENAME = "config.json"
_MAX_CONFIG_BYTES = 2**26
# Safe mode alone still imports any package named keras_cv, keras_hub or keras_nlp, and lets a Lambda layer call most
# of Keras's API, including functions that download files.
_ALLOWED_MODULES = ("keras", "builtins")  # Keras resolves "builtins" to its own activations, losses and so on.
_ALLOWED_KERAS_PACKAGES = (
    "activations",
    "constraints",
    "dtype_policies",
    "initializers",
    "layers",
    "losses",
    "metrics",
    "models",
    "ops",
    "optimizers",
    "quantizers",
    "random",
    "regularizers",
    "src",  # Keras returns only its serializable classes from here, and no functions.
)


def load_untrusted_model(path: Path) -> keras.Model:
    """Return the uncompiled model at `path`. Raise `ValueError` if the file refers to any other code than Keras's."""
    with zipfile.ZipFile(path) as archive:
        if _CONFIG_FILENAME not in archive.namelist():
            raise ValueError(f"it has no {_CONFIG_FILENAME}")
        with archive.open(_CONFIG_FILENAME) as config_file:
            validate_model_config(json.loads(config_file.read(_MAX_CONFIG_BYTES)))
    with enforce_safe_mode():
        return keras.saving.load_model(path, compile=False)


def validate_model_config(config: Any) -> None:
    """Raise `ValueError` if the serialized `config` has an object from outside Keras's modeling packages."""
    for serialized_object in _iter_serialized_objects(config):
        module_name = str(serialized_object["module"])
        if not _is_allowed_module(module_name):
            raise ValueError(f"it uses {serialized_object.get('class_name')} from the module {module_name!r}")


def _is_allowed_module(module_name: str) -> bool:
    match module_name.split("."):
        case ["keras", package_name, *_]:
            return package_name in _ALLOWED_KERAS_PACKAGES
        case _:
            return module_name in _ALLOWED_MODULES


def _iter_serialized_objects(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if "module" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from _iter_serialized_objects(item)
