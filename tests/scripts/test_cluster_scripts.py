"""The cluster recipes, as far as they run without a cluster: real Spark on loopback, and fake Java executables."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pyspark
import pytest

from lipreading.engine.backends.spark.java import check_java
from lipreading.errors import LipreadingError

CHECKOUT = Path(__file__).parents[2]
ENTRY_POINT = CHECKOUT / "docker" / "entrypoint.sh"
SPARK_HOME = Path(pyspark.__path__[0])

PRINT_SETTINGS_SCRIPT = """
import json, pyspark
pyspark.SparkContext._ensure_initialized()
print(json.dumps(dict(pyspark.SparkConf().getAll())))
"""

# The master starts no executor here, so the only one is that which the test starts as Kubernetes would.
POD_JOB_SCRIPT = """
import json, os, pyspark
spark = pyspark.SparkContext()
print(json.dumps({**dict(spark.getConf().getAll()), "id": spark.applicationId}), flush=True)
def report(_):
    import psutil
    java = next(parent for parent in psutil.Process().parents() if parent.name() == "java")
    return open(pyspark.SparkFiles.get("job.py")).read(), java.cwd(), java.cmdline()
spark.addFile(__file__)
print(json.dumps(spark.parallelize([0], 1).map(report).first()), flush=True)
spark.stop()
"""


def build_environment(**overrides):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    spark = {"SPARK_HOME": SPARK_HOME, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    spark["PYTHONWARNINGS"] = "ignore::FutureWarning"  # PySpark's about pandas would precede what a job prints
    return {name: str(value) for name, value in {**os.environ, "PATH": path, **spark, **overrides}.items()}


def write_fake_java(home, output, status=0):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    java.write_text(f"#!/bin/sh\necho '{output}' >&2\nexit {status}\n")
    java.chmod(0o755)
    return java


def test_submit_prefers_command_line_then_site_then_project_settings(tmp_path):
    site = {
        "spark.yarn.queue": "research",
        "spark.dynamicAllocation.enabled": "true",
        "spark.executor.memory": "3g",
        "spark.executor.memoryOverhead": "5g",
        "spark.speculation": "false",
        "spark.task.maxFailures": "2",
    }
    (tmp_path / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in site.items()))
    (tmp_path / "job.py").write_text(PRINT_SETTINGS_SCRIPT)
    command = [CHECKOUT / "scripts" / "submit.sh", "--master", "local", "--conf", "spark.task.maxFailures=3", "job.py"]
    env = build_environment(SPARK_CONF_DIR=tmp_path, SPARK_SUBMIT_OPTS="-Dspark.locality.wait=1s")
    actual = json.loads(subprocess.check_output(command, cwd=tmp_path, env=env, timeout=120))

    lines = (CHECKOUT / "spark-defaults.conf").read_text().splitlines()
    project_defaults = dict(line.split(maxsplit=1) for line in lines if line and not line.startswith("#"))
    expected = {**project_defaults, **site, "spark.task.maxFailures": "3", "spark.locality.wait": "1s"}
    assert {key: actual.get(key) for key in expected} == expected


@pytest.fixture
def start_process():
    processes = []

    def start(*command, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT if "spark-class" in command else None}
        processes.append(subprocess.Popen(command, text=True, env=build_environment(**variables), **pipes))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.terminate()
        process.communicate(timeout=60)


def wait_for_line(process, substring):
    """Return the first output line that contains `substring`. Terminate `process` after a timeout."""
    timer = threading.Timer(120, process.terminate)
    timer.start()
    try:
        return next(line for line in process.stdout if substring in line)
    finally:
        timer.cancel()


def test_entrypoint_runs_driver_executor_and_other_commands(start_process, tmp_path):
    master = start_process(
        *(ENTRY_POINT, "spark-class", "org.apache.spark.deploy.master.Master", "--host", "127.0.0.1"),
        *("--port", "0", "--webui-port", "0"),
        SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false",
    )
    url = wait_for_line(master, "Starting Spark master at").split()[-1]
    (tmp_path / "job.py").write_text(POD_JOB_SCRIPT)
    (tmp_path / "spark.properties").write_text(
        f"spark.master={url}\nspark.submit.deployMode=cluster\nspark.driver.host=localhost\n"
        "spark.ui.enabled=false\nspark.log.level=WARN\n"
    )
    volumes = f"{tmp_path},{tmp_path / 'second'}"
    driver = start_process(
        *(ENTRY_POINT, "driver", "--properties-file", tmp_path / "spark.properties"),
        *("--class", "org.apache.spark.deploy.PythonRunner", f"local://{tmp_path}/job.py"),
        SPARK_DRIVER_BIND_ADDRESS="127.0.0.1",
        SPARK_LOCAL_DIRS=volumes,
    )
    settings = json.loads(wait_for_line(driver, "{"))
    assert settings["spark.driver.bindAddress"] == "127.0.0.1"

    # More than ten, so that sorting their names as text would show.
    options = [*settings["spark.executor.extraJavaOptions"].split(), *(f"-Dn={n} *" for n in range(11))]
    executor = start_process(
        *(ENTRY_POINT, "executor"),
        **{f"SPARK_JAVA_OPT_{index}": option for index, option in enumerate(options)},
        SPARK_DRIVER_URL=f"spark://CoarseGrainedScheduler@localhost:{settings['spark.driver.port']}",
        SPARK_APPLICATION_ID=settings["id"],
        SPARK_EXECUTOR_ID=1,
        SPARK_EXECUTOR_CORES=1,
        SPARK_EXECUTOR_MEMORY="1024m",
        SPARK_EXECUTOR_POD_IP="127.0.0.1",
        SPARK_EXECUTOR_POD_NAME="job-exec-1",
        SPARK_RESOURCE_PROFILE_ID=0,
        SPARK_LOCAL_DIRS=volumes,
    )
    distributed_source, working_directory, command = json.loads(wait_for_line(driver, "["))
    assert distributed_source == POD_JOB_SCRIPT and Path(working_directory).parent == tmp_path
    assert command[1 : len(options) + 2] == [*options, "-Xmx1024m"]
    assert driver.wait(60) == 0 and executor.wait(60) == 0


@pytest.mark.parametrize(
    ("spark", "java", "expected_error"),
    [
        ("4.1.1", "1.8.0_402", "Java 8, which is too old"),
        ("4.1.1", "21.0.4", None),
        ("4.3.0", "17.0.15", None),
        ("4.1.1", "25", "Java 25, which is too new for PySpark 4.1.1"),
        ("4.1.1", "25.0.3", "too new"),
        ("4.2.0.dev1", "25.0.3", None),
        ("4.3.0", "26-ea", "too new"),
        ("5.0.0", "29", None),
    ],
)
def test_check_java_requires_version_supported_by_installed_spark(spark, java, expected_error, tmp_path, monkeypatch):
    program = write_fake_java(tmp_path, f'Picked up JAVA_TOOL_OPTIONS: -Xss2m\nopenjdk version "{java}" 2025-04-15')
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setattr(pyspark, "__version__", spark)
    if expected_error:
        with pytest.raises(LipreadingError, match=f"{expected_error}.*Install Java 17"):
            check_java()
    else:
        assert check_java() == f"Java {java.split('.')[0]} at {program}"


@pytest.mark.parametrize("is_executable", [True, False])
def test_check_java_reports_broken_executable(is_executable, tmp_path, monkeypatch):
    java = write_fake_java(tmp_path, "Unable to locate a Java Runtime.", status=1)
    if not is_executable:
        java.write_bytes(b"for another processor")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(LipreadingError, match=r"-version` failed.*Install Java 17"):
        check_java()


@pytest.mark.parametrize("version", ["1.8.0_402", "26.0.1"])
def test_setup_rejects_unsupported_java_version(version, tmp_path):
    java = write_fake_java(tmp_path, f'openjdk version "{version}"')
    java.with_name("apt-get").symlink_to(shutil.which("false"))
    java.with_name("sudo").symlink_to(shutil.which("false"))
    env = build_environment(JAVA_HOME=tmp_path, PYTHON="true", PATH=f"{java.parent}{os.pathsep}{os.environ['PATH']}")
    command = [CHECKOUT / "scripts" / "setup.sh", tmp_path / "venv"]
    process = subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)
    assert process.returncode == 1 and "Spark needs Java 17, 21 or 25" in process.stderr
