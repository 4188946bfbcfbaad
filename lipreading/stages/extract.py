"""The extraction job, which converts each clip of a corpus into a cube."""

import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from lipreading.config import DLIB_LANDMARKS_SHA256, CubeSettings
from lipreading.corpus.clip import LabelConfig
from lipreading.datasets.cubes import Dataset
from lipreading.engine.config import ProgressCallback
from lipreading.stages.config import ExtractConfig
from lipreading.stages.extract_stage import LANDMARKS_ARTIFACT, ExtractStage
from lipreading.stages.reject_rate import validate_reject_rate
from lipreading.stages.results import Extracted, get_maintenance_counts
from lipreading.stages.tables import open_for_write
from lipreading.stages.tasks import EXTRACTION_TASKS
from lipreading.stages.unlabeled import UnlabeledStage, validate_unlabeled_config
from lipreading.storage.location import Location, PathLike
from lipreading.text.collation import sort_alphabetically

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from lipreading.engine.metrics import JobResult


def run_extract_job(
    source: PathLike,
    dataset_path: PathLike,
    config: ExtractConfig,
    on_progress: ProgressCallback | None = None,
    session: SparkSession | None = None,
) -> Extracted:
    """Extract the clips of `source` into the dataset at `dataset_path`, which is created if it does not exist."""
    from lipreading.engine.job import run_job
    from lipreading.engine.persisted_options import resolve_options
    from lipreading.stages.selection.selector import create_selector

    start_time = time.monotonic()
    location = Location.parse(dataset_path)
    dataset = open_for_write(Dataset, location, partial(_build_requested_dataset, location, config), _format_difference)
    settings = dataset.settings
    stage_class = ExtractStage if dataset.is_labeled else UnlabeledStage
    stage = stage_class(_find_artifacts(settings, config.landmarks), settings, with_audio=dataset.has_audio)
    is_new_custom_model = not dataset.log.commit_count and settings.landmarks_sha256 != DLIB_LANDMARKS_SHA256
    if settings.faces != "dlib" or is_new_custom_model:
        stage.load()  # Fail on the driver, before an invalid model file is persisted or sent to the executors.

    source_location = Location.parse(source)
    options = resolve_options(
        dataset,
        source_location,
        label_overrides=config.get_overrides("labelling"),
        stage_overrides=config.get_overrides("stage"),
    )
    stage = replace(
        stage, fps=options.stage_options.get("fps"), repetitions=options.stage_options.get("repetitions", False)
    )
    selector = create_selector(
        dataset,
        options,
        words=config.words,
        stratify_by_label=stage.task.stratify_by_label,
        emits_multiple_rows=stage.emits_multiple_rows,
        has_test_split=dataset.is_labeled,
    )
    job_result = run_job(
        stage,
        source_location,
        dataset,
        config,
        options,
        selector=selector,
        exclude=config.exclude,
        readmit=config.readmit,
        requested_labels=_read_requested_labels(config.relabel, stage, options.label_config),
        on_progress=on_progress,
        session=session,
    )
    result = _build_result(job_result, dataset, stage.fps, config.dry_run, start_time)
    validate_reject_rate(result, job_result.metrics, config, location)
    return result


def _build_requested_dataset(location: Location, config: ExtractConfig, stored: Dataset | None) -> Dataset:
    """Return a dataset with the cube settings of `config`. Unspecified settings are those of `stored`."""
    from lipreading.vision.landmarks.download import compute_sha256

    inherited = stored.settings if stored else CubeSettings()
    settings = CubeSettings.from_json(inherited.to_json() | config.get_cube_overrides())
    is_labeled = not config.unlabeled and (stored is None or stored.is_labeled)
    if not is_labeled:
        validate_unlabeled_config(config)
    EXTRACTION_TASKS[settings.task_type].validate_config(config)
    model_path = _find_artifacts(settings, config.landmarks).get(LANDMARKS_ARTIFACT)
    if model_path and settings.faces == "dlib":
        settings = replace(settings, landmarks_sha256=compute_sha256(model_path))
    has_audio = config.audio or bool(stored and stored.has_audio)
    return Dataset.create(location, settings, has_audio=has_audio, is_labeled=is_labeled)


def _read_requested_labels(path: str | None, stage: ExtractStage, label_config: LabelConfig) -> dict[str, str]:
    if path is None:
        return {}
    from lipreading.corpus.label_file import read_label_file

    return read_label_file(Location.parse(path), partial(stage.task.normalize_label, label_config))


def _format_difference(stored: Dataset, requested: Dataset) -> str | None:
    if stored.is_labeled and not requested.is_labeled:
        return "without --unlabeled"
    if not stored.is_labeled and not requested.settings.is_variable_length:
        return "with --unlabeled, which takes no --frames"
    if requested.has_audio and not stored.has_audio:
        return "without --audio"
    if stored.settings == requested.settings:
        return None
    stored_options = stored.settings.format_differences(requested.settings)
    requested_options = requested.settings.format_differences(stored.settings)
    return f"with {stored_options}, not {requested_options}"


def _find_artifacts(settings: CubeSettings, landmarks: str | None) -> Mapping[str, Path]:
    from lipreading.vision.landmarks.download import find_landmark_model

    if settings.crop == "none":
        return {}
    return {LANDMARKS_ARTIFACT: find_landmark_model(settings.faces, landmarks)}


def _build_result(
    job_result: JobResult, dataset: Dataset, fps: float | None, dry_run: bool, start_time: float
) -> Extracted:
    from lipreading.quality.leakage import find_leaks
    from lipreading.quality.statistics import has_high_no_face_rate

    metrics = job_result.metrics
    new_cube_count = metrics.to_process_count + metrics.to_check_count if dry_run else metrics.written_row_count
    new_reject_count = metrics.missing_count if dry_run else metrics.rejected_count
    extracted_count = new_cube_count + metrics.relabeled_count
    rejected_count = new_reject_count + metrics.still_missing_count
    clip_count = extracted_count + rejected_count + metrics.skipped_count
    labels_split_by_time = metrics.multi_partition_clips_by_label.keys() - job_result.dropped_labels.keys()
    return Extracted(
        extracted=extracted_count,
        rejected=rejected_count,
        skipped=metrics.skipped_count,
        relabelled=metrics.relabeled_count,
        corrected=metrics.corrected_count,
        replaced=job_result.replaced_row_count,
        replaced_corrections=job_result.replaced_corrected_ids,
        rejects_by_reason=metrics.get_sorted_reject_counts(),
        long_speech=len(metrics.truncated_speech_seconds),
        longest_speech_seconds=max(metrics.truncated_speech_seconds, default=None),
        ignored_videos=metrics.ignored_video_count,
        ignored_example=job_result.ignored_video_example,
        dry_run=dry_run,
        to_check=metrics.to_check_count if dry_run else 0,
        excluded=metrics.excluded_count,
        removed=metrics.removed_count,
        unknown_ids=job_result.unknown_ids,
        too_few=job_result.dropped_labels,
        empty_folders=job_result.empty_directories,
        re_paired=job_result.mismatched_directories,
        split_by_time=sort_alphabetically(labels_split_by_time - {""}),
        picture_folders=metrics.image_sequence_count,
        fps=fps,
        mostly_faceless=has_high_no_face_rate(metrics.rejects_by_reason, clip_count, dataset.settings.crop),
        leaks=[] if dry_run else dataset.read_with_retry(partial(find_leaks, update_cache=True)),
        seconds=time.monotonic() - start_time,
        **get_maintenance_counts(job_result),
    )
