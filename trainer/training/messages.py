"""Formats the progress messages of a training run."""

from trainer.data.folds import MIN_VAL_CLIPS
from trainer.runs.result import EpochRecord
from trainer.runs.run import Run
from trainer.runs.train_state import TrainState
from trainer.tasks.base import Task

CHANCE_LEVEL_WARNING = (
    "This run ended at chance level. Inspect the clips with `lipreading preview`, or try a larger --epochs."
)


def format_start_messages(
    run: Run, task: Task, state: TrainState, clip_count: int, device_description: str, has_enough_val_samples: bool
) -> list[str]:
    """Return the messages that describe `run` before its first step, for a train split of `clip_count` clips."""
    config = run.config
    model_name = config.recipe.format_model_name(config.model_name)
    messages = [
        f"Training {model_name} ({run.result.parameter_count:,} parameters) on {device_description}: "
        f"{clip_count:,} {task.sample_name} {task.format_classes(config)}, "
        f"{config.recipe.epochs} epochs of the {config.recipe_name} recipe."
    ]
    if config.fold:
        messages.append(config.fold.format_summary())
    if state.has_started:
        messages.append(f"Resuming from epoch {state.completed_epoch_count + 1}, step {state.step}.")
    if not has_enough_val_samples:
        consequence = ", and probabilities are not calibrated" if task.uses_labels else ""
        messages.append(f"With fewer than {MIN_VAL_CLIPS} val {task.target_name}, the last epoch is kept{consequence}.")
    return messages


def format_epoch_summary(record: EpochRecord, task: Task) -> str:
    """Return the metrics and the throughput in the epoch `record` as one line."""
    metrics = ", ".join([f"loss {record['loss']:.3f}", *task.format_epoch_metrics(record)])
    throughput = f"{record['clips_per_second']:,.0f} clips/s, {record['waiting_for_data']:.0%} waiting for data"
    return f"Epoch {record['epoch']}: {metrics} ({record['seconds']:.0f} s, {throughput})"
