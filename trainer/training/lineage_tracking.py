"""Updates the lineage of a run before it trains, and warns about train/test contamination."""

from lipreading.quality.leakage import read_contents
from lipreading.storage.location import Location
from trainer.data.clip_dataset import ClipDataset
from trainer.data.folds import format_speakers
from trainer.runs.lineage import TrainingLineage
from trainer.runs.migrations import load_or_reconstruct_lineage, resolve_manifest_rows
from trainer.runs.run import Run
from trainer.runs.signatures import find_lineage_copies, record_signatures
from trainer.training.training_data import TrainingData


def record_training_clips(run: Run, data: TrainingData, is_new_run: bool) -> TrainingLineage:
    """Add the clips of `data` to the stored lineage of `run`, and return it.

    No clip is ever removed, because it has already affected the weights.
    """
    dataset = data.train_clips.dataset
    init_path = run.config.init_run
    init_run = None
    stored = TrainingLineage.load(run.directory)
    if stored:
        lineage = stored
    elif is_new_run:
        lineage = TrainingLineage.create_empty()
    else:
        lineage = load_or_reconstruct_lineage(run.directory, dataset)
    if is_new_run and init_path and (not stored or Location.parse(init_path).exists()):
        init_run = Run.open(init_path)
        lineage = lineage.merge(load_or_reconstruct_lineage(init_run.directory, dataset))
    lineage = lineage.merge(TrainingLineage.from_clips(data.train_clips, data.val_clips))
    lineage = resolve_manifest_rows(lineage, dataset)
    record_signatures(run, lineage, dataset, init_run)
    if not stored or len(stored.table) != len(lineage.table) or stored.is_complete != lineage.is_complete:
        lineage.save(run.directory)
    return lineage


def list_contamination_warnings(run: Run, lineage: TrainingLineage, val_clips: ClipDataset) -> list[str]:
    """Return a warning for each overlap between `lineage` and the val clips or the test speakers of `run`."""
    warnings = []
    val_contents = read_contents(val_clips.dataset, "val").take(val_clips.rows)
    duplicate_indices = find_lineage_copies(run, lineage.get_contents("train"), val_contents, val_clips.dataset)
    duplicate_count = int((duplicate_indices >= 0).sum())
    if duplicate_count:
        warnings.append(
            f"{duplicate_count:,} of the {len(val_clips):,} val clips are or were trained on, which inflates the "
            "validation score. `evaluate --split val` excludes them."
        )
    trained_speakers = lineage.find_trained_speakers(set(run.config.test_speakers or ()), val_clips.dataset)
    if trained_speakers:
        warnings.append(
            "These test speakers are not unseen, because the weights were trained on them before: "
            f"{format_speakers(trained_speakers)}."
        )
    return warnings
