"""`lipreading predict`. jobs/predict.py also runs it, with --table, under spark-submit."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from lipreading.cli.job_output import print_job_summary, run_with_progress
from lipreading.cli.options import define_command
from lipreading.cli.output import escape_text, json_option, print_json, print_message, print_table
from lipreading.config import Modality
from lipreading.errors import Rejected, redact_urls
from lipreading.stages.config import InferenceConfig, PredictConfig
from lipreading.text.timestamps import parse_timestamp

if TYPE_CHECKING:
    from lipreading.features.cube import Cube
    from lipreading.inference.results import InferenceResult
    from lipreading.stages.results import Predicted
    from lipreading.storage.location import Location

_SHARED_OPTIONS = (*InferenceConfig.get_option_specs(), "hang_seconds")
_TABLE_ONLY_OPTIONS = tuple(name for name in PredictConfig.get_option_specs() if name not in _SHARED_OPTIONS)
_VIDEO_ONLY_OPTIONS = ("at", "duration", "top", "crops")


@define_command(PredictConfig, short_help="Predict the word or the sentence in each video.")
@click.argument("model")
@click.argument("videos", metavar="VIDEO...", nargs=-1, required=True)
@click.option(
    "--at",
    type=parse_timestamp,
    metavar="SECONDS",
    help="The timestamp of the word's midpoint.  [default: detected from lip motion]",
)
@click.option(
    "--duration",
    type=parse_timestamp,
    metavar="SECONDS",
    help="The word's duration, for a model that uses word boundaries.",
)
@click.option("--top", type=click.IntRange(1), default=5, help="The number of words to show for each video.")
@click.option("--crops", metavar="FILE", help="Write the model's input frames to this .png or .gif file.")
@click.option("--table", metavar="TABLE", help="Run batch inference on a directory or manifest, into this table.")
@json_option
def predict(
    model: str,
    videos: tuple[str, ...],
    at: float | None,
    duration: float | None,
    top: int,
    crops: str | None,
    table: str | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Rank the words of MODEL for each VIDEO or directory of numbered images, and report when the model abstains.
    A sentence model prints the transcript, with each word's time and probability.

    MODEL is a run, an export or a profile. Only a run requires TensorFlow, and it starts much more slowly.

    With --table, VIDEO is one SOURCE: a directory of videos, or a CSV manifest. Rerun the command to resume after an
    interruption, or to add new videos. --listen, --words and the execution options except --hang-seconds require
    --table.
    """
    if table is not None:
        _validate_not_specified(_VIDEO_ONLY_OPTIONS, "cannot be combined with --table")
        if len(videos) > 1:
            message = f"--table takes one SOURCE (a directory, a manifest or a video), got {len(videos)}."
            raise click.UsageError(message, click.get_current_context())
        _predict_table(model, videos[0], table, PredictConfig(**options), as_json)
        return 0
    _validate_not_specified(_TABLE_ONLY_OPTIONS, "requires --table")
    config = PredictConfig(**{name: options[name] for name in _SHARED_OPTIONS})
    return _predict_videos(model, videos, config, at=at, duration=duration, top=top, crops=crops, as_json=as_json)


def _validate_not_specified(names: tuple[str, ...], problem: str) -> None:
    """Raise a usage error if the command line has an option in `names`.

    Values from --config are ignored, because its [predict] section applies both with and without --table.
    """
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {problem}.", context)


def _predict_table(model: str, source: str, table: str, config: PredictConfig, as_json: bool) -> None:
    from lipreading.stages.predict import run_predict_job

    with run_with_progress(
        partial(run_predict_job, model, source, table, config),
        _get_warnings,
        title="Listening" if config.listen else "Predicting",
        unit="videos" if config.listen else "clips",
        as_json=as_json,
    ) as result:
        _print_table_result(result, table, as_json)


