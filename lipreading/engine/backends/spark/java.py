"""Finds and checks the Java runtime for Spark."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from lipreading.errors import MissingDependencyError

INSTALL_HINT = (
    "Install Java 17 or 21 (`apt-get install openjdk-17-jre-headless`, `brew install openjdk@17`) or set JAVA_HOME."
)
_MIN_JAVA_VERSION = 17
# Each entry applies to the Spark releases up to its key. Later releases may support more, so they have no limit.
_MAX_JAVA_VERSION_BY_SPARK_RELEASE = {(4, 1): 21, (4, 3): 25}


def configure_java() -> Path:
    """Return the `java` executable of the offline bundle, JAVA_HOME or PATH, in this order of precedence.

    For a bundle, also set JAVA_HOME so that Spark uses the same runtime.
    """
    bundled_home = Path(sys.prefix, "lib", "jvm")
    if (bundled_home / "bin" / "java").exists():
        os.environ["JAVA_HOME"] = str(bundled_home)
    java_home = os.environ.get("JAVA_HOME")
    executable = shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None)
    if executable is not None:
        return Path(executable)
    if java_home:
        raise MissingDependencyError(f"JAVA_HOME is {java_home}, which contains no bin/java. {INSTALL_HINT}")
    raise MissingDependencyError(f"Spark needs Java, and no `java` was found on PATH. {INSTALL_HINT}")


def check_java() -> str:
    """Return the version and path of Java. Raise `MissingDependencyError` if the installed PySpark cannot use it."""
    from pyspark import __version__ as spark_version

    executable = configure_java()
    java_version = _read_java_version(executable)
    if java_version is None:
        raise MissingDependencyError(f"`{executable} -version` failed. {INSTALL_HINT}")
    if java_version < _MIN_JAVA_VERSION:
        raise MissingDependencyError(f"{executable} is Java {java_version}, which is too old. {INSTALL_HINT}")
    max_java_version = _get_max_java_version(spark_version)
    if max_java_version is not None and java_version > max_java_version:
        raise MissingDependencyError(
            f"{executable} is Java {java_version}, which is too new for PySpark {spark_version}. {INSTALL_HINT}"
        )
    return f"Java {java_version} at {executable}"


def _get_max_java_version(spark_version: str) -> int | None:
    release = tuple(map(int, spark_version.split(".")[:2]))
    for last_release, max_java_version in _MAX_JAVA_VERSION_BY_SPARK_RELEASE.items():
        if release <= last_release:
            return max_java_version
    return None


def _read_java_version(executable: Path) -> int | None:
    """Return the major version of `executable`, or None if it does not run or reports none."""
    try:
        process = subprocess.run(
            [executable, "-version"], capture_output=True, errors="replace", check=True, timeout=60
        )
    except OSError, subprocess.SubprocessError:
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', process.stderr)  # Java 8 reports version 1.8.
    return int(match[1]) if match else None
