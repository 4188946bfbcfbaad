"""`lipreading align`, which jobs/align.py also runs under spark-submit."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from lipreading.cli.job_output import print_job_summary, run_with_progress
from lipreading.cli.options import define_command
from lipreading.cli.output import json_option, print_json
from lipreading.errors import RejectReason
from lipreading.stages.config import AlignConfig

if TYPE_CHECKING:
    from lipreading.stages.results import Aligned


@define_command(AlignConfig, short_help="Compute word timestamps from videos and their subtitles.")
@click.argument("source")
@click.argument("table")
@json_option
def align(source: str, table: str, as_json: bool, **options: Any) -> None:
    """Align the words of the videos in SOURCE, a directory, CSV manifest or video, into TABLE, an input of `extract`.

    A video's text is a sidecar file of the same name (subtitles, a transcript or word timestamps), or its subtitle
    track. Rerun the command to resume after an interruption, or to add new videos. Unspecified options are inherited
    from TABLE.
    """
    config = AlignConfig(**options)
    from lipreading.stages.align import run_align_job

    run_job = partial(run_align_job, source, table, config)
    with run_with_progress(run_job, _iter_warnings, title="Aligning", unit="videos", as_json=as_json) as result:
        _print_result(result, table, as_json)


def _print_result(result: Aligned, table: str, as_json: bool) -> None:
    from lipreading.storage.location import Location

    if as_json:
        print_json(result.to_json())
        return
    details = {
        "New words": result.new_words,
        "Videos whose audio-video offset was corrected": sum(map(bool, result.av_offsets.values())),
        "Videos with too little speech to check audio-video sync": len(result.av_unmeasured),
        "Rows pruned": result.pruned,
        "Words of videos that are no longer listed, which remain until --prune": result.unlisted,
    }
    print_job_summary(result, result.done, details, verb="align", past_tense="Aligned", unit="videos")
    if not result.dry_run:
        click.echo(f"`lipreading status {Location.parse(table)}` lists the most frequent words and the omitted ones.")


def _iter_warnings(result: Aligned) -> Iterator[str]:
    from lipreading.stages.align import WORD_TIMESTAMPS_HINT

    if RejectReason.NO_TEXT in result.reasons:
        yield "Some videos have no text. Add subtitle files with the same base name, or add --transcribe."
    if RejectReason.OTHER_LANGUAGE in result.reasons:
        yield f"Some videos are not in English, the only language that can be aligned. {WORD_TIMESTAMPS_HINT}"
    if RejectReason.OUT_OF_SYNC in result.reasons:
        yield "In some videos, the speech is in sync with no face. They are dubbed, or their audio is over 0.6 s off."
    if RejectReason.NO_FACE in result.reasons:
        yield "No face was detected in some videos. If they show only a mouth, add --no-check-lips."
