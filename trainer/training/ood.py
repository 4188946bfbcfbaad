"""Fits the detector of out-of-distribution (OOD) speakers on a sample of a run's train and val clips."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
import pyarrow.compute as pc

from lipreading.inference.ood import (
    DESCRIPTOR_SIZE,
    SpeakerOodDetector,
    compute_descriptor,
    downsample_cube,
    sample_segments,
)
from trainer.data.clip_dataset import ClipDataset
from trainer.runs.run import Run
from trainer.tasks.base import Task
from trainer.training.calibration import fit_ood_threshold
from trainer.training.training_data import TrainingData

if TYPE_CHECKING:
    from trainer.tasks.validation import ValidationPredictions

# Each speaker is a cluster. One more cluster pools the unnamed speakers, and those outside these two limits.
_MAX_CLUSTERS = 64
_MIN_CLIPS_PER_CLUSTER = 10
_MAX_SAMPLES = 4000
_MAX_SAMPLES_PER_CLUSTER = 500
_PERTURBATIONS_PER_CLUSTER = 200
_MAX_PERTURBATIONS_PER_SAMPLE = 8
_FOLD_COUNT = 5
# A radius is this quantile of the cluster's held-out distances, multiplied by the margin.
_RADIUS_QUANTILE = 0.98
_RADIUS_MARGIN = 1.2
# This is divided by the sample count and added to the margin, because few samples underestimate the tail.
_SMALL_SAMPLE_MARGIN = 2.0
# These two limits handle clips that are all identical.
_MIN_VARIANCE = 1e-6
_MIN_RADIUS = 1.0


class _ClusterSample(NamedTuple):
    """Holds the downsampled cubes that were sampled from one cluster, and the source video of each."""

    cubes: list[np.ndarray]
    sources: list[str]


@dataclass(frozen=True)
class _SpeakerCluster:
    train_descriptors: np.ndarray  # Shape (samples, 1 + perturbations, DESCRIPTOR_SIZE). Index 0 is unperturbed.
    fold_ids: np.ndarray  # The cross-validation fold of each train sample.
    val_descriptors: np.ndarray  # Shape (samples, DESCRIPTOR_SIZE).


def fit_run_ood_detector(run: Run, task: Task, data: TrainingData, predictions: ValidationPredictions | None) -> None:
    """Set the OOD detector of `run`. If it is calibrated, also set its OOD threshold from calibrated `predictions`."""
    result = run.result
    result.ood_detector = fit_ood_detector(data.train_clips, data.val_clips, task.ood_segments_per_clip)
    if result.calibration and predictions:
        threshold = fit_ood_threshold(
            predictions.probabilities,
            predictions.class_ids,
            word_count=len(run.config.vocabulary.words),
            speakers=_read_speakers(data.val_clips)[np.searchsorted(data.val_clips.rows, predictions.rows)],
            train_speakers=set(_read_speakers(data.train_clips)),
        )
        result.calibration = replace(result.calibration, ood_threshold=threshold)


def fit_ood_detector(
    train_clips: ClipDataset, val_clips: ClipDataset, segments_per_clip: int = 1
) -> SpeakerOodDetector:
    """Return a detector with one ellipsoid per speaker of `train_clips`, which also covers their `val_clips`."""
    clusters = _build_clusters(train_clips, val_clips, segments_per_clip)
    centers, whitening = _fit_ellipsoids([cluster.train_descriptors for cluster in clusters])
    held_out_distances = _compute_held_out_distances(clusters)
    pooled_radius = _estimate_radius(np.concatenate(held_out_distances))  # A lower bound for clusters with few clips.
    radii = []
    for cluster, center, train_distances in zip(clusters, centers, held_out_distances, strict=True):
        val_distances = np.linalg.norm((cluster.val_descriptors - center) @ whitening, axis=1)
        radii.append(max(pooled_radius, _estimate_radius(train_distances), _estimate_radius(val_distances)))
    return SpeakerOodDetector.from_arrays(centers, radii, whitening)


def _estimate_radius(distances: np.ndarray) -> float:
    if not len(distances):
        return _MIN_RADIUS
    margin = _RADIUS_MARGIN + _SMALL_SAMPLE_MARGIN / max(len(distances), _MIN_CLIPS_PER_CLUSTER)
    return max(margin * float(np.quantile(distances, _RADIUS_QUANTILE)), _MIN_RADIUS)


def _fit_ellipsoids(cluster_descriptors: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each cluster's center, and one whitening matrix: the within-speaker covariance is similar for all."""
    centers = [descriptors[:, 0].mean(axis=0) for descriptors in cluster_descriptors]
    residuals = np.concatenate(
        [
            (descriptors - center).reshape(-1, DESCRIPTOR_SIZE)
            for descriptors, center in zip(cluster_descriptors, centers, strict=True)
        ]
    )
    variances, eigenvectors = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    # Few samples span only part of the within-speaker variation, so shrink the covariance toward a sphere.
    shrinkage = DESCRIPTOR_SIZE / (DESCRIPTOR_SIZE + sum(map(len, cluster_descriptors))) / 2
    return centers, eigenvectors / np.sqrt((1 - shrinkage) * variances + shrinkage * variances.mean() + _MIN_VARIANCE)


def _compute_held_out_distances(clusters: list[_SpeakerCluster]) -> list[np.ndarray]:
    """Return each cluster's cross-validated distances. The val split may be too small, or lack a speaker."""
    distances = [[np.empty(0)] for _ in clusters]
    for fold_id in range(_FOLD_COUNT):
        fit_descriptors = {
            index: cluster.train_descriptors[cluster.fold_ids != fold_id]
            for index, cluster in enumerate(clusters)
            if (cluster.fold_ids != fold_id).any()
        }
        if not fit_descriptors:
            continue
        centers, whitening = _fit_ellipsoids(list(fit_descriptors.values()))
        for index, center in zip(fit_descriptors, centers, strict=True):
            held_out = clusters[index].train_descriptors[clusters[index].fold_ids == fold_id, 0]
            distances[index].append(np.linalg.norm((held_out - center) @ whitening, axis=1))
    return [np.concatenate(fold_distances) for fold_distances in distances]


