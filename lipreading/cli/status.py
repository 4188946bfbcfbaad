"""`lipreading status`."""

import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from lipreading.cli.output import NO_FACE_HINT, format_names, json_option, print_json, print_table
from lipreading.config import CubeSettings, TaskType
from lipreading.corpus.clip import SPLITS
from lipreading.errors import CorruptDataError

if TYPE_CHECKING:
    from lipreading.table.snapshot import Table

type Summary = dict[str, Any]  # As returned by `lipreading.quality.statistics`, and printed by --json.

_MAX_WORD_ROWS = 60


class _TaskFormat(NamedTuple):
    """The parts of a dataset's summary that depend on its task."""

    sample_noun: str
    iter_duration_messages: Callable[[Summary], Iterator[str]]
    reports_missing_words: bool  # Whether every word is a class, and so needs clips in train and val.


@click.command(short_help="Summarize a dataset or a table.")
@click.argument("dataset")
@click.option("--verify", is_flag=True, help="Also verify every checksum, and exit with 1 if a shard is corrupt.")
@click.option("--clips", is_flag=True, help="List every clip with its id, as CSV, instead of the summary.")
@json_option
def status(dataset: str, verify: bool, clips: bool, as_json: bool) -> None:
    """Print the cubes of DATASET by split and word, its rejects by reason, and data quality warnings.

    For a TABLE of `align`, print its most frequent words, omitted words and rejects.
    For a TABLE of `predict`, print its words, abstentions and rejects, and its top-1 accuracy if it has labels.
    """
    from lipreading.datasets.alignments import AlignmentTable
    from lipreading.datasets.cubes import Dataset
    from lipreading.datasets.predictions import PredictionTable
    from lipreading.quality import statistics
    from lipreading.storage.location import Location

    location = Location.parse(dataset)
    table: Table = PredictionTable.find(location) or AlignmentTable.find(location) or Dataset.open(dataset)
    verification: dict[str, Any] = {}
    if verify:
        _verify_table(table, as_json)
        verification = {"damaged": []}
    if clips:
        _print_clips(table, verification, as_json)
        return
    handlers: dict[type, tuple[Callable[[Any], Summary], Callable[[Summary], None]]] = {
        Dataset: (statistics.summarize_dataset, _print_dataset_summary),
        PredictionTable: (statistics.summarize_predictions, _print_prediction_summary),
        AlignmentTable: (statistics.summarize_alignments, _print_alignment_summary),
    }
    summarize, print_summary = handlers[type(table)]
    summary = table.read_with_retry(summarize)
    if as_json:
        print_json(summary | verification)
        return
    print_summary(summary)
    if verify:
        click.echo("\nEvery shard is intact.")


def _verify_table(table: Table, as_json: bool) -> None:
    """Raise `CorruptDataError` if `table` has a corrupt shard or an orphan file. With `as_json`, list them first."""
    errors, orphans = table.verify()
    if as_json and (errors or orphans.unknown or orphans.copies):
        problems = [{"path": error.path, "problem": error.problem} for error in errors]
        print_json({"damaged": problems, "unknown": orphans.unknown, "stray": orphans.copies})
    if errors:
        other_lines = "".join(f"{error.path} {error.problem}.\n" for error in errors[1:])
        raise CorruptDataError(f"{other_lines}{errors[0]}")
    if orphans.unknown:
        raise CorruptDataError(
            f"{orphans.unknown[0]} is not in the {table.display_name}'s log. Move it out of the {table.display_name}."
        )
    if orphans.copies:
        example = min(orphans.copies, key=lambda path: path.startswith("_"))  # Prefer a data file to an index file.
        raise CorruptDataError(
            f"{example} is a replaced shard or a copy of one, so other Parquet readers may read duplicate rows.\n"
            f"Run `lipreading {table.command}` again to quarantine it."
        )


