"""Upgrades the JSON of older datasets, tables and exports when it is read. The stored files do not change.

Each function takes the keys of any released version, and returns those of the current one.
"""

from typing import Any

from lipreading.errors import UnsupportedFormatError


def require_supported_version(location: object, version: int, max_version: int) -> None:
    """Raise UnsupportedFormatError if the format `version` of `location` is above `max_version`."""
    if version > max_version:
        raise UnsupportedFormatError(
            f"{location} has format_version {version} from a newer lipreading, and this release supports up to "
            f"{max_version}. Upgrade lipreading."
        )


def upgrade_cube_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Add `faces`, which format 1 lacks because dlib was its only face model."""
    return {"faces": "dlib", **stored}


def upgrade_inference_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the transcription keys, which format 1 of the predictions table lacks."""
    return {"sentences": False, "grammar": None, **stored}


def upgrade_export_metadata(stored: dict[str, Any]) -> dict[str, Any]:
    """Add the out-of-distribution keys of format 2 and the transcription keys of format 3 to `model.json`."""
    calibration = {"stranger_threshold": None, **stored["calibration"]}
    return {"known_faces": None, "window": None, "spells": False, **stored, "calibration": calibration}
