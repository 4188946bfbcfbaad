"""The `lipreading compare` command."""

import click

from lipreading.cli.output import json_option, print_json, print_message, print_table
from trainer.runtime.environment import require_train_extra


@click.command(short_help="Compare runs, and test their differences.")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", default="compare.png", help="The image file for the training curves.")
@click.option("--table", metavar="FILE", help="Write the groups' results as .csv, .md or .tex.")
@json_option
def compare(runs: tuple[str, ...], out: str, table: str | None, as_json: bool) -> None:
    """List the top-1 accuracy or word error rate of every evaluation of each RUN, and plot the training curves.

    Runs that differ only in seed or fold form a group, with a mean and a standard deviation. Each group is tested
    against the first, on the clips that they share.
    """
    require_train_extra()
    from trainer.comparison.job import RUN_TEXT_COLUMN_COUNT, compare_runs
    from trainer.comparison.tables import TEXT_COLUMN_COUNT, format_results

    result = compare_runs(runs, curves_path=out, table_path=table)
    if as_json:
        print_json(result.to_json())
        return
    print_table(*result.format_runs(), text_column_count=RUN_TEXT_COLUMN_COUNT)
    if len(result.runs) > 1 and result.group_results:
        click.echo()
        print_table(*format_results(result.group_results), text_column_count=TEXT_COLUMN_COUNT)
        for line in (*result.group_warnings, *result.format_test_footnotes()):
            print_message(line)
    for line in result.contamination_warnings:
        print_message(line)
    click.echo(f"Curves: {result.curves_path}")
    if result.table_path:
        click.echo(f"Table: {result.table_path}")