def _print_clips(table: Table, verification: dict[str, Any], as_json: bool) -> None:
    from lipreading.quality.query import list_clip_states
    from lipreading.utils.tabular import iter_row_tuples, write_csv

    clips = table.read_with_retry(list_clip_states)
    if as_json:
        print_json({"clips": clips.to_pylist(), **verification})
    else:
        write_csv(sys.stdout, clips.column_names, iter_row_tuples(clips), line_terminator="\n")


def _print_dataset_summary(summary: Summary) -> None:
    settings = CubeSettings.from_json(summary["settings"])
    task_format = _TASK_FORMATS[settings.task_type] if summary["labeled"] else _UNLABELED_FORMAT
    heading = f"{summary['cubes']:,} {task_format.sample_noun}"
    if summary["labeled"]:
        heading += f" of {len(summary['words']):,} words"
    if summary["audio"]:
        heading += " with audio"
    if summary["kept"] is not None:
        heading += f", {summary['kept']:.2%} of the clips"
    click.echo(heading)
    frame_count = "N" if settings.is_variable_length else settings.frames
    click.echo(
        f"{frame_count}x{settings.height}x{settings.width}, {settings.crop} crop of the {settings.region}, "
        f"gamma {settings.gamma:g}; {summary['bytes'] / 1e6:,.1f} MB in {summary['shards']:,} shards"
    )
    if summary["labeled"]:
        click.echo()
        rows = [[word, *split_counts.values()] for word, split_counts in summary["words"].items()]
        totals = [sum(split_counts[split] for split_counts in summary["words"].values()) for split in SPLITS]
        _print_word_counts(["word", *SPLITS], rows, totals)
    _print_rejects(summary, unit="clips")
    for message in _iter_dataset_messages(summary, task_format):
        click.echo(f"\n{message}")


def _print_prediction_summary(summary: Summary) -> None:
    from lipreading.inference.abstention import OOD_HINT, AbstentionReason

    settings = summary["settings"]
    unit = "events" if settings["listen"] else "clips"
    click.echo(f"{summary['rows']:,} {unit} of {summary['videos']:,} videos")
    click.echo(f"Predicted with {summary['model']}, at a threshold of {settings['threshold']:g}\n")
    _print_word_counts(["word", "sure"], [list(item) for item in summary["words"].items()], [summary["sure"]])
    if summary["doubts"]:
        click.echo()
        print_table(["not sure", "clips"], list(summary["doubts"].items()))
    _print_rejects(summary, unit="clips")
    if summary["labelled"]:
        click.echo(
            f"\nTop-1 is {summary['top1']:.2%} on the {summary['labelled']:,} clips labeled with the model's words."
        )
    if summary["doubts"].get(AbstentionReason.OUT_OF_DISTRIBUTION, 0) > summary["sure"]:
        click.echo(f"\nMost of these speakers are out of distribution for the model. {OOD_HINT}")


def _print_alignment_summary(summary: Summary) -> None:
    heading = f"{summary['rows']:,} words from {summary['videos']:,} videos"
    if summary["model_labelled"]:
        heading += f", {summary['model_labelled']:,} of them model-labelled"
    click.echo(f"{heading}\n")
    rows = [list(item) for item in summary["words"].items()]
    _print_word_counts(["most frequent words", "clips"], rows, [summary["rows"]])
    if summary["min_clips"]:
        click.echo()
        rows = [[row["min_clips"], row["words"], row["clips"]] for row in summary["min_clips"]]
        print_table(["extract --min-clips", "words", "clips"], rows, text_column_count=0)
    if summary["left_out"]:
        click.echo()
        print_table(["omitted", "words"], list(summary["left_out"].items()))
    _print_rejects(summary, unit="videos")


def _print_word_counts(headers: list[str], rows: list[list[Any]], totals: list[int]) -> None:
    visible_rows = rows[:_MAX_WORD_ROWS]
    if len(rows) > _MAX_WORD_ROWS:
        visible_rows.append([f"({len(rows) - _MAX_WORD_ROWS} more; --json lists all)", *[""] * len(totals)])
    print_table(headers, [*visible_rows, ["(all)", *totals]])


