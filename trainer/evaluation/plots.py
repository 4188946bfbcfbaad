"""Plots the charts of the evaluation reports and of `compare`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from lipreading.config import TaskType
from trainer.evaluation.config import parse_snr_level
from trainer.runs.run import Run

_RELIABILITY_BIN_COUNT = 10


class _CurvePanel(NamedTuple):
    title: str
    history_key: str
    is_complement: bool = False  # Whether to plot 1 - value, since the history stores accuracies for every task.


_LOSS_PANEL = _CurvePanel("Loss", "loss")
_METRIC_PANELS = {
    TaskType.CLASSIFICATION: _CurvePanel("Top-1 accuracy", "top1"),
    TaskType.TRANSCRIPTION: _CurvePanel("WER (train: frame error)", "top1", is_complement=True),
    TaskType.AUDIO_PREDICTION: _CurvePanel("Audio unit accuracy", "top1"),
}
_NOISE_METRICS = {TaskType.CLASSIFICATION: ("top1", "Top-1 accuracy"), TaskType.TRANSCRIPTION: ("wer", "WER")}
_MIXED_TASKS_PANEL = _CurvePanel("Word or frame accuracy", "top1")


def plot_training_curves(runs: Mapping[str, Run], group_names: Mapping[str, str] | None = None) -> Figure:
    """Plot the loss and the metric of `runs` by epoch. Runs with the same entry in `group_names` share a color."""
    labels = {name: (group_names or {}).get(name, name) for name in runs}
    colors = {label: f"C{index}" for index, label in enumerate(dict.fromkeys(labels.values()))}
    legend_row_count = math.ceil(len(colors) / 2) if len(runs) > 1 else 0
    figure = Figure((10, 3.6 + 0.2 * legend_row_count), layout="constrained")
    loss_axes, metric_axes = figure.subplots(1, 2)
    task_types = {run.config.task_type for run in runs.values()}
    metric_panel = _METRIC_PANELS[task_types.pop()] if len(task_types) == 1 else _MIXED_TASKS_PANEL
    lines = {}
    for axes, panel in ((loss_axes, _LOSS_PANEL), (metric_axes, metric_panel)):
        for name, run in runs.items():
            lines[labels[name]] = _plot_history(axes, run, panel, colors[labels[name]])
        axes.set(title=f"{panel.title}: val solid, train dashed", xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    metric_axes.yaxis.set_major_formatter(PercentFormatter(1))
    if legend_row_count:
        legend = figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=2, fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)  # A run name may contain dollar signs.
    return figure


def _plot_history(axes: Axes, run: Run, panel: _CurvePanel, color: str) -> Line2D:
    """Plot the train and val curves of `run` on `axes`, and return the val line for the legend."""
    history = run.result.history
    epochs = [record["epoch"] for record in history]
    train_values = np.array([record[panel.history_key] for record in history], float)
    val_values = np.array([record[f"val_{panel.history_key}"] for record in history], float)
    if panel.is_complement:
        train_values = 1 - train_values
        val_values = 1 - val_values
    axes.plot(epochs, train_values, ".--", linewidth=1, alpha=0.6, color=color, markersize=3)
    [val_line] = axes.plot(epochs, val_values, "o-", color=color, markersize=3)
    return val_line


def plot_accuracy_and_reliability(
    is_correct: np.ndarray, batch_size: int, calibration_samples: tuple[np.ndarray, np.ndarray]
) -> Figure:
    """Plot the distribution of `is_correct` over batches of `batch_size` clips, and a reliability diagram.

    `calibration_samples` holds the confidence and the correctness of each clip of the diagram.
    """
    figure = Figure((10, 3.4), layout="constrained")
    box_axes, reliability_axes = figure.subplots(1, 2)
    clip_count = len(is_correct)
    batches = np.array_split(is_correct, max(clip_count // batch_size, 1))
    box_axes.boxplot([batch.mean() for batch in batches], widths=0.4, tick_labels=[f"batches: {len(batches):,}"])
    box_axes.set(title=f"Accuracy of batches of about {min(batch_size, clip_count)} clips", ylim=(-0.02, 1.02))
    _plot_reliability(reliability_axes, *calibration_samples)
    for axes in (box_axes, reliability_axes):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    return figure


def _plot_reliability(axes: Axes, confidences: np.ndarray, is_correct: np.ndarray) -> None:
    clip_count = len(confidences)
    bins = np.array_split(np.argsort(confidences), min(_RELIABILITY_BIN_COUNT, clip_count)) if clip_count else []
    axes.plot([0, 1], [0, 1], color="gray", linewidth=1)
    axes.plot([confidences[indices].mean() for indices in bins], [is_correct[indices].mean() for indices in bins], "o-")
    axes.set(title=f"Reliability of {clip_count:,} clips: accuracy against confidence")
    axes.set(xlabel="top-1 probability, by decile")


def plot_keyword_spotting_curve(spotting: Mapping[str, Any]) -> Figure:
    """Plot recall against the false alarm rate. `spotting` is the value of `Evaluation.listening`."""
    figure = Figure((10, 3.4), layout="constrained")
    axes = figure.subplots()
    coordinates = {point["threshold"]: (point["false_alarms_an_hour"], point["found"]) for point in spotting["curve"]}
    axes.plot(*zip(*coordinates.values(), strict=True), "o-")
    axes.plot(*coordinates[spotting["threshold"]], "o", markersize=10, label="default threshold")
    # Coincident points get one annotation, with the highest threshold.
    thresholds = {point: threshold for threshold, point in coordinates.items()}
    for point, threshold in thresholds.items():
        axes.annotate(f"{threshold:g}", point, (6, -12), textcoords="offset points", fontsize=8)
    axes.set(title=f"Recall in {spotting['seconds']:.0f} s of unsegmented video", xlabel="false alarms per hour")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return figure


def plot_noise_curves(by_snr: Mapping[str, Mapping[str, Any]], run: Run) -> Figure:
    """Plot the metric of `run` against the signal-to-noise ratio, from the `by_snr` of its evaluation."""
    metric_name, title = _NOISE_METRICS[run.config.task_type]
    levels = sorted(by_snr, key=parse_snr_level)
    decibels = np.array([parse_snr_level(level) for level in levels])
    noisy_decibels = decibels[np.isfinite(decibels)]
    clean_position = noisy_decibels.max() + max(np.ptp(noisy_decibels) / 4, 5) if len(noisy_decibels) else 0
    positions = np.minimum(decibels, clean_position)
    entries = [by_snr[level] for level in levels]

    figure = Figure((10, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot(positions, [entry[metric_name] for entry in entries], "o-", label=run.config.recipe.modality, zorder=3)
    axes.vlines(positions, *np.transpose([entry[f"{metric_name}_interval"] for entry in entries]))
    for key, style in (("without_video", "s--"), ("without_audio", ".:")):
        if key in entries[0]:
            axes.plot(positions, [entry[key] for entry in entries], style, label=key.replace("_", " "))
    axes.set_xticks(positions, levels)
    axes.set(title=f"{title} in babble", xlabel="signal-to-noise ratio (dB)")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def plot_confusion_matrix(fractions: np.ndarray) -> Figure:
    """Plot the row-normalized confusion matrix `fractions` as a heat map."""
    figure = Figure((7.5, 7), layout="constrained")
    axes = figure.subplots()
    # The square root makes rare confusions visible next to the diagonal.
    axes.imshow(np.sqrt(fractions), cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xlabel="prediction, in alphabetical order", ylabel="label, in alphabetical order")
    return figure
