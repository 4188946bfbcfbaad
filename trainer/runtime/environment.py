"""Checks the trainer's dependencies and sets TensorFlow's environment variables, without importing TensorFlow."""

import os
import platform
from importlib.util import find_spec

from lipreading.errors import MissingDependencyError
from lipreading.utils.runtime import QUIET_LOG_LEVEL
from trainer.runtime.cuda import load_cuda_libraries

_REQUIRED_PACKAGES = ("tensorflow", "keras", "petastorm", "filelock", "jinja2", "rapidfuzz", "scipy")


def require_train_extra() -> None:
    """Raise `MissingDependencyError` if a package of the `train` extra is not installed."""
    for package in _REQUIRED_PACKAGES:
        if not find_spec(package):
            raise MissingDependencyError(
                f"This command requires the train extra, and {package} is not installed.\n"
                'Run `pip install ".[train]"` in the checkout, on Python 3.14.'
            )


def prepare_tensorflow() -> None:
    """Configure the process for TensorFlow. Call this before TensorFlow is first used."""
    require_train_extra()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", QUIET_LOG_LEVEL)
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # Other processes may share the GPU's memory.
    if platform.machine() == "x86_64":
        # TensorFlow disables oneDNN on CPUs without AVX-512, although it nearly doubles convolution speed there.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    load_cuda_libraries()
