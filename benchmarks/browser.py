"""Launches headless Chromium for the benchmarks and tests of the review page and the web app."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Generator

from playwright.sync_api import Browser, sync_playwright

_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def launch_chromium(*flags: str) -> Generator[Browser]:
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=_ensure_chromium(), args=[*_OFFLINE_FLAGS, *flags]) as browser,
    ):
        yield browser


def _ensure_chromium() -> str:
    """Return the path of the browser's executable, after installing it with apt if it is missing."""
    if not _find_chromium() and shutil.which("apt-get"):
        sudo = ["sudo", "-n"] if os.geteuid() else []
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--no-install-recommends", "chromium"], check=True)
    executable = _find_chromium()
    if not executable:
        raise RuntimeError("Neither chromium nor google-chrome is on the PATH, and apt-get could not install one.")
    return executable


def _find_chromium() -> str | None:
    return shutil.which("chromium") or shutil.which("google-chrome")
