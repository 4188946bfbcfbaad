"""All handling of earlier run formats. Other modules see only the current format.

Formats 1 to 3 derive `reads_mirror_too` and `prefers_later_epochs` from the model name, have no clips.parquet, and
    checkpoint only the step within an epoch.
Formats 1 to 4 have no out-of-distribution detector.
Formats 1 to 5 have no memory.parquet, no provenance, and no contamination check in their evaluations.
Formats 1 to 6 are never pretrained, read only video, and have no audio units or encoder rate.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.datasets.cubes import Dataset
from lipreading.errors import LipreadingError
from lipreading.inference.model import RUN_FILENAME
from lipreading.migrations import require_supported_version
from lipreading.quality.leakage import read_contents
from lipreading.storage.location import Location
from trainer.config.recipe import Recipe
from trainer.data.dataset_view import DatasetView
from trainer.data.vocabulary import Vocabulary
from trainer.runs.clip_manifest import load_manifest_table
from trainer.runs.config import RunConfig
from trainer.runs.lineage import LINEAGE_SCHEMA, TrainingLineage
from trainer.runs.result import RunResult
from trainer.runs.train_state import TrainState

if TYPE_CHECKING:
    from trainer.data.clip_dataset import ClipDataset

FORMAT_VERSION = 7
_VIDEO_ONLY_FORMAT_VERSION = 6


def select_format_version(config: RunConfig) -> int:
    """Return the oldest format whose readers use the run of `config` correctly. They ignore the keys added since."""
    if config.audio_codebook or config.recipe.modality != "video" or config.recipe.encoder_rate != 1:
        return FORMAT_VERSION
    return _VIDEO_ONLY_FORMAT_VERSION


def migrate_run_json(stored: Mapping[str, Any], run_directory: Location) -> dict[str, Any]:
    """Return the `stored` run.json with every key of the current format. Raise if its format is newer."""
    version = stored["format_version"]
    require_supported_version(run_directory, version, FORMAT_VERSION)
    added_keys: dict[str, Any] = {
        "init": None,
        "selection": None,
        "known_faces": None,
        "window": None,
        "test_speakers": None,
        "val_speakers": None,
        "frames": None,
        "provenance": {},
        "pretrained": False,
        "audio_units": None,
    }
    migrated = {**added_keys, **stored}
    # The default of each recipe field disables its feature, as in the formats that did not have the field.
    migrated["recipe"] = Recipe().to_json() | stored["recipe"]
    if version < 4:
        migrated["reads_mirror_too"] = stored["model"] in ("two-gru", "two-stream") and migrated["recipe"]["flip"]
        migrated["prefers_later_epochs"] = stored["model"] == "two-gru"
    return migrated


def migrate_train_state_json(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` train state of a checkpoint, with the initial value for each key that it lacks."""
    return {**TrainState().to_json(), **stored}


def migrate_evaluation_json(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` figures.json. An evaluation without a contamination check may include training clips."""
    return {"remembers_training": False, **stored}


def needs_ood_detector(result: RunResult) -> bool:
    """Return whether the run finished in a format that had no out-of-distribution detector."""
    return result.is_finished and result.ood_detector is None


def reconstruct_consumed_mask(train_clips: ClipDataset, config: RunConfig, state: TrainState) -> np.ndarray:
    """Return the mask of the rows that the current epoch has trained on, for a checkpoint that has only the step.

    Those formats used one worker, and required unchanged shards, so the shuffle can be replayed from the seed.
    """
    step_count = config.recipe.get_steps_per_epoch(len(train_clips))
    seed = (config.seed, state.completed_epoch_count)
    [batches] = train_clips.plan_shuffled_batches(train_clips.rows, step_count, 1, seed)
    mask = np.zeros(len(train_clips.class_ids), bool)
    mask[np.concatenate(batches[: state.step])] = True
    return mask


def load_or_reconstruct_lineage(
    run_directory: Location, dataset: Dataset, visited_runs: tuple[str, ...] = ()
) -> TrainingLineage:
    """Return the lineage stored in `run_directory`. Without one, return what its other files and `dataset` show.

    `visited_runs` guards against a cycle of --init runs.
    """
    stored_lineage = TrainingLineage.load(run_directory)
    if stored_lineage:
        return stored_lineage
    run_json = migrate_run_json(json.loads((run_directory / RUN_FILENAME).read_bytes()), run_directory)
    dataset = DatasetView.from_dataset(dataset).stored
    lineage = TrainingLineage.create_empty(is_complete=False)
    manifest_table = load_manifest_table(run_directory)
    if manifest_table is not None:
        lineage = lineage.merge(_convert_manifest(manifest_table))
    elif run_json["data_fingerprint"] == dataset.compute_fingerprint("train", "val"):
        from trainer.data.clip_dataset import ClipDataset  # Opening a run does not need the data loader.

        vocabulary = Vocabulary.from_json(run_json["vocabulary"])
        splits = [ClipDataset(dataset, split, vocabulary) for split in ("train", "val")]
        lineage = lineage.merge(TrainingLineage.from_clips(*splits))
    init_run = run_json["init"]
    # A run directory is untrusted input, so a URL in it is never opened implicitly.
    if init_run and "://" not in init_run and init_run not in visited_runs:
        with suppress(LipreadingError, OSError, ValueError, KeyError, TypeError):  # It may be deleted or corrupt.
            init_lineage = load_or_reconstruct_lineage(Location.parse(init_run), dataset, (*visited_runs, init_run))
            lineage = lineage.merge(init_lineage)
    return lineage


def resolve_manifest_rows(lineage: TrainingLineage, dataset: Dataset) -> TrainingLineage:
    """Return `lineage` plus a full row for each clip of `dataset` that it lists only by checksum and label."""
    manifest_rows = lineage.table.filter(pc.field("lip_movement").is_null()).select(["crc32", "label", "split"])
    if not len(manifest_rows):
        return lineage
    matches = read_contents(dataset, None).join(manifest_rows, ["crc32", "label"], join_type="inner", use_threads=False)
    return lineage.merge(TrainingLineage(matches.select(LINEAGE_SCHEMA.names)))


def _convert_manifest(manifest_table: pa.Table) -> TrainingLineage:
    """Return the rows of `manifest_table` as a lineage, with nulls in the columns that a manifest lacks."""
    columns = {field.name: pa.nulls(len(manifest_table), field.type) for field in LINEAGE_SCHEMA}
    columns.update(zip(manifest_table.column_names, manifest_table.columns, strict=True))
    return TrainingLineage(pa.table(columns, LINEAGE_SCHEMA))
