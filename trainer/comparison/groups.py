"""Groups the runs that differ only in seed or fold, and names each group by the settings that distinguish it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from lipreading.config import TaskType
from trainer.runs.run import Run
from trainer.tasks.base import ValidationMetric
from trainer.tasks.registry import get_task

type FoldKey = tuple[str, ...]  # The sorted test speakers. It is empty for a dataset's stored splits.

_TASK_QUALIFIERS = {TaskType.TRANSCRIPTION: "on sentences", TaskType.AUDIO_PREDICTION: "pretrained"}


@dataclass(frozen=True)
class RunGroup:
    name: str
    runs: dict[str, Run]  # By the name under which the user specified each run.

    @property
    def task_type(self) -> TaskType:
        return next(iter(self.runs.values())).config.task_type

    @property
    def metric(self) -> ValidationMetric:
        return get_task(self.task_type).metric


def get_fold_key(run: Run) -> FoldKey:
    return tuple(sorted(run.config.test_speakers or ()))


def group_runs(runs: Mapping[str, Run]) -> tuple[list[RunGroup], list[str]]:
    """Return the groups of `runs` in order of first occurrence, and a warning for each run that is in no group."""
    partitions: list[dict[str, Run]] = []
    warnings = []
    for name, run in runs.items():
        if not run.result.is_finished:
            warnings.append(f"{name} is unfinished, so it is excluded from means and tests.")
            continue
        partition = next((members for members in partitions if _has_same_settings(run, members)), None)
        if partition is None:
            partitions.append({name: run})
            continue
        duplicate_name = _find_duplicate(run, partition)
        if duplicate_name is None:
            partition[name] = run
        else:
            warnings.append(
                f"{name} has the same settings and seed as {duplicate_name}, so it is excluded from means and tests."
            )
    representatives = [next(iter(partition.values())) for partition in partitions]
    group_names = [_build_group_name(run, representatives) for run in representatives]
    name_counts = Counter(group_names)
    groups = [
        RunGroup(name if name_counts[name] == 1 else f"{name} ({next(iter(partition))})", partition)
        for name, partition in zip(group_names, partitions, strict=True)
    ]
    return groups, warnings


def _has_same_settings(run: Run, members: Mapping[str, Run]) -> bool:
    return not any(_find_differing_settings(run, member) for member in members.values())


def _find_duplicate(run: Run, members: Mapping[str, Run]) -> str | None:
    """Return the name of the first of `members` that has the seed and the fold of `run`."""
    for name, member in members.items():
        if member.config.seed == run.config.seed and get_fold_key(member) == get_fold_key(run):
            return name
    return None


def _find_differing_settings(run: Run, other: Run) -> set[str]:
    """Return the names of the settings in which `run` and `other` differ, ignoring seed and fold."""
    settings = _get_settings(run)
    other_settings = _get_settings(other)
    names = {name for name in settings | other_settings if settings.get(name) != other_settings.get(name)}
    if get_fold_key(run) and get_fold_key(other) and get_fold_key(run) != get_fold_key(other):
        names -= _find_fold_derived_settings([run, other])
    return names


def _get_settings(run: Run) -> dict[str, Any]:
    config = run.config
    return {
        "model": config.model_name,
        "file": run.result.provenance.get("versions", {}).get("model_file"),
        "recipe": config.recipe_name,
        **config.recipe.to_json(),
        **config.cube_settings.to_json(),
        **{f"model.{name}": value for name, value in config.model_options.items()},
        "words": (config.vocabulary.classes, config.vocabulary.background_words),
        "characters": config.vocabulary.is_character_level,
        "init": config.init_run,
        "data": config.data_fingerprint,
        "folds": bool(get_fold_key(run)),
    }


def _find_fold_derived_settings(runs: Sequence[Run]) -> set[str]:
    """Return the settings that `train` derives from a fold's clips, if one set of options explains all of `runs`."""
    recipes_and_clip_counts = [(run.config.recipe, run.result.history[0]["clips"]) for run in runs]
    names = set()
    min_epochs = min(run.config.recipe.epochs for run in runs)
    if all(
        replace(recipe, epochs=min_epochs).get_epoch_count(clip_count) == recipe.epochs
        for recipe, clip_count in recipes_and_clip_counts
    ):
        names.add("epochs")
    unscaled_decays = [
        recipe.weight_decay / replace(recipe, weight_decay=1).get_scaled_weight_decay(clip_count)
        for recipe, clip_count in recipes_and_clip_counts
    ]
    if math.isclose(min(unscaled_decays), max(unscaled_decays)):
        names.add("weight_decay")
    selection = runs[0].config.word_selection
    refers_to_file = any(option and option.startswith("@") for option in selection or ())  # The file may have changed.
    if all(run.config.word_selection == selection for run in runs) and not refers_to_file:
        names.add("words")
    return names


def _build_group_name(run: Run, representatives: Sequence[Run]) -> str:
    """Return the model of `run`, and its settings that differ from other `representatives` with the same model."""
    config = run.config
    same_model_runs = [other for other in representatives if other.config.model_name == config.model_name]
    qualifiers = _get_qualifiers(run)
    distinguishing_names = set[str]()
    for other in same_model_runs:
        if _get_qualifiers(other) != qualifiers:
            continue
        names = _find_differing_settings(run, other)
        # Settings that are implied by another difference would only lengthen the name.
        if "recipe" in names:
            names -= set(config.recipe.to_json())
        if names & set(config.cube_settings.to_json()):
            names -= {"data", "landmarks_sha256"}
        distinguishing_names |= names - {"modality"}  # The model name includes it.
    settings = _get_settings(run) | {"words": len(config.vocabulary.words), "data": config.data_fingerprint[:6]}
    parts = [config.recipe.format_model_name(PurePath(config.model_name).name)]
    parts += [f"{name}={_format_value(value)}" for name, value in settings.items() if name in distinguishing_names]
    parts += [text for text in qualifiers if any(text not in _get_qualifiers(other) for other in same_model_runs)]
    return " ".join(parts)


def _get_qualifiers(run: Run) -> list[str]:
    """Return the phrases that name the task and the protocol of `run`, where those are not the default."""
    qualifiers = []
    if run.config.task_type in _TASK_QUALIFIERS:
        qualifiers.append(_TASK_QUALIFIERS[run.config.task_type])
    if get_fold_key(run):
        qualifiers.append("in folds")
    return qualifiers


def _format_value(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
