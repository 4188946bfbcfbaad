"""Records the commands and the software versions that produced a run."""

import hashlib
import json
import platform
import shlex
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from lipreading.errors import redact_urls
from trainer.config.options import TrainConfig
from trainer.runs.run import Run

_RECORDED_PACKAGES = ("lipreading", "tensorflow", "keras", "numpy", "pyarrow", "petastorm")
_REPOSITORY_ROOT = Path(__file__).parents[2]
_GIT_TIMEOUT_SECONDS = 5


def record_command(run: Run, dataset_location: object, train_config: TrainConfig, device_description: str) -> None:
    """Append the current command to the provenance of `run`.

    The top-level `versions` are those of the first command. A later command has its own only if they differ.
    """
    provenance = run.result.provenance
    current_versions = _collect_versions(run.config.model_name)
    initial_versions = provenance.get("versions", current_versions)
    arguments = [
        "lipreading",
        run.config.command_name,
        str(dataset_location),
        str(run.directory),
        *train_config.to_arguments(),
    ]
    entry: dict[str, Any] = {
        "command": shlex.join(map(redact_urls, arguments)),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "epochs_before": len(run.result.history),
        "devices": device_description,
    }
    if current_versions != initial_versions:
        entry["versions"] = current_versions
    run.result.provenance = {"versions": initial_versions, "commands": [*provenance.get("commands", []), entry]}


def _collect_versions(model_name: str) -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for package in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    commit = _find_git_commit()
    if commit:
        versions["commit"] = commit
    # The file of a custom model is hashed, because `model_name` does not change when the file is edited.
    model_file = Path(model_name.rpartition(":")[0])
    if model_file.is_file():
        versions["model_file"] = hashlib.sha256(model_file.read_bytes()).hexdigest()[:8]
    return versions


def _find_git_commit() -> str | None:
    """Return the commit of the clone, or of the git URL that pip installed from. A wheel has none."""
    with suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError):
        if (_REPOSITORY_ROOT / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            process = subprocess.run(
                command, cwd=_REPOSITORY_ROOT, capture_output=True, text=True, timeout=_GIT_TIMEOUT_SECONDS
            )
            return process.stdout.strip()
        direct_url = json.loads(metadata.distribution("lipreading").read_text("direct_url.json") or "{}")
        return str(direct_url.get("vcs_info", {}).get("commit_id", ""))
    return None
