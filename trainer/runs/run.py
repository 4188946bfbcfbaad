"""A run directory, and the format of its run.json."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lipreading.config import CubeSettings
from lipreading.datasets.cubes import Dataset
from lipreading.errors import CorruptDataError, NotFoundError
from lipreading.inference.metadata import Calibration, ModelMetadata, format_caveat
from lipreading.inference.model import RUN_FILENAME
from lipreading.inference.ood import SpeakerOodDetector
from lipreading.storage.location import Location, PathLike
from trainer.config.recipe import Recipe
from trainer.data.audio_units import AudioCodebook
from trainer.data.dataset_view import DatasetView
from trainer.data.vocabulary import Vocabulary
from trainer.runs import migrations
from trainer.runs.config import RunConfig
from trainer.runs.lineage import TrainingLineage
from trainer.runs.result import RunResult

EVALUATIONS_DIRECTORY = "evaluations"
_MODEL_FILENAME = "model.keras"
METRICS_FILENAME = "figures.json"


@dataclass
class Run:
    """Combines the `config` and the `result` that are stored in `directory`."""

    directory: Location
    config: RunConfig
    result: RunResult = field(default_factory=RunResult)

    @classmethod
    def open(cls, location: Location | PathLike) -> Self:
        """Return the run stored at `location`, in any supported format version."""
        directory = location if isinstance(location, Location) else Location.parse(location)
        run_file = directory / RUN_FILENAME
        try:
            return cls.from_json(directory, json.loads(run_file.read_bytes()))
        except FileNotFoundError, NotADirectoryError:
            raise NotFoundError(
                f"{directory} is not a run: it has no {RUN_FILENAME}. Create one with `lipreading train`."
            ) from None
        except (ValueError, KeyError, TypeError) as error:
            raise CorruptDataError(f"{run_file} is corrupt. Restore it from a backup.") from error

    @classmethod
    def open_trained(cls, location: Location | PathLike) -> Self:
        """Return the run stored at `location`. Raise `NotFoundError` if it has not saved a model yet."""
        run = cls.open(location)
        if not run.model_file.exists():
            command = f"lipreading {run.config.command_name}"
            raise NotFoundError(f"{run.directory} has no {_MODEL_FILENAME} yet. Rerun its `{command}` command.")
        return run

    @property
    def model_file(self) -> Location:
        return self.directory / _MODEL_FILENAME

    @property
    def warning(self) -> str | None:
        """The limitations of the saved model that its user should see, or None."""
        if not self.result.is_finished:
            return (
                f"{self.directory} is not finished, so this model is its best epoch so far. "
                f"Rerun its `{self.config.command_name}` command to resume."
            )
        if self.config.is_pretrained:
            return None
        return format_caveat(
            self.directory,
            is_calibrated=self.result.calibration is not None,
            has_ood_detector=self.result.ood_detector is not None,
        )

    @property
    def metadata(self) -> ModelMetadata:
        """The description of the saved model that inference needs."""
        config = self.config
        return ModelMetadata(
            words=config.vocabulary.words,
            vocabulary=config.vocabulary.classes,
            cube=config.cube_settings,
            calibration=self.result.calibration or Calibration(),
            auxiliary_inputs=config.recipe.auxiliary_inputs,
            modality=config.recipe.modality,
            caveat=self.warning,
            ood_detector=self.result.ood_detector,
            window_frame_count=config.window_frame_count,
            is_character_level=config.vocabulary.is_character_level,
            is_pretrained=config.is_pretrained,
        )

    def create_view(self, dataset: Dataset) -> DatasetView:
        """Return `dataset` with this run's frame count, and with its fold if `dataset` has any of the test speakers.

        Raise `IncompatibleError` if the cube settings of `dataset` differ from the run's.
        """
        fold = self.config.fold
        if fold:
            speakers = dataset.read_index(["speaker"])["speaker"].unique().to_pylist()
            if set(speakers).isdisjoint(fold.test_speakers):
                fold = None
        view = DatasetView(dataset, fold, self.config.frame_count)
        self.config.cube_settings.require_match(view.settings, self.directory, dataset.location)
        return view

    def load_evaluations(self) -> dict[str, dict[str, Any]]:
        """Return the metrics that `evaluate` has stored in the run directory, by the name of each evaluation."""
        directory = self.directory / EVALUATIONS_DIRECTORY
        evaluations = {}
        for entry in directory.list_entries():
            metrics_file = directory / entry.name / METRICS_FILENAME
            if metrics_file.exists():
                evaluations[entry.name] = migrations.migrate_evaluation_json(json.loads(metrics_file.read_bytes()))
        return evaluations

    def load_lineage(self, dataset: Dataset) -> TrainingLineage:
        """Return the clips that the weights were trained or validated on. `dataset` completes a partial record."""
        return migrations.resolve_manifest_rows(
            migrations.load_or_reconstruct_lineage(self.directory, dataset), dataset
        )

    def save(self) -> None:
        """Replace run.json atomically."""
        (self.directory / RUN_FILENAME).write_bytes(json.dumps(self.to_json(), indent=1, ensure_ascii=False).encode())

    def copy(self) -> Self:
        """Return a copy that another thread can save while training continues."""
        return replace(self, result=replace(self.result, history=list(self.result.history)))

    def to_json(self) -> dict[str, Any]:
        """Return the content of run.json."""
        config = self.config
        result = self.result
        return {
            "format_version": migrations.select_format_version(config),
            "pretrained": config.is_pretrained,
            "model": config.model_name,
            "model_options": config.model_options,
            "recipe_name": config.recipe_name,
            "recipe": config.recipe.to_json(),
            "seed": config.seed,
            "cube": config.cube_settings.to_json(),
            "vocabulary": config.vocabulary.to_json(),
            "data_fingerprint": config.data_fingerprint,
            "init": config.init_run,
            "selection": config.word_selection,
            "reads_mirror_too": config.flip_tta,
            "prefers_later_epochs": config.prefers_later_epochs,
            "parameters": result.parameter_count,
            "history": result.history,
            "best_epoch": result.best_epoch,
            "calibration": result.calibration.to_json() if result.calibration else None,
            "finished": result.is_finished,
            "known_faces": result.ood_detector.to_json() if result.ood_detector else None,
            "window": config.window_frame_count,
            "test_speakers": config.test_speakers,
            "val_speakers": config.val_speakers,
            "frames": config.frame_count,
            "audio_units": config.audio_codebook.to_json() if config.audio_codebook else None,
            "provenance": result.provenance,
        }

    @classmethod
    def from_json(cls, directory: Location, stored: Mapping[str, Any]) -> Self:
        """Return the run in `directory` whose run.json, in any supported format version, contains `stored`."""
        stored = migrations.migrate_run_json(stored, directory)
        config = RunConfig(
            is_pretrained=stored["pretrained"],
            model_name=stored["model"],
            model_options=stored["model_options"],
            recipe_name=stored["recipe_name"],
            recipe=Recipe.from_json(stored["recipe"]),
            seed=stored["seed"],
            cube_settings=CubeSettings.from_json(stored["cube"]),
            vocabulary=Vocabulary.from_json(stored["vocabulary"]),
            data_fingerprint=stored["data_fingerprint"],
            init_run=stored["init"],
            word_selection=stored["selection"],
            flip_tta=stored["reads_mirror_too"],
            prefers_later_epochs=stored["prefers_later_epochs"],
            window_frame_count=stored["window"],
            test_speakers=stored["test_speakers"],
            val_speakers=stored["val_speakers"],
            frame_count=stored["frames"],
            audio_codebook=AudioCodebook.from_json(stored["audio_units"]) if stored["audio_units"] else None,
        )
        result = RunResult(
            parameter_count=stored["parameters"],
            history=stored["history"],
            best_epoch=stored["best_epoch"],
            calibration=Calibration.from_json(stored["calibration"]) if stored["calibration"] else None,
            is_finished=stored["finished"],
            ood_detector=SpeakerOodDetector.from_json(stored["known_faces"]) if stored["known_faces"] else None,
            provenance=stored["provenance"],
        )
        return cls(directory, config, result)
