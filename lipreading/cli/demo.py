"""`lipreading demo`, which runs the whole pipeline through the same commands that a user would type."""

import hashlib
import json
import shlex
import shutil
import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lipreading.cli.output import print_message, print_table, show_progress
from lipreading.errors import InvalidArgumentError, InvalidInputError, redact_urls

if TYPE_CHECKING:
    from lipreading.datasets.cubes import Dataset
    from lipreading.inference.streaming.matching import ReferenceWord

_CLIPS_PER_WORD = {"train": 30, "val": 8, "test": 8}
_SYNTHETIC_EPOCH_COUNT = 12
_SYNTHETIC_DISCLAIMER = (
    "The faces are synthetic, so the scores show that the pipeline works, but not how it performs on real speech."
)
_TARGET_WORD_COUNT = 10  # The preferred number of words in the video that is passed to `listen`.
_MAX_TABLE_ROWS = 30


@click.command(short_help="Run extract, train, evaluate, export and listen in sequence.")
@click.argument("source", required=False)
@click.option("--out", metavar="DIRECTORY", default="demo-output", help="The local output directory.")
@click.option(
    "--epochs",
    type=click.IntRange(1),
    help=f"The number of epochs.  [default: the recipe's, or {_SYNTHETIC_EPOCH_COUNT} on synthetic faces]",
)
def demo(source: str | None, out: str, epochs: int | None) -> None:
    """Run the whole pipeline on SOURCE, or on synthetic talking faces, and end with streaming recognition."""
    from lipreading.datasets.cubes import Dataset

    directory = _get_output_directory(out, source)
    dataset_path = directory / "dataset"
    _run_command("extract", source or _render_synthetic_corpus(directory / "videos"), dataset_path)
    _run_command("status", dataset_path)
    _run_command("preview", dataset_path, "--out", directory / "sheet.png")

    dataset = Dataset.open(dataset_path)
    # The name depends on the data, so that a changed corpus starts a new run.
    run_directory = directory / f"run-{dataset.compute_fingerprint('train', 'val')[:6]}"
    if epochs is None and not source:
        epochs = _SYNTHETIC_EPOCH_COUNT
    epoch_arguments = ["--epochs", epochs] if epochs else []
    _run_command("train", dataset_path, run_directory, "--allow-cpu", *epoch_arguments)

    split = next((split for split in ("test", "val") if dataset.list_shards("cubes", split)), None)
    if split is None:
        raise InvalidInputError(
            f"The model is in {run_directory}, but the corpus has no test or val clips to evaluate it on. Add videos."
        )
    _run_command("evaluate", run_directory, dataset_path, "--split", split)
    export_directory = _export_run(run_directory)
    _predict_first_clip(export_directory, dataset, split)
    if source:
        video, references = _select_held_out_video(dataset, split)
    else:
        video, references = _render_synthetic_talk(directory / "talk.mp4")
    _listen_and_compare(export_directory, video, references, directory / "heard.jsonl")
    if not source:
        print_message(f"\n{_SYNTHETIC_DISCLAIMER}")


def _get_output_directory(root: str, source: str | None) -> Path:
    """Return a subdirectory of `root` that is specific to `source`, so that two corpora never share a dataset."""
    from lipreading.storage.location import Location

    if "://" in root or not Location.parse(root).is_local:
        raise InvalidArgumentError(
            f"The demo's --out must be a local path, got {redact_urls(root)}. The other commands also accept s3://."
        )
    if not source:
        return Path(root).expanduser() / "synthetic"
    digest = hashlib.sha256(str(Location.parse(source)).encode()).hexdigest()
    return Path(root).expanduser() / f"corpus-{digest[:8]}"


def _render_synthetic_corpus(directory: Path) -> Path:
    from lipreading.synthetic.corpus import WORDS, render_corpus

    video_count = len(WORDS) * sum(_CLIPS_PER_WORD.values())
    print_message(f"Rendering {video_count} videos of {len(WORDS)} words. {_SYNTHETIC_DISCLAIMER}")
    with show_progress("Rendering", "videos") as update_progress:
        for rendered_count, _ in enumerate(render_corpus(directory, _CLIPS_PER_WORD), start=1):
            update_progress(rendered_count, video_count)
    return directory


