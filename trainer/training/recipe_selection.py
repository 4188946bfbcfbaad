"""Resolves the recipe of a new run from its preset, its task, its --init run, its clips and the user's options."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lipreading.config import Modality
from lipreading.errors import InvalidArgumentError
from trainer.config.options import TrainConfig
from trainer.config.recipe import Recipe
from trainer.data.clip_dataset import ClipDataset
from trainer.runs.config import RunConfig
from trainer.runtime import backend  # noqa: F401  # Configures Keras, so it precedes the imports that load Keras.
from trainer.tasks.base import Task

# isort: split
from trainer.models.builder import validate_modality
from trainer.models.presets import CUSTOM_MODEL_RECIPES, PRESETS

# Adapting a model takes fewer and smaller steps, to preserve what it has learned.
_ADAPTATION_RATE_FACTOR = 0.5
_ADAPTATION_LENGTH_FACTOR = 0.3
# These options determine the model's input, so --init inherits them.
_INHERITED_RECIPE_KEYS = ("audio_weights", "word_boundaries", "gaussian_weights")
_MULTI_SPEAKER_RECIPE = "new-faces"


def select_recipe(
    config: TrainConfig, model_name: str, task: Task, train_clips: ClipDataset, init_config: RunConfig | None
) -> tuple[str, Recipe]:
    """Return the name and the final hyperparameters of the recipe that trains `model_name` on `train_clips`."""
    overrides = config.get_overrides("recipe")
    is_adaptation = False
    if init_config:
        init_recipe = init_config.recipe.to_json()
        inherited_keys = (*_INHERITED_RECIPE_KEYS, "modality") if task.uses_labels else _INHERITED_RECIPE_KEYS
        overrides = {key: init_recipe[key] for key in inherited_keys} | overrides
        is_adaptation = (
            init_config.task_type is task.task_type
            and init_config.vocabulary.is_character_level == train_clips.vocabulary.is_character_level
            and init_config.recipe.modality == overrides.get("modality", Modality.VIDEO)
        )
    elif config.encoder_rate is not None:
        raise InvalidArgumentError(f"--encoder-rate {config.encoder_rate} requires --init. Remove it, or pass a run.")
    # An adapted model is for the speakers that it is given, so it does not use the speaker-independent recipe.
    prefers_multi_speaker = task.uses_labels and not is_adaptation and len(set(train_clips.speaker_ids) - {-1}) > 1
    recipe_name, recipe = _get_base_recipe(model_name, config.recipe, prefers_multi_speaker)
    recipe = task.adjust_recipe(recipe)
    recipe = replace(recipe, epochs=round(recipe.epochs / task.get_epoch_coverage(train_clips)))
    if is_adaptation:
        recipe = _scale_for_adaptation(recipe)
    recipe = _apply_overrides(recipe, overrides, len(train_clips))
    task.validate_options(model_name, PRESETS.get(model_name), recipe)
    validate_modality(model_name, recipe)
    if Modality(recipe.modality).uses_audio:
        train_clips.dataset.require_audio(f"--modality {recipe.modality}")
    if recipe.audio_loss:
        train_clips.dataset.require_audio("--audio-loss")
        conflict = _find_audio_loss_conflict(model_name, recipe)
        if conflict:
            raise InvalidArgumentError(f"--audio-loss cannot be combined with {conflict}. Remove one of them.")
    return recipe_name, recipe


def _find_audio_loss_conflict(model_name: str, recipe: Recipe) -> str | None:
    """Return the option that rules out the auxiliary loss, which needs per-frame features of silent video."""
    if model_name not in PRESETS or not PRESETS[model_name].supports_frame_outputs:
        return f"--model {model_name}"
    if recipe.modality != Modality.VIDEO:
        return f"--modality {recipe.modality}"
    return "--gaussian-weights" if recipe.gaussian_weights else None


def _get_base_recipe(model_name: str, requested_name: str | None, prefers_multi_speaker: bool) -> tuple[str, Recipe]:
    """Return the name and the base hyperparameters of the recipe of `model_name` that --recipe selects."""
    recipes = PRESETS[model_name].recipes if model_name in PRESETS else CUSTOM_MODEL_RECIPES
    default_name = _MULTI_SPEAKER_RECIPE if prefers_multi_speaker and _MULTI_SPEAKER_RECIPE in recipes else "default"
    recipe_name = requested_name or default_name
    if recipe_name not in recipes:
        supporting_models = ", ".join(name for name, preset in PRESETS.items() if recipe_name in preset.recipes)
        raise InvalidArgumentError(
            f"{model_name} has no {recipe_name} recipe. Omit --recipe, or set --model to one of {supporting_models}."
        )
    return recipe_name, recipes[recipe_name]


def _scale_for_adaptation(recipe: Recipe) -> Recipe:
    return replace(
        recipe,
        learning_rate=recipe.learning_rate * _ADAPTATION_RATE_FACTOR,
        epochs=round(recipe.epochs * _ADAPTATION_LENGTH_FACTOR),
        min_steps=round(recipe.min_steps * _ADAPTATION_LENGTH_FACTOR),
    )


def _apply_overrides(recipe: Recipe, overrides: Mapping[str, Any], clip_count: int) -> Recipe:
    """Return `recipe` with the user's `overrides`, and with the remaining defaults scaled to `clip_count` clips."""
    if overrides.get("optimizer", recipe.optimizer) != recipe.optimizer:
        recipe = replace(recipe, weight_decay=0.0)  # Typical values differ by a factor of 1000 between optimizers.
    if overrides.get("mixup") == 0:
        recipe = replace(recipe, wipe=0.0, mixup_by_movement=False, rare_speakers=0)
    recipe = recipe.apply_overrides(overrides)
    if recipe.momentum and recipe.optimizer != "sgd":
        raise InvalidArgumentError(f"--momentum {recipe.momentum} requires --optimizer sgd, got {recipe.optimizer}.")
    if (recipe.wipe or recipe.mixup_by_movement or recipe.rare_speakers) and not recipe.mixup:
        raise InvalidArgumentError(
            f"Each of --wipe, --mixup-by-movement and --rare-speakers needs a --mixup above 0, got {recipe.mixup}."
        )
    if "epochs" not in overrides:
        recipe = replace(recipe, epochs=recipe.get_epoch_count(clip_count))
    if "weight_decay" not in overrides:
        recipe = replace(recipe, weight_decay=recipe.get_scaled_weight_decay(clip_count))
    return recipe
