"""Resolves the options of `train` into a new run, or checks them against the existing run."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lipreading.config import Modality, TaskType
from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidArgumentError, InvalidInputError, redact_urls
from lipreading.inference.model import RUN_FILENAME
from lipreading.storage.arguments import parse_writable_location
from lipreading.storage.location import Location
from trainer.config.options import TrainConfig
from trainer.config.recipe import Recipe
from trainer.data.audio_units import AudioCodebook
from trainer.data.clip_dataset import ClipDataset
from trainer.data.dataset_view import DatasetView
from trainer.data.folds import Fold
from trainer.data.vocabulary import Vocabulary
from trainer.runs.config import RunConfig
from trainer.runs.run import Run
from trainer.tasks.base import Task
from trainer.tasks.registry import get_task


def plan_run(config: TrainConfig, dataset: Dataset, run_directory: Location, task_type: TaskType | None = None) -> Run:
    """Return the run that `config` requests on `dataset`: the one in `run_directory`, or a new one. Write nothing.

    The default of `task_type` is the task that the labels of `dataset` define.
    """
    config = replace(
        config,
        model=_resolve_model_path(config.model),
        init=config.init and _resolve_run_path(config.init),
    )
    task = get_task(task_type or dataset.settings.task_type)
    task.validate_dataset(dataset)
    if (run_directory / RUN_FILENAME).exists():
        return _plan_existing_run(Run.open(run_directory), config, dataset, task)
    return Run(run_directory, _plan_new_run(config, dataset, task))


def _resolve_model_path(model_name: str | None) -> str | None:
    if model_name is None or ":" not in model_name:
        return model_name
    file_path, _, function_name = model_name.rpartition(":")
    return f"{Path(file_path).expanduser().resolve()}:{function_name}"


def _resolve_run_path(run_path: str) -> str:
    # The result is stored in run.json, and a URL of a read-only scheme could contain credentials.
    location = parse_writable_location(run_path, "--init")
    return str(Path(location.path).resolve()) if location.is_local else run_path.rstrip("/")


def _plan_new_run(config: TrainConfig, dataset: Dataset, task: Task) -> RunConfig:
    _validate_no_credentials(config.model_options or {})
    init_run = Run.open_trained(config.init) if config.init else None
    fold = Fold.from_test_speakers(dataset, config.test_speakers, config.words) if config.test_speakers else None
    frame_count = config.frames or _get_inherited_frame_count(init_run, dataset)
    view = DatasetView(dataset, fold, frame_count)
    is_character_level = config.characters
    if is_character_level is None:
        is_character_level = init_run is not None and init_run.config.vocabulary.is_character_level
    vocabulary = _build_vocabulary(config, view, task, is_character_level)

    if init_run:
        # A backbone's weights do not depend on the frame count.
        init_settings = replace(init_run.config.cube_settings, frames=view.settings.frames)
        init_settings.require_match(view.settings, init_run.directory, view.location)

    # The presets import Keras, which the checks above and an existing run do not need.
    import trainer.runtime.backend  # noqa: F401
    from trainer.models.presets import PRESETS
    from trainer.training.recipe_selection import select_recipe

    init_config = init_run.config if init_run else None
    model_name = _select_model(config.model, init_run)
    preset = PRESETS.get(model_name)
    train_clips = ClipDataset(view, "train", vocabulary, keep_unknown=not task.uses_labels)
    recipe_name, recipe = select_recipe(config, model_name, task, train_clips, init_config)
    model_options = _get_inherited_model_options(init_run, recipe) | (config.model_options or {})
    audio_codebook = None
    if recipe.audio_loss or not task.uses_labels:
        # The classifier of a pretrained --init run is valid only for its own codebook.
        inherited_codebook = init_config.audio_codebook if init_config and not task.uses_labels else None
        audio_codebook = inherited_codebook or AudioCodebook.fit(train_clips, config.seed or 0)
    return RunConfig(
        is_pretrained=not task.uses_labels,
        model_name=model_name,
        model_options=model_options,
        recipe_name=recipe_name,
        recipe=recipe,
        seed=config.seed or 0,
        cube_settings=view.settings,
        vocabulary=vocabulary,
        data_fingerprint=view.compute_fingerprint("train", "val"),
        init_run=config.init,
        word_selection=[selector and redact_urls(selector) for selector in (config.words, config.background)],
        flip_tta=bool(preset and preset.flip_tta and recipe.flip and task.supports_flip_tta),
        # The clean val clips saturate long before a model with audio stops improving in noise.
        prefers_later_epochs=recipe.modality.uses_audio or bool(preset and preset.prefers_later_epochs),
        window_frame_count=task.get_window_frame_count(train_clips),
        test_speakers=config.test_speakers,
        val_speakers=list(fold.val_speakers) if fold and fold.val_speakers else None,
        frame_count=frame_count,
        audio_codebook=audio_codebook,
    )


def _get_inherited_frame_count(init_run: Run | None, dataset: Dataset) -> int | None:
    """Return the --frames of the word classifier `init_run`, if it has one that the cubes of `dataset` allow."""
    if init_run is None or init_run.config.is_pretrained:
        return None
    frame_count = init_run.config.frame_count
    return frame_count if frame_count and frame_count <= dataset.settings.frames else None


def _get_inherited_model_options(init_run: Run | None, recipe: Recipe) -> dict[str, Any]:
    from trainer.models.audio_visual import AUDIO_OPTIONS

    if init_run is None:
        return {}
    loses_audio = init_run.config.recipe.modality != recipe.modality == Modality.VIDEO
    options = init_run.config.model_options
    return {name: value for name, value in options.items() if not (loses_audio and name in AUDIO_OPTIONS)}


def _validate_no_credentials(model_options: Mapping[str, Any]) -> None:
    for name, value in model_options.items():
        if redact_urls(str(value)) != str(value):
            raise InvalidArgumentError(
                f"--model-option {name} has a URL with credentials or a query string, which run.json would store.\n"
                "Read it from an environment variable in the model function instead."
            )


def _build_vocabulary(config: TrainConfig, view: DatasetView, task: Task, is_character_level: bool) -> Vocabulary:
    labels = view.read_index(["label"], "train")["label"].filter(view.get_split_mask("train"))
    if not len(labels):
        raise InvalidInputError(f"{view.location} has no train clips. `lipreading status` shows its contents.")
    return task.build_vocabulary(labels.unique().to_pylist(), config.words, config.background, is_character_level)


def _select_model(requested_name: str | None, init_run: Run | None) -> str:
    """Return the value of --model, which defaults to the preset of `init_run` and then to the default preset."""
    from trainer.models.presets import DEFAULT_MODEL, PRESETS

    model_name = requested_name or DEFAULT_MODEL
    if init_run:
        init_name = init_run.config.model_name
        # A run directory is untrusted input, so the Python file that it names is never executed implicitly.
        is_valid = requested_name in (None, init_name) if init_name in PRESETS else bool(requested_name)
        if not is_valid:
            raise IncompatibleError(
                f"--init {init_run.directory} holds a different model than {model_name}. "
                f"Pass --model {shlex.quote(init_name)}."
            )
        model_name = requested_name or init_name
    if model_name not in PRESETS and ":" not in model_name:
        raise InvalidArgumentError(
            f"--model: there is no model {model_name!r}. Choose one of {', '.join(PRESETS)}, or pass file.py:function."
        )
    return model_name


def _plan_existing_run(run: Run, config: TrainConfig, dataset: Dataset, task: Task) -> Run:
    """Return `run` with the epoch count that `config` requests. Raise if any other option conflicts with it."""
    if run.config.is_pretrained == task.uses_labels:
        raise IncompatibleError(
            f"{run.directory} was started by `lipreading {run.config.command_name}`, and only that command resumes it."
            f"\nTo start from its weights, use a new directory and pass --init {shlex.quote(str(run.directory))}."
        )
    view = run.create_view(dataset)
    conflicts = _find_option_conflicts(run, config)
    if _has_different_vocabulary(run.config, config, view, task):
        conflicts.append("different --words or --background")
    if conflicts:
        raise IncompatibleError(
            f"{run.directory} was started with {'; '.join(conflicts)}.\nPass the same options, or use a new directory."
        )
    result = run.result
    recipe = run.config.recipe
    epoch_count = config.epochs or recipe.epochs
    if epoch_count != recipe.epochs and (epoch_count > len(result.history) or not result.is_finished):
        run.config = replace(run.config, recipe=replace(recipe, epochs=epoch_count))
        result.is_finished = False
    if not run.model_file.exists():
        result.is_finished = False  # Finalizing again restores the model from the checkpoint.
    if not result.is_finished and (recipe.audio_loss or recipe.modality != Modality.VIDEO):
        dataset.require_audio(f"train DATASET {run.directory}")
    # A run directory is untrusted input, so only --model can select a Python file. It equals the stored name here.
    if not result.is_finished and ":" in run.config.model_name and config.model is None:
        raise InvalidArgumentError(
            f"{run.directory} has a custom model, and a Python file is executed only if --model names it.\n"
            f"If you trust that file, pass --model {shlex.quote(run.config.model_name)}."
        )
    return run


def _find_option_conflicts(run: Run, config: TrainConfig) -> list[str]:
    """Return "--OPTION STORED, not REQUESTED" for each specified option that differs from the value in `run`."""
    stored = run.config
    stored_and_requested: dict[str, tuple[Any, Any]] = {
        "model": (stored.model_name, config.model),
        "recipe": (stored.recipe_name, config.recipe),
        "seed": (stored.seed, config.seed),
        "init": (stored.init_run, config.init),
        "characters": (stored.vocabulary.is_character_level, config.characters),
        "frames": (stored.cube_settings.frames or None, config.frames),
        "test_speakers": (_join_speakers(stored.test_speakers), _join_speakers(config.test_speakers)),
    }
    stored_recipe = stored.recipe.to_json()
    for key, value in config.get_overrides("recipe").items():
        stored_and_requested[key] = (stored_recipe[key], value)
    # --epochs may change, but an unfinished run cannot be shortened to fewer epochs than it has completed.
    if config.epochs and (run.result.is_finished or config.epochs >= len(run.result.history)):
        del stored_and_requested["epochs"]
    if stored.model_options | (config.model_options or {}) != stored.model_options:
        stored_and_requested["model_option"] = (stored.model_options, config.model_options)
    return [
        f"--{name.replace('_', '-')} {stored_value}, not {requested_value}"
        for name, (stored_value, requested_value) in stored_and_requested.items()
        if requested_value not in (None, stored_value)
    ]


def _join_speakers(speakers: list[str] | None) -> str | None:
    return ",".join(sorted(speakers)) if speakers else None


def _has_different_vocabulary(stored: RunConfig, config: TrainConfig, view: DatasetView, task: Task) -> bool:
    """Return whether --words and --background select other classes than those of the `stored` run."""
    selection = [config.words, config.background]
    if not any(selection):
        return False
    # An unchanged selector, such as first:100, still means the run's words after more words have been extracted.
    reads_file = any(selector and selector.startswith("@") for selector in selection)
    if selection == stored.word_selection and not reads_file:
        return False
    return _build_vocabulary(config, view, task, stored.vocabulary.is_character_level) != stored.vocabulary
