"""Terminal output. Results go to stdout, and progress and messages go to stderr."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import click

from lipreading.utils.formatting import format_truncated_list

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
NO_FACE_HINT = (
    "Nearly every clip was rejected as no_face. "
    "If the videos show only a mouth, extract into a new directory with --crop none."
)
INTERRUPTED_EXIT_CODE = 130  # By shell convention, 128 + SIGINT.
_LOG_INTERVAL_SECONDS = 20
_MAX_LISTED_NAMES = 10
_MAX_NAME_LENGTH = 80


def print_message(message: str) -> None:
    """Print `message` to stderr."""
    # Look up sys.stderr on each call: a live progress bar replaces it, in order to redraw itself below the text.
    print(message, file=sys.stderr, flush=True)


def print_json(result: dict[str, Any]) -> None:
    click.echo(json.dumps(result))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_column_count: int = 1) -> None:
    """Print `rows` under `headers`. The first `text_column_count` columns align left, and the others right."""
    from rich.cells import cell_len  # Importing rich.table instead would add 40 ms to `status` and `predict`.

    lines = [[escape_text(cell) for cell in row] for row in (headers, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for column_index, cell in enumerate(line):
            padding = " " * (widths[column_index] - cell_len(cell))
            cells.append(cell + padding if column_index < text_column_count else padding + cell)
        click.echo("  ".join(cells).rstrip())


def escape_text(value: object) -> str:
    """Return `value` as text with control characters escaped, so that a label or path cannot control the terminal."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_names(names: Iterable[str]) -> str:
    """Return the first few `names`, escaped and comma-separated, followed by the count of the others."""
    escaped = [escape_text(name)[:_MAX_NAME_LENGTH] for name in names]
    text = format_truncated_list(escaped, _MAX_LISTED_NAMES)
    return f"{text}, which --json lists" if len(escaped) > _MAX_LISTED_NAMES else text


@contextmanager
def show_progress(title: str, unit: str) -> Iterator[Callable[..., None]]:
    """Show a progress bar, and yield the function `update(completed, total, detail="")`.

    If stderr is not a terminal, a line is logged periodically instead.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    progress = Progress(
        SpinnerColumn(),
        title,
        BarColumn(),
        MofNCompleteColumn(),
        unit,
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
        refresh_per_second=4,
    )
    task_id = progress.add_task("", total=None)
    first_update: tuple[float, int] | None = None
    last_log_time = time.monotonic()

    def update(completed: int, total: int, detail: str = "") -> None:
        nonlocal first_update, last_log_time
        now = time.monotonic()
        first_update = first_update or (now, completed)
        start_time, initial_count = first_update
        if completed > initial_count:
            remaining_seconds = round((total - completed) * (now - start_time) / (completed - initial_count))
            detail = f"{timedelta(seconds=remaining_seconds)} left  {detail}".rstrip()
        progress.update(task_id, completed=completed, total=total, description=detail)
        if progress.disable and now - last_log_time >= _LOG_INTERVAL_SECONDS:
            print_message(f"{title}: {completed:,} of {total:,} {unit}  {detail}".rstrip())
            last_log_time = now

    with progress:
        yield update
