"""The progress bar, warnings and summary that the batch jobs have in common."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from lipreading.cli.output import print_message, show_progress
from lipreading.engine.config import ProgressCallback, is_spark_submit
from lipreading.errors import RejectRateError

if TYPE_CHECKING:
    from lipreading.stages.results import StageResult


@contextmanager
def run_with_progress[R: StageResult](
    run_job: Callable[[ProgressCallback | None], R],
    get_warnings: Callable[[R], Iterable[str]],
    *,
    title: str,
    unit: str,
    as_json: bool,
) -> Iterator[R]:
    """Yield the result of `run_job`. Show a progress bar while it runs, and print `get_warnings(result)` after.

    A `RejectRateError` is raised after the block, so that the result of a failed job is printed too.
    """
    # spark-submit merges stderr into stdout, where progress and warnings would make the JSON invalid.
    is_silent = as_json and is_spark_submit()
    failure = None
    try:
        with show_progress(title, unit) as update_progress:
            result = run_job(None if is_silent else update_progress)
    except RejectRateError as error:
        failure = error
        result = error.result
    if not is_silent:
        for warning in get_warnings(result):
            print_message(warning)
    yield result
    if failure:
        raise click.exceptions.Exit(1) if is_silent else failure


def print_job_summary(
    result: StageResult, processed_count: int, details: dict[str, int], *, verb: str, past_tense: str, unit: str
) -> None:
    """Print the totals of `result`, and then a line for each nonzero count in `details` and each kind of repair."""
    if result.dry_run:
        click.echo(
            f"A run would {verb} {processed_count:,}, reject {result.rejected:,} as missing "
            f"and skip {result.skipped:,} {unit}."
        )
    else:
        click.echo(
            f"{past_tense} {processed_count:,}, rejected {result.rejected:,} and skipped {result.skipped:,} {unit}."
        )
    repairs = {
        "Corrupt shards quarantined": result.damaged_shards,
        "Orphan copies of shards quarantined": result.stray_files,
    }
    for description, count in (details | repairs).items():
        if count:
            click.echo(f"{description}: {count:,}")
