"""Tests of the task registry and the validation metrics."""

import subprocess
import sys

import pytest

from lipreading.config import TaskType
from tests.support.commands import build_environment
from trainer.tasks.registry import get_task


@pytest.mark.parametrize("task_type", sorted(set(TaskType) - {TaskType.PHRASE_MATCHING}))  # A profile is not trained.
def test_every_trained_task_type_is_registered(task_type):
    assert get_task(task_type).task_type is task_type


@pytest.mark.parametrize(
    ("task_type", "value", "expected"),
    [
        (TaskType.CLASSIFICATION, 0.25, {"val_top1": 0.25}),
        (TaskType.TRANSCRIPTION, 0.25, {"val_top1": 0.75, "val_wer": 0.25}),
        (TaskType.TRANSCRIPTION, None, {"val_top1": None, "val_wer": None}),
    ],
)
def test_history_entries_have_the_metric_and_a_higher_is_better_score(task_type, value, expected):
    assert get_task(task_type).metric.to_history_entries(value) == expected


def test_training_job_imports_no_tensorflow_before_it_has_work():
    script = "import sys, trainer.training.job; assert not {'tensorflow', 'keras', 'scipy'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True, env=build_environment())
