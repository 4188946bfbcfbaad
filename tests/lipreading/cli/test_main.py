"""Tests for the installed program: its imports, `doctor` and the Slurm script."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.commands import CHECKOUT, build_environment, run_command, run_json, wait_until


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=build_environment())


def test_lipreading_package_does_not_import_training_stack():
    code = """
import importlib, pkgutil, sys, lipreading
for module in pkgutil.walk_packages(lipreading.__path__, "lipreading."):
    if module.name != "lipreading.__main__":
        importlib.import_module(module.name)
print(sorted({"tensorflow", "keras", "petastorm", "trainer"} & set(sys.modules)), "dlib" in sys.modules)
"""
    assert run_python(code).stdout == "[] True\n"


@pytest.mark.parametrize(
    ("package", "forbidden_modules"),
    [
        ("table", ["corpus", "datasets", "config", "engine", "stages", "vision", "features"]),
        ("engine", ["datasets.cubes", "config", "stages", "vision", "features"]),
    ],
)
def test_generic_package_does_not_import_domain_modules(package, forbidden_modules):
    code = f"""
import importlib, pkgutil, sys, lipreading.{package} as package
for module in pkgutil.walk_packages(package.__path__, "lipreading.{package}."):
    importlib.import_module(module.name)
print([name for name in {forbidden_modules} if "lipreading." + name in sys.modules])
"""
    assert run_python(code).stdout == "[]\n"


def test_help_lists_every_command_without_importing_heavy_libraries():
    process = run_python(
        "import atexit, sys; from lipreading.cli.main import main; sys.argv[1:] = ['--help'];"
        "atexit.register(lambda: print({'tensorflow', 'pyspark', 'numpy'} & set(sys.modules))); main()"
    )
    assert process.stdout.endswith("set()\n")
    for name in ["extract", "status", "preview", "train", "evaluate", "compare", "predict", "export", "doctor"]:
        assert f"\n  {name} " in process.stdout


def test_train_prints_install_hint_when_tensorflow_is_missing():
    process = run_python(
        "import sys; sys.modules['tensorflow'] = None; sys.argv[1:] = ['train', 'a', 'b']; import lipreading.__main__"
    )
    assert process.returncode == 1
    assert 'pip install ".[train]"' in process.stderr
    assert "Traceback" not in process.stderr


def test_doctor_passes_in_test_environment():
    states = {check["name"]: check["state"] for check in run_json("doctor")["checks"]}
    assert states.pop("GPUs") in ("ok", "absent")
    assert states == dict.fromkeys(["java", "landmarks", "decoding", "spark", "aligner", "serve", "trainer"], "ok")


def test_doctor_prints_hints_when_java_and_landmarks_are_missing(tmp_path):
    process = run_command("doctor", env={"JAVA_HOME": str(tmp_path), "LIPREADING_LANDMARKS": str(tmp_path / "absent")})
    assert process.returncode == 1
    assert "Install Java 17" in process.stdout
    assert "Correct --landmarks" in process.stdout


@pytest.mark.parametrize("node_count", [1, 2])
def test_slurm_script_stops_step_and_requeues_on_signal(node_count, tmp_path):
    call_log = tmp_path / "calls"
    stub_scripts = {
        "lipreading": f"trap 'echo saved >>{call_log}; exit 143' TERM; echo $1 >>{call_log}; while [ $1 = train ]; "
        "do sleep 0.1; done",
        "srun": f'echo $$ >{tmp_path}/task; shift 2; exec "$@"',
        "scancel": f"kill -TERM $(cat {tmp_path}/task)",
        "scontrol": f'echo "$@" >>{call_log}',
    }
    for name, script in stub_scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    env = {
        **os.environ,
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "42",
        "SLURM_JOB_NUM_NODES": str(node_count),
    }
    process = subprocess.Popen([CHECKOUT / "scripts" / "slurm-job.sh", "videos", "dataset", "run"], env=env)
    wait_until(lambda: call_log.exists() and "train" in call_log.read_text())
    process.send_signal(signal.SIGUSR1)
    assert process.wait() == 0
    assert call_log.read_text().splitlines() == ["extract", "train", "saved", "requeue 42"]
    assert (tmp_path / "task").exists() == (node_count > 1)
