"""Reads and writes checkpoint.npz, which holds everything that an interrupted run needs to resume."""

import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from lipreading.errors import CorruptDataError
from lipreading.storage.location import Location
from trainer.runs.migrations import migrate_train_state_json
from trainer.runs.train_state import TrainState

CHECKPOINT_FILENAME = "checkpoint.npz"
_TRAIN_STATE_KEY = "position"
_VARIABLE_PREFIX = "state_"
_BEST_WEIGHT_PREFIX = "best_"


@dataclass(frozen=True)
class Checkpoint:
    train_state: TrainState
    variables: list[np.ndarray]  # The model's weights, then the optimizer's variables. They are restored by index.
    best_weights: list[np.ndarray]  # Empty until the first epoch is complete.


def save_checkpoint(run_directory: Location, checkpoint: Checkpoint) -> None:
    """Replace the checkpoint in `run_directory` atomically."""
    arrays: dict[str, Any] = {_TRAIN_STATE_KEY: json.dumps(checkpoint.train_state.to_json())}
    arrays |= {f"{_VARIABLE_PREFIX}{index}": array for index, array in enumerate(checkpoint.variables)}
    arrays |= {f"{_BEST_WEIGHT_PREFIX}{index}": array for index, array in enumerate(checkpoint.best_weights)}
    with (run_directory / CHECKPOINT_FILENAME).write_atomically() as temp_path:
        np.savez(temp_path, **arrays)


def load_checkpoint(run_directory: Location) -> Checkpoint | None:
    """Return the checkpoint in `run_directory`, or None if there is none."""
    checkpoint_file = run_directory / CHECKPOINT_FILENAME
    try:
        with checkpoint_file.download_to_temp() as local_path, np.load(local_path) as archive:
            state_json = migrate_train_state_json(json.loads(str(archive[_TRAIN_STATE_KEY])))
            return Checkpoint(
                train_state=TrainState.from_json(state_json),
                variables=[archive[name] for name in archive.files if name.startswith(_VARIABLE_PREFIX)],
                best_weights=[archive[name] for name in archive.files if name.startswith(_BEST_WEIGHT_PREFIX)],
            )
    except FileNotFoundError:
        return None
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise CorruptDataError(
            f"{checkpoint_file} is corrupt. Train into a new directory with --init {run_directory}."
        ) from error
