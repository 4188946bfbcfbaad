"""Runs `compare`: summarizes and groups the runs, tests their differences, and writes the curves and the table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lipreading.config import TaskType
from lipreading.errors import InvalidInputError, redact_urls
from lipreading.review.contact_sheet import parse_image_path, save_figure
from trainer.comparison.evaluations import StoredEvaluation, load_current_evaluations
from trainer.comparison.groups import RunGroup, group_runs
from trainer.comparison.results import GroupResult, compute_group_results
from trainer.comparison.tables import parse_table_path, write_results_table
from trainer.evaluation.plots import plot_training_curves
from trainer.runs.run import Run
from trainer.tasks.registry import get_task

RUN_TEXT_COLUMN_COUNT = 2


@dataclass(frozen=True)
class RunSummary:
    name: str
    run: Run
    evaluations: list[StoredEvaluation]

    @property
    def training_minutes(self) -> float:
        return float(sum(record["seconds"] for record in self.run.result.history) / 60)

    def to_json(self) -> dict[str, Any]:
        config = self.run.config
        result = self.run.result
        metric = get_task(config.task_type).metric
        values = {evaluation.directory.name: evaluation.metric_value for evaluation in self.evaluations}
        return {
            "run": self.name,
            "model": config.model_name,
            "uses": config.recipe.auxiliary_input_labels,
            "seed": config.seed,
            "test_speakers": config.test_speakers,
            "sentences": config.task_type is TaskType.TRANSCRIPTION,
            "parameters": result.parameter_count,
            "words": len(config.vocabulary.words),
            "epochs": len(result.history),
            "finished": result.is_finished,
            "minutes": self.training_minutes,
            "val_top1": result.get_best_metric("val_top1"),
            "val_wer": result.get_best_metric("val_wer"),
            # "top1" holds an accuracy for every task, so an error rate is complemented.
            "top1": {name: value if metric.higher_is_better else 1 - value for name, value in values.items()},
            "wer": values if metric.name == "wer" else {},
        }

    def format_row(self, evaluation_titles: Sequence[str]) -> list[object]:
        """Return this run's row of the table of runs, with a cell for each of `evaluation_titles`."""
        config = self.run.config
        result = self.run.result
        task = get_task(config.task_type)
        unit = "" if task.metric.higher_is_better else f" {task.metric.name.upper()}"
        values_by_title = {evaluation.title: evaluation.metric_value for evaluation in self.evaluations}
        values = [task.get_validation_metric(result), *map(values_by_title.get, evaluation_titles)]
        return [
            self.name if result.is_finished else f"{self.name} (unfinished)",
            config.recipe.format_model_name(config.model_name),
            result.parameter_count,
            len(config.vocabulary.words),
            len(result.history),
            f"{self.training_minutes:.1f}",
            *("" if value is None else f"{value:.1%}{unit}" for value in values),
        ]


@dataclass(frozen=True, kw_only=True)
class ComparisonResult:
    runs: list[RunSummary]
    groups: list[RunGroup]
    group_results: list[GroupResult]
    group_warnings: list[str]
    contamination_warnings: list[str]
    curves_path: str
    table_path: str | None

    def to_json(self) -> dict[str, Any]:
        return {
            "runs": [summary.to_json() for summary in self.runs],
            "groups": [{"group": group.name, "runs": list(group.runs)} for group in self.groups],
            "results": [result.to_json() for result in self.group_results],
            "notes": self.group_warnings + self.contamination_warnings,
            "curves": self.curves_path,
            "table": self.table_path,
        }

    def format_runs(self) -> tuple[list[str], list[list[object]]]:
        """Return the header and the rows of the table of runs."""
        titles = sorted({evaluation.title for summary in self.runs for evaluation in summary.evaluations})
        header = ["run", "model", "parameters", "words", "epochs", "minutes", "val", *titles]
        return header, [summary.format_row(titles) for summary in self.runs]

    def format_test_footnotes(self) -> list[str]:
        """Return the lines that explain the paired tests and their limitations."""
        tests = [result.paired_test for result in self.group_results if result.paired_test]
        lines = []
        if tests:
            lines.append("Differences are in percentage points, relative to the first group of each evaluation.")
        if any(test.cluster_type == "video" for test in tests):
            lines.append("A test over videos does not generalize to other speakers.")
        if not all(test.includes_seed_variance for test in tests):
            lines.append("A test without seeds applies only to these trained models: train each with several --seed.")
        return lines


def compare_runs(run_paths: Sequence[str], curves_path: str, table_path: str | None) -> ComparisonResult:
    """Compare the runs at `run_paths`. Plot their curves to `curves_path`, and write the results to `table_path`."""
    curves_file = parse_image_path(curves_path, "--out")
    table_file = parse_table_path(table_path) if table_path else None
    runs = {redact_urls(path): Run.open(path) for path in run_paths}
    evaluations_by_run = {name: load_current_evaluations(run) for name, run in runs.items()}
    groups, exclusion_warnings = group_runs(runs)
    group_results, result_warnings = compute_group_results(groups, evaluations_by_run)
    if table_file:
        if not group_results:
            raise InvalidInputError(
                "No finished run has a metric for --table. Finish `train`, and then run `evaluate`."
            )
        write_results_table(group_results, table_file)
    group_names = {name: group.name for group in groups if len(group.runs) > 1 for name in group.runs}
    save_figure(plot_training_curves(runs, group_names), curves_file)
    summaries = [RunSummary(name, run, evaluations_by_run[name]) for name, run in runs.items()]
    return ComparisonResult(
        runs=summaries,
        groups=groups,
        group_results=group_results,
        group_warnings=exclusion_warnings + result_warnings,
        contamination_warnings=_format_contamination_warnings(summaries),
        curves_path=redact_urls(curves_path),
        table_path=table_path and redact_urls(table_path),
    )


def _format_contamination_warnings(summaries: Sequence[RunSummary]) -> list[str]:
    names = [
        summary.name
        for summary in summaries
        if not all(evaluation.has_complete_lineage for evaluation in summary.evaluations)
    ]
    if not names:
        return []
    return [
        f"The metrics of {', '.join(names)} may include training clips, because an earlier release trained or "
        "evaluated them."
    ]
