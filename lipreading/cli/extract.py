"""`lipreading extract`, which jobs/extract.py also runs under spark-submit."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from lipreading.cli.job_output import print_job_summary, run_with_progress
from lipreading.cli.options import define_command
from lipreading.cli.output import NO_FACE_HINT, format_names, json_option, print_json
from lipreading.stages.config import ExtractConfig

if TYPE_CHECKING:
    from lipreading.stages.results import Extracted


@define_command(ExtractConfig, short_help="Extract lip cubes from videos into a dataset.")
@click.argument("source")
@click.argument("dataset")
@json_option
def extract(source: str, dataset: str, as_json: bool, **options: Any) -> None:
    """Extract the clips of SOURCE, a corpus directory or CSV manifest, into DATASET.

    Rerun the command to resume after an interruption, or to add new clips. Unspecified settings are inherited from
    DATASET.
    """
    config = ExtractConfig(**options)
    from lipreading.stages.extract import run_extract_job

    run_job = partial(run_extract_job, source, dataset, config)
    with run_with_progress(run_job, _iter_warnings, title="Extracting", unit="clips", as_json=as_json) as result:
        _print_result(result, dataset, as_json)


def _print_result(result: Extracted, dataset: str, as_json: bool) -> None:
    from lipreading.storage.location import Location

    if as_json:
        print_json(result.to_json())
        return
    details = {
        "Of those extracted, only relabeled": result.relabelled,
        "Of those extracted, skipped instead if their video's hash is unchanged": result.to_check,
        "Labels changed by --relabel": result.corrected,
        "Stored cubes replaced, because their video, times or options changed": result.replaced,
        "Pruned": result.pruned,
        "Excluded by this run or an earlier one": result.excluded,
        "Cubes removed because they are excluded": result.removed,
        "Cubes that are no longer listed, which remain until --prune": result.unlisted,
    }
    print_job_summary(result, result.extracted, details, verb="extract", past_tense="Extracted", unit="clips")
    if result.rejected and not result.dry_run:
        click.echo(f"`lipreading status {Location.parse(dataset)}` lists the reject reasons.")


def _iter_warnings(result: Extracted) -> Iterator[str]:
    from lipreading.quality.leakage import format_leaks
    from lipreading.quality.speech_length import format_long_speech_warning

    if result.re_paired:
        pairs = ", ".join(f"{speaker} with {directory}" for speaker, directory in result.re_paired.items())
        yield f"Some alignment directories are misnamed, so videos were re-paired by their sentences: {pairs}."
    if result.ignored_videos:
        yield (
            f"{result.ignored_videos:,} videos have no label directory or alignment, such as {result.ignored_example}."
        )
    if result.empty_folders:
        yield (
            "These label directories contain no video, so the corpus may be partially unpacked: "
            f"{format_names(result.empty_folders)}."
        )
    if result.picture_folders and not result.fps and (result.extracted or result.rejected):
        yield "Image sequences are read at 25 fps, or 15 fps for MIRACL-VC1. If that is incorrect, rerun with --fps."
    if result.too_few:
        names = format_names(f"{word} ({clip_count})" for word, clip_count in result.too_few.items())
        yield f"Omitted by --min-clips: {names}."
    if result.unknown_ids:
        yield f"These ids match no clip: {format_names(result.unknown_ids)}. `lipreading status --clips` lists the ids."
    if result.replaced_corrections:
        yield (
            "These clips keep their label from --relabel, although their video has changed: "
            f"{format_names(result.replaced_corrections)}. If it is another recording, undo that with an empty label."
        )
    if result.split_by_time:
        yield (
            "Split by time within a recording, because there is no other recording for validation: "
            f"{format_names(result.split_by_time)}. Their scores will be optimistic."
        )
    if result.longest_speech_seconds:
        yield format_long_speech_warning(result.long_speech, result.longest_speech_seconds)
    if result.mostly_faceless:
        yield NO_FACE_HINT
    yield from format_leaks(result.leaks)
