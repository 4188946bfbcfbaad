"""Evaluates a word classifier: accuracy, calibration, open-set rejection and keyword spotting."""

from pathlib import Path

import numpy as np

from lipreading.inference.abstention import AbstentionReason
from trainer.evaluation.conditions import InputCondition
from trainer.evaluation.evaluator import EvaluationContext, Score
from trainer.metrics.calibration import compute_expected_calibration_error
from trainer.metrics.intervals import compute_wilson_interval
from trainer.tasks.classification.keyword_spotting import KeywordSpottingResult, evaluate_keyword_spotting
from trainer.tasks.classification.report import write_classification_report, write_predictions_csv
from trainer.tasks.classification.results import Evaluation
from trainer.tasks.classification.scoring import ClipPredictions, classify_clips

_TARGET_FALSE_ACCEPT_RATE = 0.1
_THRESHOLD_INDEPENDENT_REASONS = (AbstentionReason.STILL_LIPS, AbstentionReason.OUT_OF_DISTRIBUTION)


class ClassificationEvaluator:
    """Implements `Evaluator` for runs on words."""

    def evaluate(self, context: EvaluationContext, report_path: Path, predictions_path: Path) -> Evaluation:
        predictions = classify_clips(context.model, context.clips, context.on_progress)
        spotting = evaluate_keyword_spotting(
            context.model, context.clips, context.exclusion.unseen_sources, context.listen_seconds
        )
        result = _compute_metrics(context, predictions, spotting)
        write_classification_report(report_path, context, result, predictions)
        write_predictions_csv(predictions_path, predictions)
        return result

    def score_condition(self, context: EvaluationContext, condition: InputCondition) -> Score:
        is_correct = classify_clips(context.model, context.clips, context.on_progress, condition).is_correct
        return Score("top1", float(is_correct.mean()), compute_wilson_interval(int(is_correct.sum()), len(is_correct)))


def _compute_metrics(
    context: EvaluationContext, predictions: ClipPredictions, spotting: KeywordSpottingResult | None
) -> Evaluation:
    clip_count = len(context.clips)
    reject_count = len(context.clips.view.read_rejected_labels(context.clips.split))
    top1_count = int(predictions.is_correct.sum())
    top5_count = int((predictions.top_class_ids == predictions.true_class_ids[:, None]).sum())
    unknown_words = {predictions.columns["label"][index] for index in np.flatnonzero(predictions.is_unknown)}
    return Evaluation(
        **context.build_common_fields(predictions.abstention_reasons),
        top1=top1_count / clip_count,
        top1_interval=compute_wilson_interval(top1_count, clip_count),
        top5=top5_count / clip_count,
        top5_interval=compute_wilson_interval(top5_count, clip_count),
        rejects=reject_count,
        top1_all=top1_count / (clip_count + reject_count),
        unknown_words=len(unknown_words),
        unknown_clips=int(predictions.is_unknown.sum()),
        background_clips=int(predictions.is_background.sum()),
        top1_own_words=_compute_masked_mean(predictions.is_correct, predictions.is_in_vocabulary),
        calibrated=context.run.result.calibration is not None,
        calibration_error=_compute_calibration_error(predictions),
        top1_when_sure=_compute_masked_mean(predictions.is_best_word_correct, predictions.is_accepted),
        other_words=_compute_open_set_metrics(predictions, context.model.metadata.threshold),
        listening=spotting.to_json() if spotting else None,
        uses=context.model.metadata.input_labels,
    )


def _compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> float | None:
    return float(values[mask].mean()) if mask.any() else None


def _compute_calibration_error(predictions: ClipPredictions) -> float | None:
    """Return the expected calibration error, without the out-of-vocabulary clips, or None if there are no others."""
    confidences, is_correct = predictions.calibration_samples
    return compute_expected_calibration_error(confidences, is_correct) if len(confidences) else None


def _compute_open_set_metrics(predictions: ClipPredictions, threshold: float) -> dict[str, dict[str, float]]:
    """Return how well `threshold` separates in-vocabulary clips from background and from out-of-vocabulary clips."""
    if not predictions.is_in_vocabulary.any():
        return {}
    always_abstains = [reason in _THRESHOLD_INDEPENDENT_REASONS for reason in predictions.abstention_reasons]
    confidences = np.where(always_abstains, 0, predictions.best_word_probabilities)
    # A misclassified clip gets -1, so that no threshold counts it as a correct accept.
    correct_confidences = np.where(predictions.is_best_word_correct, confidences, -1)[predictions.is_in_vocabulary]
    metrics: dict[str, dict[str, float]] = {}
    for category, is_negative in (("background", predictions.is_background), ("unknown", predictions.is_unknown)):
        negative_count = int(is_negative.sum())
        if negative_count:
            descending_confidences = np.sort(confidences[is_negative])[::-1]
            target_threshold = descending_confidences[int(_TARGET_FALSE_ACCEPT_RATE * negative_count)]
            metrics[category] = {
                "clips": negative_count,
                "accepted_correctly": float((correct_confidences >= threshold).mean()),
                "accepted_falsely": float(predictions.is_accepted[is_negative].mean()),
                "accepted_correctly_at_10_percent_false": float((correct_confidences > target_threshold).mean()),
            }
    return metrics
