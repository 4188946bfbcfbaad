"""Tests of CUDA library loading and GPU diagnostics. They need no GPU, and `make test-cuda` adds NVIDIA's wheels."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.commands import build_environment, run_expecting_error, run_in_process
from trainer import api
from trainer.runtime.backend import keras, tf

HAS_CUDA_WHEELS = any(importlib.metadata.distributions(name="nvidia-cusolver-cu12"))
# Calls the function with which TensorFlow decides whether to ignore all GPUs. Status 1 means OK.
LIBRARY_CHECK_SCRIPT = """
import ctypes, pathlib, tensorflow
library = ctypes.CDLL(str(pathlib.Path(tensorflow.__file__).with_name("libtensorflow_framework.so.2")))
status = ctypes.c_uint64()
library._ZN3tsl8internal9DsoLoader22TryDlopenCUDALibrariesEv(ctypes.byref(status))
print("loads" if status.value == 1 else "fails")
"""
NO_DEVICE_DRIVER_SOURCE = """
int cuInit(unsigned flags) { return 100; }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
"""

requires_cuda_wheels = pytest.mark.skipif(not HAS_CUDA_WHEELS, reason="requires the gpu extra; see `make test-cuda`")


@pytest.fixture
def unavailable_gpu_environment(tmp_path):
    """The environment variables of a machine that has nvidia-smi but no usable GPU."""
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a real NVIDIA driver")
    (tmp_path / "nvidia-smi").touch(0o755)
    return {"PATH": f"{tmp_path}{os.pathsep}{build_environment()['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}


@requires_cuda_wheels
@pytest.mark.parametrize(
    "first_statement",
    [
        "import trainer.api",
        "import keras, trainer.api",
        "from lipreading.cli.main import program; program.main(sys.argv[1:], standalone_mode=False)",
    ],
)
def test_tensorflow_loads_every_cuda_library(first_statement, dataset, reference_run):
    script = f"import sys; {first_statement}{LIBRARY_CHECK_SCRIPT}"
    command = [sys.executable, "-c", script, "evaluate", reference_run, dataset]
    process = subprocess.run(command, capture_output=True, text=True, env=build_environment(LD_LIBRARY_PATH=""))
    assert process.stdout.endswith("loads\n"), process.stderr


@requires_cuda_wheels
def test_train_reports_driver_error_when_libraries_load(unavailable_gpu_environment, dataset, tmp_path):
    compile_command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_command, input=NO_DEVICE_DRIVER_SOURCE, text=True, check=True)
    environment = unavailable_gpu_environment | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "CUDA_ERROR_NO_DEVICE" in run_expecting_error("train", dataset, tmp_path / "run", env=environment)


def test_train_requires_allow_cpu_when_gpu_is_unavailable(
    unavailable_gpu_environment, dataset, custom_models_file, tmp_path, monkeypatch
):
    command = ["train", dataset, tmp_path / "run", "--model", f"{custom_models_file}:linear"]
    missing_library = "libcuda.so.1" if HAS_CUDA_WHEELS else "libcusolver.so.11"
    message = run_expecting_error(*command, "--epochs", 1, env=unavailable_gpu_environment)
    assert missing_library in message
    assert "--allow-cpu" in message

    for name, value in unavailable_gpu_environment.items():
        monkeypatch.setenv(name, value)
    checks = json.loads(run_in_process("doctor", "--json").stdout)["checks"]
    [gpu_check] = [check for check in checks if check["name"] == "GPUs"]
    assert gpu_check["state"] == "failed"
    assert missing_library in gpu_check["detail"]

    allowed_result = run_in_process(*command, "--epochs", 1, "--allow-cpu")
    assert allowed_result.returncode == 0
    assert missing_library in allowed_result.stderr

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    hidden_gpu_result = run_in_process(*command, "--epochs", 2)
    assert hidden_gpu_result.returncode == 0
    assert missing_library not in hidden_gpu_result.stderr


def test_recurrent_model_compiles_and_exports_when_keras_detects_gpu(
    dataset, custom_models_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True)
    layer = keras.layers.GRU(2)
    assert "CudnnRNN" in str(tf.function(layer).get_concrete_function(tf.zeros((1, 3, 2))).graph.as_graph_def())
    api.train(dataset, tmp_path / "run", model=f"{custom_models_file}:recurrent", epochs=1, xla=True)
    assert api.export(tmp_path / "run", tmp_path / "export").max_difference < 1e-4