def _print_rejects(summary: Summary, unit: str) -> None:
    if not summary["rejects"]:
        return
    rows = []
    for reason, examples in summary["reject_examples"].items():
        leading_cells = [reason, summary["rejects"][reason]]
        for example in examples:
            rows.append([*leading_cells, f"{example['source']}: {example['detail']}"])
            leading_cells = ["", ""]
    click.echo()
    print_table(["rejected", unit, "for example"], rows, text_column_count=3)


def _iter_dataset_messages(summary: Summary, task_format: _TaskFormat) -> Iterator[str]:
    """Yield the statistics and data quality warnings that follow the tables of a dataset's summary."""
    from lipreading.quality.leakage import Leak, format_leaks

    if summary["mostly_faceless"]:
        yield NO_FACE_HINT
    yield from format_leaks([Leak.from_json(leak) for leak in summary["leaks"]])
    yield from task_format.iter_duration_messages(summary)
    if summary["still_lips"]:
        examples = ", ".join(
            f"{row['label']!r} in {row['source']!r}" if row["label"] else repr(row["source"])
            for row in summary["still_examples"]
        )
        yield (f"{summary['still_lips']:,} cubes have no lip motion, such as {examples}. `preview --still` shows them.")
    if summary["with_filled_frames"]:
        yield f"Cubes that repeat a frame where face tracking was lost: {summary['with_filled_frames']:,}."
    expected_splits = SPLITS if summary["labeled"] else ("train", "val")
    empty_splits = [split for split in expected_splits if not summary["splits"][split]]
    if summary["cubes"] and empty_splits:
        yield f"There are no {' or '.join(empty_splits)} clips."
    if task_format.reports_missing_words:
        for split in ("train", "val"):
            missing_words = summary["words_without"][split]
            if summary["splits"][split] and missing_words:
                yield f"These words have no {split} clips, and need more recordings: {format_names(missing_words)}."
    if summary["excluded"]:
        yield f"{summary['excluded']:,} ids are excluded. `status --clips` lists them."


def _iter_word_duration_messages(summary: Summary) -> Iterator[str]:
    seconds = summary["word_seconds"]
    if seconds:
        message = (
            f"Words last {seconds['min']:.2f} to {seconds['max']:.2f} s, with a median of {seconds['median']:.2f} s."
        )
        if seconds["longer_than_window"]:
            message += (
                f" {seconds['longer_than_window']:,} are longer than the window;"
                f" --frames {seconds['frames_to_hold_all']} would cover them all."
            )
        yield message


def _iter_sentence_duration_messages(summary: Summary) -> Iterator[str]:
    sentences = summary["sentences"]
    if sentences:
        splits = ", ".join(f"{clip_count:,} {split}" for split, clip_count in summary["splits"].items())
        seconds = sentences["seconds"]
        yield (
            f"Sentences: {splits}. They last {seconds['min']:.1f} to {seconds['max']:.1f} s, "
            f"and {seconds['total']:,.0f} s in total. {sentences['timed']:,} have word timestamps."
        )


def _iter_segment_duration_messages(summary: Summary) -> Iterator[str]:
    if summary["cubes"]:
        split_counts = ", ".join(f"{count:,} {split}" for split, count in summary["splits"].items() if count)
        yield f"Segments: {split_counts}. They last {summary['sentences']['seconds']['total']:,.0f} s in total."


_UNLABELED_FORMAT = _TaskFormat(
    sample_noun="unlabeled segments",
    iter_duration_messages=_iter_segment_duration_messages,
    reports_missing_words=False,
)
_TASK_FORMATS = {
    TaskType.CLASSIFICATION: _TaskFormat("cubes", _iter_word_duration_messages, reports_missing_words=True),
    TaskType.TRANSCRIPTION: _TaskFormat("sentences", _iter_sentence_duration_messages, reports_missing_words=False),
}
