"""Reads the evaluations that are stored in a run directory."""

import io
from dataclasses import dataclass

import pandas as pd

from lipreading.config import TaskType
from lipreading.errors import CorruptDataError
from lipreading.storage.location import Location
from trainer.evaluation.results import PREDICTIONS_FILENAME
from trainer.runs.run import EVALUATIONS_DIRECTORY, Run
from trainer.tasks.registry import get_task

# The columns of predictions.csv that sum to the numerator ("count") and the denominator ("size") of a task's metric.
_METRIC_COLUMNS = {
    TaskType.CLASSIFICATION: {"correct": "count"},
    TaskType.TRANSCRIPTION: {"word_errors": "count", "words": "size"},
}


@dataclass(frozen=True, kw_only=True)
class StoredEvaluation:
    directory: Location
    title: str  # The directory's name without the fold's id, so that all folds of an experiment share it.
    task_type: TaskType
    metric_value: float
    has_complete_lineage: bool  # If not, the evaluation may include clips that the run was trained on.

    def read_predictions(self) -> pd.DataFrame:
        """Return the columns `source`, `speaker`, `count` and `size` of each clip, indexed by `clip_id`."""
        file = self.directory / PREDICTIONS_FILENAME
        metric_columns = _METRIC_COLUMNS[self.task_type]
        dtypes = dict.fromkeys(["clip_id", "source", "speaker"], "str") | dict.fromkeys(metric_columns, "int64")
        try:
            table = pd.read_csv(
                io.BytesIO(file.read_bytes()), usecols=list(dtypes), dtype=dtypes, keep_default_na=False
            )
            # A duplicate clip_id raises ValueError.
            table = table.set_index("clip_id").set_flags(allows_duplicate_labels=False)
        except (FileNotFoundError, ValueError) as error:
            raise CorruptDataError(f"{file} is missing or corrupt. Run its `lipreading evaluate` again.") from error
        table = table.rename(columns=metric_columns)
        return table if "size" in table else table.assign(size=1)


def load_current_evaluations(run: Run) -> list[StoredEvaluation]:
    """Return the evaluations of the best epoch of `run`. One from before the run was extended is of another model."""
    metric = get_task(run.config.task_type).metric
    fold = run.config.fold
    evaluations = []
    for name, stored in run.load_evaluations().items():
        if stored["epoch"] == run.result.best_epoch:
            evaluations.append(
                StoredEvaluation(
                    directory=run.directory / EVALUATIONS_DIRECTORY / name,
                    title=name.replace(fold.get_name_suffix(stored["split"]), "-folds") if fold else name,
                    task_type=run.config.task_type,
                    metric_value=stored[metric.name],
                    has_complete_lineage=stored["remembers_training"],
                )
            )
    return evaluations
