"""The `lipreading train` command."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from lipreading.cli.options import define_command
from lipreading.cli.output import json_option, print_json, print_message, show_progress
from trainer.config.options import TrainConfig
from trainer.runtime.environment import require_train_extra

if TYPE_CHECKING:
    from trainer.training.callbacks import Callbacks
    from trainer.training.results import Pretrained, Trained

_SIGNAL_EXIT_STATUS_BASE = 128  # A shell reports termination by signal N as 128 + N.


@define_command(TrainConfig, short_help="Train a lipreading model on a dataset.")
@click.argument("dataset")
@click.argument("run")
@json_option
def train(dataset: str, run: str, as_json: bool, **options: Any) -> int:
    """Train on the train split of DATASET, and save the best model on val in RUN, a directory or s3:// URL.

    Run the same command again to resume after an interruption. Omitted options come from the model's recipe.
    With --distributed, the workers in TF_CONFIG, or the Slurm tasks on several nodes, train one run together.
    """
    config = TrainConfig(**options)
    require_train_extra()
    from trainer.training.job import run_training

    return run_training_command(lambda callbacks: run_training(dataset, run, config, callbacks), as_json)


def run_training_command(run_job: Callable[[Callbacks], Trained | Pretrained], as_json: bool) -> int:
    """Call `run_job` with a progress bar, print its result, and return the exit status."""
    from trainer.training.callbacks import Callbacks, Stopped

    try:
        with show_progress("Training", "steps") as update_progress:
            callbacks = Callbacks(on_message=print_message, on_step=update_progress, on_epoch_summary=print_message)
            result = run_job(callbacks)
    except Stopped as interruption:
        print_message("Training was interrupted, and a checkpoint was saved. Run the same command to resume.")
        return _SIGNAL_EXIT_STATUS_BASE + interruption.signal
    if as_json:
        print_json(result.to_json())
    else:
        click.echo(result.format_summary())
    return 0