def _print_table_result(result: Predicted, table: str, as_json: bool) -> None:
    from lipreading.storage.location import Location

    if as_json:
        print_json(result.to_json())
        return
    details = {
        "New rows": result.new_rows,
        "New rejects": result.new_rejects,
        "Rows pruned": result.pruned,
        "Rows that are no longer listed, which remain until --prune": result.unlisted,
    }
    print_job_summary(result, result.done, details, verb="process", past_tense="Processed", unit="videos")
    if not result.dry_run:
        click.echo(f"`lipreading status {Location.parse(table)}` summarizes the table.")


def _get_warnings(result: Predicted) -> list[str]:
    return [result.caveat] if result.caveat else []


def _predict_videos(
    model: str,
    videos: tuple[str, ...],
    config: PredictConfig,
    *,
    at: float | None,
    duration: float | None,
    top: int,
    crops: str | None,
    as_json: bool,
) -> int:
    """Print the prediction for each of `videos`. Return the exit code, which is 1 if any video was rejected."""
    from lipreading.inference.abstention import OOD_HINT, AbstentionReason
    from lipreading.inference.predictor import LipReader
    from lipreading.stages.isolated_extraction import iter_sandboxed_cubes

    crops_file = _parse_crops_path(crops) if crops else None
    predictor = LipReader(model, threshold=config.threshold, grammar=config.grammar).predictor
    metadata = predictor.metadata
    predictor.validate_word_options(at, duration)
    if metadata.caveat:
        print_message(metadata.caveat)
    cubes = iter_sandboxed_cubes(
        videos,
        at=at,
        settings=metadata.cube,
        landmarks=config.landmarks,
        fps=config.fps,
        timeout_seconds=config.hang_seconds,
        modality=metadata.modality,
    )
    records: list[dict[str, Any]] = []
    samples = []
    has_rejects = False
    has_ood_speaker = False
    with closing(cubes):
        for path, cube in zip(map(redact_urls, videos), cubes, strict=True):
            if isinstance(cube, Rejected):
                has_rejects = True
                records.append({"path": path, "error": str(cube)})
                if not as_json:
                    print_message(escape_text(f"Error: {path}: {cube}"))
                continue
            result = predictor.predict(cube, duration)
            has_ood_speaker |= result.doubt == AbstentionReason.OUT_OF_DISTRIBUTION
            records.append({"path": path, **result.to_json(top)})
            if crops_file:
                samples.append((path, result, cube))
            if not as_json:
                _print_result(path, result, top)
                if metadata.modality is Modality.AUDIO_VISUAL:
                    _print_missing_input(path, cube)
    if has_ood_speaker:
        print_message(f"At least one speaker is out of distribution for this model. {OOD_HINT}")
    if as_json:
        print_json({"videos": records, "uses": metadata.input_labels})
    elif metadata.auxiliary_inputs:
        print_message(f"This model uses {' and '.join(metadata.input_labels)}, which a silent video does not have.")
    if crops_file and samples:
        _write_crops(samples, crops_file)
    return int(has_rejects)


def _print_result(path: str, result: InferenceResult, top: int) -> None:
    click.echo(escape_text(result.format_heading(path)).rstrip())
    rows = result.format_rows(top)
    if rows:
        print_table(rows[0], rows[1:], text_column_count=2)


def _print_missing_input(path: str, cube: Cube) -> None:
    if not cube.pixels.any():
        print_message(escape_text(f"{path} shows no speaker's mouth, so only its audio was read."))
    elif cube.audio is None:
        print_message(escape_text(f"{path} has no audio, so only the lips were read."))


def _parse_crops_path(path: str) -> Location:
    from lipreading.review.contact_sheet import parse_image_path  # Importing Matplotlib takes half a second.

    return parse_image_path(path, "--crops", ".gif")


def _write_crops(samples: list[tuple[str, InferenceResult, Cube]], output_file: Location) -> None:
    from lipreading.review.contact_sheet import ContactSheetRow, write_animation, write_contact_sheet

    rows = [
        ContactSheetRow(
            title="not sure" if result.doubt else result.text,
            details=[path, f"at {cube.time:.2f} s"],
            frames=cube.pixels,
        )
        for path, result, cube in samples
    ]
    if output_file.name.lower().endswith(".gif"):
        write_animation(rows, output_file)
    else:
        write_contact_sheet(rows, output_file)
