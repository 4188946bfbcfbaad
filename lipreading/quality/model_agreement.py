"""Compares the label of each cube with the prediction of a trained model."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lipreading.config import TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import InvalidArgumentError
from lipreading.inference.abstention import AbstentionReason
from lipreading.inference.classification import Classifier
from lipreading.inference.model import Model
from lipreading.inference.transcription import Transcriber, Utterance
from lipreading.quality.query import append_columns, group_by_shard
from lipreading.table.shard import Row

_BATCH_SIZE = 32

type ProgressCallback = Callable[[int, int], None]  # Receives the completed count and the total count.


class _AgreementColumns:
    """The columns that `add_model_agreement` appends. A row that the model does not score keeps these defaults."""

    def __init__(self, row_count: int) -> None:
        self.predicted_label = np.full(row_count, "", object)
        self.predicted_probability = np.full(row_count, np.nan)
        self.label_probability = np.full(row_count, np.nan)
        self.is_ood = np.zeros(row_count, bool)


def add_model_agreement(cubes: pa.Table, dataset: Dataset, model: Model, on_progress: ProgressCallback) -> pa.Table:
    """Return `cubes` with the columns `predicted_label`, `predicted_probability`, `label_probability` and `is_ood`.

    The probabilities are NaN if the label is not in the vocabulary of `model`, or a required input is missing.
    """
    if model.metadata.task_type not in _SCORERS:
        raise InvalidArgumentError(
            "--run must be a run or an export that was trained on labels, and not a profile or a pretrained encoder."
        )
    dataset.require_labels("--run")
    model_settings = model.metadata.cube
    dataset_settings = dataset.settings
    if 0 < model_settings.frames < dataset_settings.frames:  # `train --frames` uses the center frames of each cube.
        dataset_settings = replace(dataset_settings, frames=model_settings.frames)
    model_settings.require_match(dataset_settings, "--run", dataset.location)
    columns = _SCORERS[model.metadata.task_type](cubes, dataset, model, on_progress)
    return append_columns(
        cubes,
        predicted_label=pa.array(columns.predicted_label, pa.string()),
        predicted_probability=columns.predicted_probability,
        label_probability=columns.label_probability,
        is_ood=columns.is_ood,
    )


def _score_words(cubes: pa.Table, dataset: Dataset, model: Model, on_progress: ProgressCallback) -> _AgreementColumns:
    classifier = Classifier(model)
    vocabulary = np.array(model.metadata.vocabulary, object)
    label_classes = pc.index_in(cubes["label"], pa.array(model.metadata.vocabulary)).fill_null(-1).to_numpy()
    known_rows = np.flatnonzero(label_classes >= 0)
    columns = _AgreementColumns(len(cubes))
    completed_count = 0
    for row_indices, rows in _iter_batches(cubes, dataset, known_rows, classifier):
        batch = classifier.classify_rows(rows)
        columns.predicted_label[row_indices] = vocabulary[batch.probabilities.argmax(axis=1)]
        columns.predicted_probability[row_indices] = batch.probabilities.max(axis=1)
        columns.label_probability[row_indices] = batch.probabilities[np.arange(len(rows)), label_classes[row_indices]]
        columns.is_ood[row_indices] = [
            reason is AbstentionReason.OUT_OF_DISTRIBUTION for reason in batch.abstention_reasons
        ]
        completed_count += len(rows)
        on_progress(completed_count, len(known_rows))
    return columns


def _iter_batches(
    cubes: pa.Table, dataset: Dataset, row_indices: np.ndarray, classifier: Classifier
) -> Iterator[tuple[list[int], list[Row]]]:
    """Yield the indices and stored rows of each batch, without the rows that lack an input of `classifier`."""
    for selection in group_by_shard(dataset, cubes, row_indices):
        indexed_rows = zip(selection.row_indices, dataset.iter_rows(selection.shard, selection.positions), strict=True)
        usable_rows = ((index, row) for index, row in indexed_rows if classifier.has_required_inputs(row))
        for batch in itertools.batched(usable_rows, _BATCH_SIZE, strict=False):
            yield [index for index, _ in batch], [row for _, row in batch]


def _score_sentences(
    cubes: pa.Table, dataset: Dataset, model: Model, on_progress: ProgressCallback
) -> _AgreementColumns:
    transcriber = Transcriber(model)
    labels = cubes["label"].to_pylist()
    frame_shape = dataset.settings.shape[1:]
    columns = _AgreementColumns(len(cubes))
    completed_count = 0
    for selection in group_by_shard(dataset, cubes, np.arange(len(cubes))):
        rows = dataset.iter_rows(selection.shard, selection.positions)
        transcripts = transcriber.transcribe(Utterance.from_row(row, frame_shape) for row in rows)
        for index, transcript in zip(selection.row_indices, transcripts, strict=True):
            columns.predicted_label[index] = transcript.text
            columns.is_ood[index] = transcript.doubt is AbstentionReason.OUT_OF_DISTRIBUTION
            if not transcript.words:
                continue
            probability = np.prod([word.probability for word in transcript.words])
            # Each predicted word that is not in the label lowers the label's probability, by the odds against it.
            label_words = labels[index].split()
            mismatches = [word.probability for word in transcript.words if word.word not in label_words]
            penalty = np.prod([min((1 - mismatch) / mismatch, 1) for mismatch in mismatches])
            columns.predicted_probability[index] = probability
            columns.label_probability[index] = probability * penalty
        completed_count += len(selection.row_indices)
        on_progress(completed_count, len(cubes))
    return columns


_SCORERS = {TaskType.CLASSIFICATION: _score_words, TaskType.TRANSCRIPTION: _score_sentences}