def _render_synthetic_talk(video: Path) -> tuple[str, list[ReferenceWord]]:
    from lipreading.inference.streaming.matching import ReferenceWord
    from lipreading.synthetic.corpus import render_talk

    print_message("\nRendering a video in which two unseen speakers say several words, with pauses.")
    return str(video), [ReferenceWord.from_midpoint(midpoint, word) for midpoint, word in render_talk(video)]


def _export_run(run_directory: Path) -> Path:
    """Export the run if necessary. Return the export's directory, whose name changes whenever the model does."""
    from lipreading.inference.model import EXPORT_FILENAME

    digest = hashlib.sha256((run_directory / "model.keras").read_bytes()).hexdigest()
    export_directory = run_directory.with_name(f"export-{digest[:6]}")
    if not (export_directory / EXPORT_FILENAME).exists():
        shutil.rmtree(export_directory, ignore_errors=True)  # Remove the partial output of an interrupted export.
        _run_command("export", run_directory, export_directory)
    return export_directory


def _predict_first_clip(export_directory: Path, dataset: Dataset, split: str) -> None:
    [clip] = dataset.read_index(["source", "label", "start", "time"], split).slice(0, 1).to_pylist()
    print_message(f"\nThis held-out clip is labeled {clip['label']!r}:")
    time_arguments = [] if clip["start"] is None else ["--at", clip["time"]]
    _run_command("predict", export_directory, _get_video_path(dataset, clip["source"]), *time_arguments)


def _select_held_out_video(dataset: Dataset, split: str) -> tuple[str, list[ReferenceWord]]:
    """Return the path and words of the video of `split` whose word count is closest to `_TARGET_WORD_COUNT`."""
    from lipreading.inference.streaming.matching import REFERENCE_COLUMNS, get_reference_words

    word_counts = Counter(dataset.read_index(["source"], split)["source"].to_pylist())
    source = min(word_counts, key=lambda source: (abs(word_counts[source] - _TARGET_WORD_COUNT), source))
    print_message(
        f"\nNext is streaming recognition on a whole video of the {split} split. "
        "The `reference` column shows the words that the corpus lists for it."
    )
    return _get_video_path(dataset, source), get_reference_words(source, dataset.read_index(REFERENCE_COLUMNS))


def _get_video_path(dataset: Dataset, source: str) -> str:
    from lipreading.corpus.lookup import find_video
    from lipreading.storage.location import Location

    video = find_video(dataset.source_roots, source, include_image_sequences=True)
    # For a missing video, return its expected path, which the next command reports.
    return str(video or Location.parse(dataset.source_roots[0]) / source)


def _listen_and_compare(export_directory: Path, video: str, references: list[ReferenceWord], output_path: Path) -> None:
    """Run `listen` on `video` into `output_path`, and print its events next to `references`."""
    from lipreading.inference.results import Event
    from lipreading.inference.streaming.matching import align_events

    with output_path.open("w", encoding="utf-8") as file, redirect_stdout(file):
        _run_command("listen", export_directory, video)
    events = [Event.from_json(json.loads(line)) for line in output_path.read_text("utf-8").splitlines()]
    pairs = align_events(references, events)
    rows = [(f"{time:.2f} s", reference, hypothesis) for time, reference, hypothesis in pairs[:_MAX_TABLE_ROWS]]
    print_table(["time", "reference", "recognized"], rows, text_column_count=3)
    correct_count = sum(reference == hypothesis for _, reference, hypothesis in pairs)
    click.echo(
        f"Recognized {correct_count} of {len(references)} words, and {len(events) - correct_count} others. "
        f"The events are in {output_path}."
    )


def _run_command(*arguments: object) -> None:
    """Run a `lipreading` command in this process, so that TensorFlow is imported only once. Exit if it fails."""
    argv = [str(argument) for argument in arguments]
    print_message(f"\n$ lipreading {redact_urls(shlex.join(argv))}")
    program = click.get_current_context().find_root().command
    exit_code = program.main(argv, "lipreading", standalone_mode=False)
    if exit_code:
        sys.exit(exit_code)
