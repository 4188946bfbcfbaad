"""Loads the CUDA libraries for TensorFlow, and diagnoses why TensorFlow detects no GPU."""

import ctypes
import os
import shutil
import sys
from functools import cache
from pathlib import Path

# Maps each library to its directory in NVIDIA's wheels. They are preloaded for two reasons: TensorFlow ignores all
# GPUs if one library fails to load, without naming it, and cuDNN searches the wrong directory for NVRTC. The dynamic
# loader resolves a library that is already loaded by its name alone.
_WHEEL_DIRECTORIES = {
    "libcudart.so.12": "cuda_runtime",
    "libnvrtc.so.12": "cuda_nvrtc",
    "libcublasLt.so.12": "cublas",
    "libcublas.so.12": "cublas",
    "libcufft.so.11": "cufft",
    "libcusparse.so.12": "cusparse",
    "libcusolver.so.11": "cusolver",
    "libcudnn.so.9": "cudnn",
}
_DRIVER_LIBRARY = "libcuda.so.1"


@cache
def load_cuda_libraries() -> list[str]:
    """Load each CUDA library from its wheel, or else from the system. Return the loader's error for each failure."""
    failures = []
    for library, wheel_directory in _WHEEL_DIRECTORIES.items():
        wheel_paths = (Path(directory, "nvidia", wheel_directory, "lib", library) for directory in sys.path)
        try:
            ctypes.CDLL(str(next(filter(Path.exists, wheel_paths), library)))
        except OSError as error:
            failures.append(f"{library} ({str(error).removeprefix(f'{library}: ')})")
    return failures


def diagnose_missing_gpu() -> str | None:
    """Return a message that explains why TensorFlow detects no GPU.

    Return None if no GPU is expected: no driver is installed, or `CUDA_VISIBLE_DEVICES` hides all GPUs.
    """
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError as error:
        if not shutil.which("nvidia-smi"):
            return None
        return _diagnose_libraries() or _format_diagnosis(
            f"the driver library failed to load: {error}", "Check the driver, or the container's access to it"
        )
    return _diagnose_libraries() or _diagnose_driver(driver)


def _diagnose_libraries() -> str | None:
    failures = load_cuda_libraries()
    if not failures:
        return None
    cause = f"{failures[0]} failed to load"
    if len(failures) > 1:
        cause += ", and so did " + ", ".join(failure.split()[0] for failure in failures[1:])
    return _format_diagnosis(cause, 'Run `pip install ".[gpu]"` in the checkout')


def _diagnose_driver(driver: ctypes.CDLL) -> str:
    status = driver.cuInit(0)
    if not status:
        return _format_diagnosis(
            "every CUDA library loads", "`TF_CPP_MIN_LOG_LEVEL=0 lipreading doctor` shows TensorFlow's reason"
        )
    error_name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(error_name))
    error = error_name.value.decode() if error_name.value else f"error {status}"
    return _format_diagnosis(
        f"{_DRIVER_LIBRARY} returned {error}", "Check nvidia-smi, CUDA_VISIBLE_DEVICES, and that the job has a GPU"
    )


def _format_diagnosis(cause: str, hint: str) -> str:
    return f"This machine has an NVIDIA driver, but TensorFlow detects no GPU: {cause}.\n{hint}."