def _read_speakers(clips: ClipDataset) -> np.ndarray:
    """Return the speaker of each of `clips.rows`, or an empty string if it is unknown."""
    return np.asarray(clips.read_columns(["speaker"])["speaker"].fill_null(""))


def _assign_clusters(train_clips: ClipDataset, val_clips: ClipDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the cluster ID of each train clip and of each val clip. A speaker who is only in val gets -1."""
    names, name_indices, clip_counts = np.unique(_read_speakers(train_clips), return_inverse=True, return_counts=True)
    eligible_indices = [
        index
        for index in np.argsort(-clip_counts, kind="stable")
        if names[index] and clip_counts[index] >= _MIN_CLIPS_PER_CLUSTER
    ][: _MAX_CLUSTERS - 1]
    cluster_ids = np.full(len(names), len(eligible_indices))  # The last cluster pools all other speakers.
    cluster_ids[eligible_indices] = np.arange(len(eligible_indices))
    cluster_id_by_name = dict(zip(names, cluster_ids, strict=True))
    val_cluster_ids = np.array([cluster_id_by_name.get(name, -1) for name in _read_speakers(val_clips)])
    return cluster_ids[name_indices], val_cluster_ids


def _build_clusters(train_clips: ClipDataset, val_clips: ClipDataset, segments_per_clip: int) -> list[_SpeakerCluster]:
    train_cluster_ids, val_cluster_ids = _assign_clusters(train_clips, val_clips)
    cluster_count = int(train_cluster_ids.max()) + 1
    train_samples = _sample_clusters(train_clips, train_cluster_ids, cluster_count, segments_per_clip)
    val_samples = _sample_clusters(val_clips, val_cluster_ids, cluster_count, segments_per_clip)
    rng = np.random.default_rng(0)
    clusters = []
    for train_sample, val_sample in zip(train_samples, val_samples, strict=True):
        sample_count = len(train_sample.cubes)
        perturbation_count = min(math.ceil(_PERTURBATIONS_PER_CLUSTER / sample_count), _MAX_PERTURBATIONS_PER_SAMPLE)
        train_descriptors = []
        for cube in train_sample.cubes:
            variants = [cube, *(_perturb_cube(cube, rng) for _ in range(perturbation_count))]
            train_descriptors.append([compute_descriptor(variant) for variant in variants])
        # Clips of one video are correlated, so they share a fold unless there is only one video.
        video_ids = np.unique(train_sample.sources, return_inverse=True)[1]
        group_ids = video_ids if video_ids.any() else np.arange(sample_count)
        val_descriptors = [compute_descriptor(cube) for cube in val_sample.cubes]
        clusters.append(
            _SpeakerCluster(
                train_descriptors=np.array(train_descriptors, float),
                fold_ids=group_ids % _FOLD_COUNT,
                val_descriptors=np.reshape(val_descriptors, (-1, DESCRIPTOR_SIZE)),
            )
        )
    return clusters


def _sample_clusters(
    clips: ClipDataset, cluster_ids: np.ndarray, cluster_count: int, segments_per_clip: int
) -> list[_ClusterSample]:
    """Return a sample of each cluster: the clips with the lowest IDs, which are hashes and so in random order."""
    index = clips.dataset.read_index(["clip_id", "source"], clips.split)
    id_order = pc.sort_indices(index["clip_id"].take(clips.rows)).to_numpy()
    max_clip_count = min(_MAX_SAMPLES // cluster_count, _MAX_SAMPLES_PER_CLUSTER) // segments_per_clip
    cluster_rows = [
        clips.rows[id_order[cluster_ids[id_order] == cluster_id][:max_clip_count]]
        for cluster_id in range(cluster_count)
    ]
    all_rows = np.sort(np.concatenate(cluster_rows))
    rng = np.random.default_rng(0)
    segments_by_row = {}
    for row, cube in zip(all_rows, clips.iter_cubes(all_rows), strict=True):
        segments = sample_segments(cube, rng.random(segments_per_clip)) if segments_per_clip > 1 else [cube]
        segments_by_row[row] = [downsample_cube(segment) for segment in segments]
    return [
        _ClusterSample(
            cubes=[segment for row in rows for segment in segments_by_row[row]],
            sources=index["source"].take(np.repeat(rows, segments_per_clip)).to_pylist(),
        )
        for rows in cluster_rows
    ]


def _perturb_cube(cube: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `cube` with a random pose, lighting and noise, as most datasets come from one recording session."""
    height, width = cube.shape[1:]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-3, 3), rng.uniform(0.95, 1.05))
    transform = transform + np.outer(rng.uniform(-1, 1, 2), (0, 0, 1))
    warped = np.stack(
        [cv2.warpAffine(frame, transform, (width, height), borderMode=cv2.BORDER_REFLECT) for frame in cube]
    )
    x_coordinates = np.linspace(-1, 1, width)
    y_coordinates = np.linspace(-1, 1, height)[:, None]
    illumination = 1 + rng.uniform(-0.3, 0.3) * x_coordinates + rng.uniform(-0.2, 0.2) * y_coordinates
    pixels = 200 * (warped / 255) ** math.exp(rng.uniform(-0.3, 0.3)) * illumination
    noise = rng.normal(0, rng.uniform(0, 1.5), pixels.shape)
    return np.asarray(np.clip(pixels + noise, 0, 255).round(), np.uint8)
