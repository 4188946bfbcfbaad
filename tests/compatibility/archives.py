"""Extracts the archives of earlier formats: a synthetic dataset, a run on it, and from format 4 that run's export."""

import tarfile
from pathlib import Path


def extract_archive(name, directory):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(directory, filter="data")


def extract_format_archive(version, directory):
    """Extract the archive of run format `version` into `directory`, and return its dataset and run directories."""
    extract_archive(f"format-{version}", directory)
    return directory / "dataset", directory / "run"
