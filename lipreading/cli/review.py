"""`lipreading review` and `lipreading preview`, which visualize a dataset's clips."""

import click

from lipreading.cli.output import json_option, print_json, print_message, show_progress
from lipreading.corpus.clip import SPLITS
from lipreading.errors import redact_urls


@click.command(short_help="Write an HTML page for reviewing clips and marking them for exclusion.")
@click.argument("dataset")
@click.option("--out", metavar="FILE", default="review.html", help="The HTML file to write.")
@click.option(
    "--run",
    metavar="MODEL",
    help="A run or an export. Clips whose prediction differs from their label are shown first.",
)
@click.option("--words-table", metavar="TABLE", help="The path of the `align` table, if it has moved since extraction.")
@click.option("--words", metavar="WHICH", help="Show only these words: a,b or @file or first:100 or every:2.")
@click.option("--speaker", help="Show only this speaker.")
@click.option("--split", type=click.Choice(SPLITS), help="Show only this split.")
@click.option(
    "--clips", type=click.IntRange(1), default=6000, help="The maximum number of clips. A larger dataset is sampled."
)
@json_option
def review(
    dataset: str,
    out: str,
    run: str | None,
    words_table: str | None,
    words: str | None,
    speaker: str | None,
    split: str | None,
    clips: int,
    as_json: bool,
) -> None:
    """Write a self-contained HTML page that plays the cubes of DATASET, with flagged clips first. It needs no server.

    On the page, X marks a clip as bad, and S saves the marks as a file for `extract --exclude`.
    """
    from lipreading.datasets.cubes import Dataset
    from lipreading.inference.backends.registry import open_model
    from lipreading.quality.query import ClipFilter
    from lipreading.review.page import ReviewConfig, write_review
    from lipreading.storage.arguments import parse_output_file

    output_file = parse_output_file(out, "--out", (".html", ".htm"))
    table = Dataset.open(dataset)
    model = open_model(run) if run else None
    if model and model.metadata.caveat:
        print_message(model.metadata.caveat)
    config = ReviewConfig(
        clip_filter=ClipFilter(words=words, speaker=speaker, split=split),
        max_clip_count=clips,
        model=model,
        alignment_table_path=words_table,
    )
    result = table.read_with_retry(lambda snapshot: write_review(snapshot, output_file, config, show_progress))
    for message in (*result.warnings, result.format_summary()):
        print_message(message)
    if as_json:
        print_json({"page": str(output_file), "bytes": output_file.get_size(), **result.to_json()})
    else:
        click.echo(output_file)


@click.command(short_help="Draw a contact sheet of cubes or rejects.")
@click.argument("dataset")
@click.option("--out", metavar="FILE", default="sheet.png", help="The image file to write.")
@click.option("--word", help="Show only this word, or the sentences that contain it.")
@click.option("--clip", help="Show only this clip_id, or the clips with this value in the `source` column.")
@click.option("--split", type=click.Choice(SPLITS), help="Show only this split.")
@click.option("--still", is_flag=True, help="Show only cubes without lip motion.")
@click.option("--rejects", is_flag=True, help="Show only rejected clips, as frames of their videos.")
@click.option("--source", help="The path of the corpus, if it has moved since extraction.")
@click.option("--rows", type=click.IntRange(1, 200), default=12, help="The number of cubes to show.")
def preview(
    dataset: str,
    out: str,
    word: str | None,
    clip: str | None,
    split: str | None,
    still: bool,
    rejects: bool,
    source: str | None,
    rows: int,
) -> None:
    """Draw cubes of DATASET, one per row, followed by the source frames of a few rejected clips."""
    from lipreading.datasets.cubes import Dataset
    from lipreading.review.contact_sheet import parse_image_path, write_contact_sheet
    from lipreading.review.preview import PreviewConfig, build_preview_rows

    output_file = parse_image_path(out, "--out")
    config = PreviewConfig(word=word, clip=clip, split=split, still_only=still, rejects_only=rejects, row_count=rows)
    sheet_rows = Dataset.open(dataset).read_with_retry(lambda snapshot: build_preview_rows(snapshot, config, source))
    write_contact_sheet(sheet_rows, output_file)
    click.echo(redact_urls(out))
