"""Scores a run at each signal-to-noise ratio (SNR) of `evaluate --snr`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lipreading.config import Modality
from lipreading.errors import InvalidArgumentError
from trainer.data.clip_dataset import ClipDataset
from trainer.evaluation.babble import BabbleMixer
from trainer.evaluation.conditions import CLEAN_CONDITION, InputCondition
from trainer.evaluation.evaluator import EvaluationContext, Evaluator, Score
from trainer.runs.run import Run


def validate_noise_support(run: Run) -> None:
    if run.config.recipe.audio_weights:
        raise InvalidArgumentError(
            f"--snr does not support {run.directory}, whose --audio-weights were computed from the clean audio. "
            "Train a run with --modality audio-visual."
        )


def evaluate_in_noise(
    evaluator: Evaluator, context: EvaluationContext, levels: Mapping[str, float]
) -> dict[str, dict[str, Any]]:
    """Return `by_snr` for `levels`, which maps each level as typed to decibels. A clean level is infinite.

    An audio-visual run is also scored with each input alone.
    """
    modality = context.model.metadata.modality
    conditions = _create_conditions(context.clips, modality, levels)
    single_input_conditions = {level: _isolate_inputs(condition, modality) for level, condition in conditions.items()}
    all_conditions = list(conditions.values())
    for variants in single_input_conditions.values():
        all_conditions += variants.values()
    scores = _score_conditions(evaluator, context, list(dict.fromkeys(all_conditions)))
    metric_name = scores[all_conditions[0]].metric_name
    return {
        level: {
            metric_name: scores[condition].value,
            f"{metric_name}_interval": scores[condition].interval,
            **{key: scores[variant].value for key, variant in single_input_conditions[level].items()},
        }
        for level, condition in conditions.items()
    }


def _isolate_inputs(condition: InputCondition, modality: Modality) -> dict[str, InputCondition]:
    """Return the variants of `condition` that have one input of an audio-visual model, by JSON key."""
    if modality is not Modality.AUDIO_VISUAL:
        return {}
    return {"without_video": replace(condition, has_video=False), "without_audio": InputCondition(has_audio=False)}


def _create_conditions(
    clips: ClipDataset, modality: Modality, levels: Mapping[str, float]
) -> dict[str, InputCondition]:
    """Return the condition of each of `levels`. Noise does not affect a video model, so it is scored only once."""
    mixer = BabbleMixer(clips) if modality.uses_audio else None
    return {
        level: InputCondition(mixer=mixer, snr_db=snr_db) if mixer and math.isfinite(snr_db) else CLEAN_CONDITION
        for level, snr_db in levels.items()
    }


def _score_conditions(
    evaluator: Evaluator, context: EvaluationContext, conditions: list[InputCondition]
) -> dict[InputCondition, Score]:
    scores: dict[InputCondition, Score] = {}

    def report_progress(completed_count: int, total_count: int) -> None:
        context.on_progress(len(scores) * total_count + completed_count, len(conditions) * total_count)

    for condition in conditions:
        scores[condition] = evaluator.score_condition(replace(context, on_progress=report_progress), condition)
    return scores
