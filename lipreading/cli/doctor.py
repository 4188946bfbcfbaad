"""`lipreading doctor`."""

import click

from lipreading.cli.options import build_click_options
from lipreading.cli.output import json_option, print_json
from lipreading.stages.config import InferenceConfig


@click.command(
    short_help="Check that this machine can extract and train.",
    params=build_click_options(InferenceConfig, ["landmarks"]),
)
@click.option("--master", metavar="URL", help="Also run the extraction check on the executors of this Spark master.")
@json_option
def doctor(master: str | None, landmarks: str | None, as_json: bool) -> int:
    """Check Java, the landmark model, decoding, Spark, the trainer and GPUs, without downloading anything."""
    from lipreading.diagnostics import CheckState, run_checks

    results = []
    for result in run_checks(master, landmarks):
        results.append(result)
        if not as_json:
            prefix = f"{result.state:<7} {result.name:<10} "
            click.echo(prefix + result.detail.replace("\n", "\n" + " " * len(prefix)))
    if as_json:
        print_json({"checks": [result.to_json() for result in results]})
    return int(any(result.state is CheckState.FAILED for result in results))
