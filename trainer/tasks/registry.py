"""Maps each `TaskType` to its `Task`. Importing it needs none of the libraries of the `train` extra."""

from lipreading.config import TaskType
from trainer.tasks.audio_prediction.task import AudioPredictionTask
from trainer.tasks.base import Task
from trainer.tasks.classification.task import ClassificationTask
from trainer.tasks.transcription.task import TranscriptionTask

_TASKS: dict[TaskType, Task] = {
    task.task_type: task for task in (ClassificationTask(), TranscriptionTask(), AudioPredictionTask())
}


def get_task(task_type: TaskType) -> Task:
    return _TASKS[task_type]
