"""Selects the train and val clips of a run, and compares them with the clips that it has stored."""

from lipreading.datasets.cubes import Dataset
from lipreading.errors import IncompatibleError, InvalidInputError
from trainer.data.clip_dataset import ClipDataset
from trainer.data.dataset_view import DatasetView
from trainer.data.vocabulary import Vocabulary
from trainer.distributed.communicator import Communicator
from trainer.runs.clip_manifest import ClipManifest, load_manifest_table
from trainer.runs.run import Run
from trainer.tasks.registry import get_task


class TrainingData:
    """Holds the clips of `dataset` that are in the vocabulary and the fold of `run`.

    Construction raises `IncompatibleError` if they differ from the run's stored clips, unless `accept_changes` is set.
    """

    is_manifest_current: bool  # Whether the run directory has a manifest of exactly these clips.
    change_summary: str  # Empty if the clips are unchanged.
    has_val_changed: bool

    def __init__(self, run: Run, dataset: Dataset, communicator: Communicator, accept_changes: bool) -> None:
        config = run.config
        # Unlike `Run.create_view`, this keeps the fold if the test speakers were removed, or val would become train.
        view = DatasetView(dataset, config.fold, config.frame_count)
        self._ignores_labels = not get_task(config.task_type).uses_labels
        self.train_clips, self.val_clips = self._select_clips(view, config.vocabulary)
        if not len(self.train_clips):
            raise InvalidInputError(f"{view.location} has no train clips of the words of {run.directory}.")
        self.manifest = ClipManifest(self.train_clips, self.val_clips, self._ignores_labels)
        self.fingerprint = view.compute_fingerprint("train", "val")
        comparison = communicator.broadcast_result(lambda: self._compare_with_stored_clips(run))
        self.is_manifest_current, self.change_summary, self.has_val_changed = comparison
        if self.change_summary and not accept_changes:
            action = "and a larger --epochs to extend it" if run.result.is_finished else "to resume from the next epoch"
            raise IncompatibleError(
                f"The train or val clips of {view.location} are not those that {run.directory} was started on: "
                f"{self.change_summary}.\nPass --accept-changes {action} with the current clips."
            )

    def describe_changes(self, latest_dataset: Dataset) -> list[str]:
        """Return one phrase for each kind of difference between these clips and those of `latest_dataset`."""
        view = DatasetView(latest_dataset, self.train_clips.view.fold)
        train_clips, val_clips = self._select_clips(view, self.train_clips.vocabulary)
        latest_manifest = ClipManifest(train_clips, val_clips, self._ignores_labels)
        return latest_manifest.describe_changes(self.manifest.table)

    def _select_clips(self, view: DatasetView, vocabulary: Vocabulary) -> list[ClipDataset]:
        return [ClipDataset(view, split, vocabulary, self._ignores_labels) for split in ("train", "val")]

    def _compare_with_stored_clips(self, run: Run) -> tuple[bool, str, bool]:
        """Return the values of `is_manifest_current`, `change_summary` and `has_val_changed`."""
        stored_table = load_manifest_table(run.directory)
        if stored_table is not None:
            change_summary = ", ".join(self.manifest.describe_changes(stored_table))
            return not change_summary, change_summary, not self.manifest.has_same_val_clips(stored_table)
        if run.config.data_fingerprint == self.fingerprint:
            return False, "", False
        return False, "the shards have changed, and the run has no clip manifest", True
