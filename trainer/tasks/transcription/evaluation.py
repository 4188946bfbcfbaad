"""Evaluates a sentence transcriber by its word and character error rates."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lipreading.inference.metadata import ModelMetadata
from trainer.evaluation.conditions import InputCondition
from trainer.evaluation.evaluator import EvaluationContext, Score
from trainer.metrics.edit_distance import compute_edit_distance
from trainer.metrics.intervals import compute_error_rate_interval
from trainer.tasks.transcription.report import write_transcription_report, write_transcripts_csv
from trainer.tasks.transcription.results import SentenceEvaluation
from trainer.tasks.transcription.scoring import ScoredUtterance, count_word_errors, transcribe_clips


class TranscriptionEvaluator:
    """Implements `Evaluator` for runs on sentences."""

    def evaluate(self, context: EvaluationContext, report_path: Path, predictions_path: Path) -> SentenceEvaluation:
        utterances = transcribe_clips(context.model, context.clips, context.grammar_graph, context.on_progress)
        result = _compute_metrics(context, utterances)
        write_transcription_report(report_path, context, result, utterances)
        write_transcripts_csv(predictions_path, utterances)
        return result

    def score_condition(self, context: EvaluationContext, condition: InputCondition) -> Score:
        utterances = transcribe_clips(
            context.model, context.clips, context.grammar_graph, context.on_progress, condition
        )
        error_counts, word_counts = count_word_errors(utterances)
        wer = float(error_counts.sum() / word_counts.sum())
        return Score("wer", wer, compute_error_rate_interval(error_counts, word_counts))


def _compute_metrics(context: EvaluationContext, utterances: Sequence[ScoredUtterance]) -> SentenceEvaluation:
    error_counts, word_counts = count_word_errors(utterances)
    character_error_counts, character_counts = _count_character_errors(utterances)
    errors = [pair for utterance in utterances for pair in utterance.errors]
    rejected_labels = context.clips.view.read_rejected_labels(context.clips.split)
    rejected_word_count = sum(len(label.split()) for label in rejected_labels)
    abstention_reasons = [utterance.transcript.doubt for utterance in utterances]
    is_accepted = np.array([reason is None for reason in abstention_reasons])
    accepted_wer = None
    if is_accepted.any():
        accepted_wer = float(error_counts[is_accepted].sum() / word_counts[is_accepted].sum())
    return SentenceEvaluation(
        **context.build_common_fields(abstention_reasons),
        words=int(word_counts.sum()),
        wer=float(error_counts.sum() / word_counts.sum()),
        wer_interval=compute_error_rate_interval(error_counts, word_counts),
        cer=float(character_error_counts.sum() / character_counts.sum()),
        cer_interval=compute_error_rate_interval(character_error_counts, character_counts),
        substitutions=sum(None not in pair for pair in errors),
        deletions=sum(pair.hypothesis is None for pair in errors),
        insertions=sum(pair.reference is None for pair in errors),
        sentences_right=float((error_counts == 0).mean()),
        rejects=len(rejected_labels),
        wer_all=float((error_counts.sum() + rejected_word_count) / (word_counts.sum() + rejected_word_count)),
        unknown_words=_count_unknown_words(utterances, context.model.metadata),
        wer_when_sure=accepted_wer,
        grammar=context.grammar_graph is not None,
    )


def _count_character_errors(utterances: Sequence[ScoredUtterance]) -> tuple[np.ndarray, np.ndarray]:
    """Return the character edit distance and the reference length of each of `utterances`."""
    distances = [compute_edit_distance(utterance.row["label"], utterance.transcript.text) for utterance in utterances]
    return np.array(distances), np.array([len(utterance.row["label"]) for utterance in utterances])


def _count_unknown_words(utterances: Sequence[ScoredUtterance], metadata: ModelMetadata) -> int:
    if metadata.is_character_level:  # Such a model has an open vocabulary.
        return 0
    vocabulary = set(metadata.words)
    return sum(word not in vocabulary for utterance in utterances for word in utterance.reference_words)
