"""Computes each group's mean and standard deviation on each evaluation, and tests it against the first group."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from trainer.comparison.evaluations import StoredEvaluation
from trainer.comparison.groups import FoldKey, RunGroup, get_fold_key
from trainer.comparison.paired_test import FoldPredictions, PairedTest, run_paired_test
from trainer.metrics.significance import apply_holm_correction
from trainer.tasks.base import ValidationMetric
from trainer.tasks.registry import get_task

VALIDATION_TITLE = "val at the best epoch"


@dataclass(frozen=True, kw_only=True)
class GroupResult:
    """Holds the metric of one group on one evaluation."""

    evaluation_title: str
    metric: ValidationMetric
    group_name: str
    run_count: int
    fold_count: int
    mean: float
    standard_deviation: float | None  # Among the means of the folds if there are several, otherwise among the runs.
    paired_test: PairedTest | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "evaluation": self.evaluation_title,
            "measure": self.metric.name,
            "group": self.group_name,
            "runs": self.run_count,
            "folds": self.fold_count,
            "mean": self.mean,
            "sd": self.standard_deviation,
            "test": self.paired_test.to_json() if self.paired_test else None,
        }


@dataclass(frozen=True)
class _GroupEvaluations:
    """Holds the evaluations of `group` that share one title."""

    group: RunGroup
    # Keyed by directory name, one per fold, and then by run name.
    by_directory: dict[str, dict[str, StoredEvaluation]] = field(default_factory=dict)

    def get_metric_values(self) -> dict[str, float]:
        """Return the metric of each evaluated run, by run name."""
        return {
            run_name: evaluation.metric_value
            for evaluations in self.by_directory.values()
            for run_name, evaluation in evaluations.items()
        }

    def count_seeds(self, directory_names: Iterable[str]) -> Counter[FoldKey]:
        """Return the number of runs of each fold that were evaluated in `directory_names`.

        On a dataset other than their own, the runs of several folds share one directory name.
        """
        run_names = [run_name for name in directory_names for run_name in self.by_directory[name]]
        return Counter(get_fold_key(self.group.runs[run_name]) for run_name in run_names)


def compute_group_results(
    groups: Sequence[RunGroup], evaluations_by_run: Mapping[str, Sequence[StoredEvaluation]]
) -> tuple[list[GroupResult], list[str]]:
    """Return the results of `groups` on val and on each stored evaluation, and warnings about their limitations."""
    results = []
    warnings = []
    for group in groups:
        task = get_task(group.task_type)
        all_values = {name: task.get_validation_metric(run.result) for name, run in group.runs.items()}
        values = {name: value for name, value in all_values.items() if value is not None}
        if values:
            results.append(_aggregate_runs(VALIDATION_TITLE, group, values))
    for title, entries in sorted(_index_by_title(groups, evaluations_by_run).items()):
        tests, test_warnings = _run_paired_test(title, baseline=entries[0], candidates=entries[1:])
        for entry in entries:
            values = entry.get_metric_values()
            result = _aggregate_runs(title, entry.group, values)
            results.append(replace(result, paired_test=tests.get(entry.group.name)))
            unevaluated_names = sorted(entry.group.runs.keys() - values.keys())
            if unevaluated_names:
                warnings.append(
                    f"{title} has not been evaluated for {', '.join(unevaluated_names)}, so the mean is incomplete."
                )
        warnings += test_warnings
    return results, warnings


def _aggregate_runs(title: str, group: RunGroup, values_by_run: Mapping[str, float]) -> GroupResult:
    values_by_fold = defaultdict[FoldKey, list[float]](list)
    for run_name, value in values_by_run.items():
        values_by_fold[get_fold_key(group.runs[run_name])].append(value)
    folds = list(values_by_fold.values())
    samples = folds[0] if len(folds) == 1 else [statistics.fmean(seed_values) for seed_values in folds]
    return GroupResult(
        evaluation_title=title,
        metric=group.metric,
        group_name=group.name,
        run_count=len(values_by_run),
        fold_count=len(folds),
        mean=statistics.fmean(samples),
        standard_deviation=statistics.stdev(samples) if len(samples) > 1 else None,
    )


def _index_by_title(
    groups: Sequence[RunGroup], evaluations_by_run: Mapping[str, Sequence[StoredEvaluation]]
) -> dict[str, list[_GroupEvaluations]]:
    """Return, for each evaluation title, the evaluations of the `groups` that have it, in the order of `groups`."""
    index = defaultdict[str, list[_GroupEvaluations]](list)
    for group in groups:
        entries: dict[str, _GroupEvaluations] = {}
        for run_name in group.runs:
            for evaluation in evaluations_by_run[run_name]:
                entry = entries.setdefault(evaluation.title, _GroupEvaluations(group))
                entry.by_directory.setdefault(evaluation.directory.name, {})[run_name] = evaluation
        for title, entry in entries.items():
            index[title].append(entry)
    return index


def _run_paired_test(
    title: str, baseline: _GroupEvaluations, candidates: Sequence[_GroupEvaluations]
) -> tuple[dict[str, PairedTest], list[str]]:
    """Return the Holm-corrected test of each of `candidates` by group name, and warnings about the pairing."""
    tests = {}
    warnings = []
    read_baseline_predictions = cache(StoredEvaluation.read_predictions)  # Every candidate needs the same files.
    for candidate in candidates:
        shared_names = [name for name in candidate.by_directory if name in baseline.by_directory]
        folds = [
            FoldPredictions(
                candidate=[evaluation.read_predictions() for evaluation in candidate.by_directory[name].values()],
                baseline=[read_baseline_predictions(evaluation) for evaluation in baseline.by_directory[name].values()],
            )
            for name in shared_names
        ]
        seed_counts = candidate.count_seeds(shared_names)
        baseline_seed_counts = baseline.count_seeds(shared_names)
        includes_seed_variance = all(count > 1 for count in (*seed_counts.values(), *baseline_seed_counts.values()))
        test = run_paired_test(baseline.group.name, folds, includes_seed_variance)
        pair_name = f"{candidate.group.name} and {baseline.group.name}"
        if test is None:
            warnings.append(f"{title}: {pair_name} share fewer than two videos, too few for a test.")
            continue
        tests[candidate.group.name] = test
        if seed_counts.keys() != baseline_seed_counts.keys():
            warnings.append(f"{title}: {pair_name} were not trained on the same folds.")
        if test.unpaired_clip_count or candidate.by_directory.keys() != baseline.by_directory.keys():
            warnings.append(
                f"{title}: the runs of {pair_name} were not all evaluated on the same clips. "
                f"The test uses the {test.clip_count:,} that they share, and each mean uses all of its group's clips."
            )
    holm_p_values = apply_holm_correction([test.p_value for test in tests.values()])
    corrected_tests = {
        name: replace(test, holm_p_value=p_value)
        for (name, test), p_value in zip(tests.items(), holm_p_values, strict=True)
    }
    return corrected_tests, warnings
