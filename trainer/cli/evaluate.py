"""The `lipreading evaluate` command."""

from typing import Any

import click

from lipreading.cli.options import define_command
from lipreading.cli.output import json_option, print_json, print_message, show_progress
from trainer.evaluation.config import EvaluateConfig
from trainer.runtime.environment import require_train_extra


@define_command(EvaluateConfig, short_help="Evaluate a run, and write a report.")
@click.argument("run")
@click.argument("dataset")
@json_option
def evaluate(run: str, dataset: str, as_json: bool, **options: Any) -> None:
    """Evaluate RUN on any DATASET that has its cube settings, excluding the clips that it was trained on.

    Writes report.html and predictions.csv.
    """
    config = EvaluateConfig(**options)
    require_train_extra()
    from lipreading.datasets.cubes import Dataset
    from trainer.runs.run import Run

    trained_run = Run.open_trained(run)
    opened_dataset = Dataset.open(dataset)
    if trained_run.warning:
        print_message(trained_run.warning)
    from trainer.evaluation.job import evaluate_run
    from trainer.tasks.registry import get_task

    evaluator = get_task(trained_run.config.task_type).create_evaluator()
    with show_progress("Evaluating", "clips") as update_progress:
        result = evaluate_run(trained_run, opened_dataset, evaluator, config, update_progress)
    if as_json:
        print_json(result.to_json())
    else:
        click.echo("\n".join([*result.format_summary_lines(), f"Report: {result.report}"]))
