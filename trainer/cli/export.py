"""The `lipreading export` command."""

import click

from lipreading.cli.output import json_option, print_json, print_message
from trainer.runtime.environment import require_train_extra


@click.command(short_help="Export a run as a TFLite model.")
@click.argument("run")
@click.argument("folder")
@click.option("--float16", is_flag=True, help="Store the weights in half precision, which halves the file size.")
@json_option
def export(run: str, folder: str, float16: bool, as_json: bool) -> None:
    """Write RUN to FOLDER as model.tflite, with its vocabulary, calibration, crop settings and a test vector."""
    require_train_extra()
    from trainer.export.job import export_run
    from trainer.runs.run import Run

    trained_run = Run.open_trained(run)
    if trained_run.warning:
        print_message(trained_run.warning)
    result = export_run(trained_run, folder, float16)
    if as_json:
        print_json(result.to_json())
    else:
        click.echo(result.format_summary())
