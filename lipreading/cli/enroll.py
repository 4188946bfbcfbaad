"""`lipreading enroll`, which stores a few examples of each phrase in a profile."""

from typing import TYPE_CHECKING, Any

import click

from lipreading.cli.options import define_command
from lipreading.cli.output import escape_text, json_option, print_json, print_message, show_progress
from lipreading.enrollment.config import EnrollConfig
from lipreading.errors import RejectReason

if TYPE_CHECKING:
    from lipreading.enrollment.results import Enrolled

_MAX_PRINTED_PAIRS = 10


@define_command(EnrollConfig, short_help="Store a few examples of each phrase in a profile, without training.")
@click.argument("source")
@click.argument("profile")
@json_option
def enroll(source: str, profile: str, as_json: bool, **options: Any) -> int:
    """Store the examples of SOURCE in the directory PROFILE, which is then a MODEL for predict, listen and serve.

    SOURCE has a directory of videos for each phrase, or is a CSV manifest with the columns path and label. A phrase
    may be in any language, and last up to 10 s. SOURCE may also be a profile, or a .zip file that the app saved.

    Rerun the command after changing SOURCE: it adds and removes only what changed there. The exit code is 1 if a clip
    was rejected.
    """
    from lipreading.enrollment.job import run_enroll_job

    with show_progress("Enrolling", "clips") as update_progress:
        result = run_enroll_job(source, profile, EnrollConfig(**options), update_progress)
    for reject in result.rejects:
        print_message(escape_text(f"Error: {reject.path}: {reject.reason}: {reject.detail}"))
    if not result.examples and any(reject.reason == RejectReason.NO_FACE for reject in result.rejects):
        print_message("If the videos show only a mouth, add --crop none.")
    if as_json:
        print_json(result.to_json())
    else:
        _print_summary(result)
    return int(bool(result.rejects))


def _print_summary(result: Enrolled) -> None:
    click.echo(
        f"Added {result.added:,}, removed {result.removed:,}, kept {result.unchanged:,} "
        f"and rejected {len(result.rejects):,} examples."
    )
    click.echo(f"Phrases: {result.phrases:,}\nExamples: {result.examples:,}")
    for pair in result.similar[:_MAX_PRINTED_PAIRS]:
        first, second = pair.phrases
        click.echo(escape_text(f'"{first}" and "{second}" look alike. Reword one of them, or add examples of both.'))
    if len(result.similar) > _MAX_PRINTED_PAIRS:
        click.echo(f"--json lists all {len(result.similar):,} pairs that look alike.")
