"""The `lipreading pretrain` command."""

from typing import Any

import click

from lipreading.cli.options import define_command
from lipreading.cli.output import json_option
from trainer.cli.train import run_training_command
from trainer.config.pretrain_options import PretrainConfig
from trainer.runtime.environment import require_train_extra


@define_command(PretrainConfig, short_help="Pretrain an encoder on the audio of a dataset, without labels.")
@click.argument("dataset")
@click.argument("run")
@json_option
def pretrain(dataset: str, run: str, as_json: bool, **options: Any) -> int:
    """Train an encoder to predict each frame's audio from the lips, on the train split of DATASET, and save it in RUN.

    DATASET comes from `extract --unlabeled` or `extract --audio`, and its labels are ignored. Pass RUN to
    `train --init` or to `enroll --encoder`. Run the same command again to resume after an interruption.
    """
    config = PretrainConfig(**options)
    require_train_extra()
    from trainer.training.job import run_pretraining

    return run_training_command(lambda callbacks: run_pretraining(dataset, run, config, callbacks), as_json)
