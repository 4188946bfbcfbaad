"""Writes the HTML report and predictions.csv of a word classifier."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lipreading.review.contact_sheet import tile_frames
from lipreading.text.collation import sort_alphabetically
from lipreading.utils.tabular import save_csv
from trainer.evaluation.evaluator import EvaluationContext
from trainer.evaluation.plots import plot_accuracy_and_reliability, plot_confusion_matrix, plot_keyword_spotting_curve
from trainer.evaluation.report import encode_figure, encode_png, write_report
from trainer.metrics.intervals import Interval, compute_wilson_interval
from trainer.tasks.classification.results import Evaluation
from trainer.tasks.classification.scoring import BATCH_SIZE, ClipPredictions

_MAX_CONFUSED_PAIRS = 8
_MAX_WORDS_WITHOUT_HEAT_MAP = 60


class _GroupAccuracy(NamedTuple):
    name: str
    clip_count: int
    top1: float
    interval: Interval


class _ExampleClip(NamedTuple):
    label: str
    clip_id: str
    source: str
    time: float | None  # In seconds from the start of the video.
    prediction: str
    probability: float  # Of `prediction`.
    image_url: str


class _ConfusedPair(NamedTuple):
    label: str
    prediction: str
    clip_count: int
    examples: list[_ExampleClip]


class _ConfusionCell(NamedTuple):
    row_index: int
    column_index: int
    clip_count: int
    row_fraction: float
    is_correct: bool


class _ConfusionMatrix(NamedTuple):
    row_labels: Sequence[str]
    column_labels: Sequence[str]
    cells: list[_ConfusionCell]  # Only the nonzero cells, so the page size is not quadratic in the vocabulary size.
    heat_map_url: str | None


def write_predictions_csv(path: Path, predictions: ClipPredictions) -> None:
    header = [*predictions.columns, "correct", "sure"]
    for rank in range(1, predictions.top_class_ids.shape[1] + 1):
        header += [f"word_{rank}", f"probability_{rank}"]
    save_csv(path, [*header, "doubt"], _iter_csv_rows(predictions))


def _iter_csv_rows(predictions: ClipPredictions) -> Iterator[list[object]]:
    classes = predictions.clips.vocabulary.classes
    for index, reason in enumerate(predictions.abstention_reasons):
        row: list[object] = [column[index] for column in predictions.columns.values()]
        row += [int(predictions.is_correct[index]), int(reason is None)]
        ranking = zip(predictions.top_class_ids[index], predictions.top_probabilities[index], strict=True)
        for class_id, probability in ranking:
            row += [classes[class_id], round(float(probability), 6)]
        yield [*row, reason]


def write_classification_report(
    path: Path, context: EvaluationContext, result: Evaluation, predictions: ClipPredictions
) -> None:
    labels = predictions.columns["label"]
    is_correct = predictions.is_correct
    error_counts = Counter(
        (labels[index], predictions.predicted_labels[index]) for index in np.flatnonzero(~is_correct)
    )
    most_frequent_errors: dict[str, str] = {}
    for (label, prediction), _ in error_counts.most_common():
        most_frequent_errors.setdefault(label, prediction)
    unknown_labels = set(itertools.compress(labels, predictions.is_unknown))
    # Every clip of an out-of-vocabulary word is an error, so these words would displace all the real confusions.
    pair_counts = Counter({pair: count for pair, count in error_counts.items() if pair[0] not in unknown_labels})
    confused_pairs = [
        _ConfusedPair(label, prediction, clip_count, _select_examples(predictions, label, prediction))
        for (label, prediction), clip_count in pair_counts.most_common(_MAX_CONFUSED_PAIRS)
    ]
    reliability_figure = plot_accuracy_and_reliability(is_correct, BATCH_SIZE, predictions.calibration_samples)
    word_accuracies = _compute_group_accuracies(labels, is_correct)
    spotting_chart = encode_figure(plot_keyword_spotting_curve(result.listening)) if result.listening else None
    write_report(
        path,
        "classification.html",
        context,
        result,
        reliability_chart=encode_figure(reliability_figure),
        keyword_spotting_chart=spotting_chart,
        accuracy_by_word=[accuracy for accuracy in word_accuracies if accuracy.name not in unknown_labels],
        unknown_words=[accuracy for accuracy in word_accuracies if accuracy.name in unknown_labels],
        most_frequent_errors=most_frequent_errors,
        accuracy_by_speaker=_compute_group_accuracies(predictions.columns["speaker"], is_correct),
        confused_pairs=confused_pairs,
        matrix=_build_confusion_matrix(predictions),
    )


def _compute_group_accuracies(group_names: Sequence[str | None], is_correct: np.ndarray) -> list[_GroupAccuracy]:
    """Return the accuracy for each distinct name in the per-clip `group_names`, lowest first."""
    clip_counts = Counter(group_names)
    correct_counts = Counter(itertools.compress(group_names, is_correct))
    accuracies = [
        _GroupAccuracy(
            name=name,
            clip_count=clip_counts[name],
            top1=correct_counts[name] / clip_counts[name],
            interval=compute_wilson_interval(correct_counts[name], clip_counts[name]),
        )
        for name in sort_alphabetically(name for name in clip_counts if name is not None)
    ]
    return sorted(accuracies, key=lambda accuracy: accuracy.top1)


def _build_confusion_matrix(predictions: ClipPredictions) -> _ConfusionMatrix:
    vocabulary = predictions.clips.vocabulary
    labels = predictions.columns["label"]
    label_counts = Counter(labels)
    row_labels = sort_alphabetically(label_counts)
    row_indices = {label: index for index, label in enumerate(row_labels)}
    fractions = np.zeros((len(row_labels), len(vocabulary.classes)), np.float32)
    cells = []
    pair_counts = Counter(zip(labels, predictions.top_class_ids[:, 0].tolist(), strict=True))
    for (label, class_id), clip_count in pair_counts.items():
        fraction = clip_count / label_counts[label]
        fractions[row_indices[label], class_id] = fraction
        is_correct = vocabulary.get_class_id(label) == class_id
        cells.append(_ConfusionCell(row_indices[label], class_id, clip_count, fraction, is_correct))
    needs_heat_map = max(fractions.shape) > _MAX_WORDS_WITHOUT_HEAT_MAP
    heat_map_url = encode_figure(plot_confusion_matrix(fractions)) if needs_heat_map else None
    return _ConfusionMatrix(row_labels, vocabulary.classes, cells, heat_map_url)


def _select_examples(predictions: ClipPredictions, label: str, prediction: str) -> list[_ExampleClip]:
    """Return the most confident mistake of `label` for `prediction`, and a clip labeled `prediction` if any."""
    labels = np.array(predictions.columns["label"], object)
    is_predicted = np.array(predictions.predicted_labels, object) == prediction
    # For the second clip, the most confident correct classification is preferred.
    confidences = np.where(is_predicted, predictions.top_probabilities[:, 0], -1)
    candidate_groups = (np.flatnonzero(labels == label), np.flatnonzero(labels == prediction))
    indices = [int(candidates[confidences[candidates].argmax()]) for candidates in candidate_groups if len(candidates)]
    return [_build_example(predictions, index) for index in indices]


def _build_example(predictions: ClipPredictions, clip_index: int) -> _ExampleClip:
    columns = predictions.columns
    return _ExampleClip(
        label=columns["label"][clip_index],
        clip_id=columns["clip_id"][clip_index],
        source=columns["source"][clip_index],
        time=columns["time"][clip_index],
        prediction=predictions.predicted_labels[clip_index],
        probability=float(predictions.top_probabilities[clip_index, 0]),
        image_url=_render_clip(predictions, clip_index),
    )


def _render_clip(predictions: ClipPredictions, clip_index: int) -> str:
    """Return the tiled frames of the clip at `clip_index` as a PNG data URL."""
    clips = predictions.clips
    row_index = clips.rows[clip_index]
    addresses = clips.dataset.get_row_addresses(clips.split)
    shard = clips.dataset.list_shards("cubes", clips.split)[addresses["shard"][row_index].as_py()]
    row = next(clips.dataset.iter_rows(shard, [addresses["position"][row_index].as_py()]))
    _, png = cv2.imencode(".png", tile_frames(row["cube"]))
    return encode_png(png.tobytes())
