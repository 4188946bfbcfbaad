"""Runs the post-training step that `migrations.needs_ood_detector` finds missing in a finished run."""

import numpy as np

from trainer.data.auxiliary_inputs import read_auxiliary_inputs
from trainer.inference import create_predict_function, load_model
from trainer.runs.run import Run
from trainer.runs.writer import RunWriter
from trainer.tasks.classification.validation import iter_batch_probabilities
from trainer.tasks.registry import get_task
from trainer.tasks.validation import MIN_BATCH_SIZE, ValidationPredictions
from trainer.training.ood import fit_run_ood_detector
from trainer.training.training_data import TrainingData


def add_ood_detector(run: Run, data: TrainingData, writer: RunWriter) -> None:
    """Fit the OOD detector of the word classifier `run`, and save run.json. The checkpoint is not needed."""
    val_clips = data.val_clips
    predictions = None
    if run.result.calibration and len(val_clips):
        batch_probabilities = iter_batch_probabilities(
            create_predict_function(load_model(run)),
            val_clips,
            read_auxiliary_inputs(val_clips, run.config.recipe.auxiliary_inputs),
            val_clips.plan_sequential_batches(MIN_BATCH_SIZE),
            run.config.recipe.modality.uses_audio,
        )
        probabilities = np.concatenate(list(batch_probabilities))  # The saved model already applies the temperature.
        predictions = ValidationPredictions(probabilities, val_clips.class_ids[val_clips.rows], val_clips.rows)
    fit_run_ood_detector(run, get_task(run.config.task_type), data, predictions)
    writer.acquire_ownership(run)
    writer.start_save(run)
    writer.wait_for_save()
