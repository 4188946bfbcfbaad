"""Measures the recall, accuracy and cost of `align` on talks that are concatenated from GRID sentences.

python -m benchmarks.aligning GRID [--only accuracy|cost|training|training-on-talks] [--work-directory DIRECTORY]
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.measurement import LIPREADING, Measurement, measure_command
from benchmarks.talks import (
    CLEAN,
    FAULTS,
    SENTENCE_SECONDS,
    Sentence,
    count_aligned_words,
    inject_faults,
    read_grid_sentences,
    repeat_talk,
    write_subtitles,
    write_talk,
)
from lipreading.cli.output import print_table
from lipreading.datasets.alignments import AlignmentTable

# The aligner's thresholds were tuned on this many train sentences of words.csv, and on those of speakers.csv.
_TUNING_SENTENCE_COUNT = 150
_SHORT_TALK_SECONDS = 360
_LONG_TALK_REPEAT_COUNT = 10
_SENTENCES_PER_TRAINING_TALK = 100
_SINGLE_CORE_OPTIONS = ["--master", "local[1]"]


def measure_accuracy(grid: Path, work_directory: Path) -> None:
    """Print the fraction of words that are aligned, and aligned accurately, for each talk and condition."""
    held_out = read_grid_sentences(grid / "words.csv", "test") + read_grid_sentences(grid / "words.csv", "val")
    other_speakers = read_grid_sentences(grid / "speakers.csv", "test")
    other_speakers.sort(key=lambda sentence: sentence.video.parent)
    faulty = inject_faults(read_grid_sentences(grid / "words.csv", "train")[_TUNING_SENTENCE_COUNT:], interval=3)
    talks = {
        "speaker-1.srt": held_out,
        "two-others.srt": other_speakers,
        "transcript.txt": held_out,
        "faulty.srt": faulty,
    }
    for name, sentences in talks.items():
        _write_talk_if_missing(work_directory / "accuracy" / name, sentences)
    with tempfile.TemporaryDirectory() as table:
        _run_align(work_directory / "accuracy", Path(table))
        words = AlignmentTable.open(table).read_columns("words", ["source", "position", "start", "end"]).to_pylist()

    rows = []
    for name, sentences in talks.items():
        talk_words = [word for word in words if Path(word["source"]).stem == Path(name).stem]
        for condition in (CLEAN, *FAULTS):
            reference_count, aligned_count, accurate_count = count_aligned_words(sentences, talk_words, condition)
            if not reference_count:
                continue
            recall = precision = ""
            if condition == CLEAN:
                recall = f"{accurate_count / reference_count:.1%}"
                precision = f"{accurate_count / max(aligned_count, 1):.1%}"
            rows.append([name, condition, reference_count, f"{aligned_count / reference_count:.1%}", recall, precision])
    print_table(["talk", "condition", "words", "aligned", "recall", "precision"], rows, text_column_count=2)


def measure_cost(grid: Path, work_directory: Path) -> None:
    """Print the throughput and peak memory of `align` on a 6-minute talk and a 60-minute talk."""
    sentences = read_grid_sentences(grid / "words.csv", "train")[: _SHORT_TALK_SECONDS // SENTENCE_SECONDS]
    short_directory = work_directory / "6-minutes"
    long_directory = work_directory / "60-minutes"
    _write_talk_if_missing(short_directory / "talk.srt", sentences)
    long_directory.mkdir(exist_ok=True)
    repeat_talk(short_directory / "talk.mp4", _SHORT_TALK_SECONDS, _LONG_TALK_REPEAT_COUNT, long_directory / "talk.mp4")
    write_subtitles(long_directory / "talk.srt", sentences * _LONG_TALK_REPEAT_COUNT)

    rows = []
    for minutes, directory in ((6, short_directory), (60, long_directory)):
        with tempfile.TemporaryDirectory() as table:
            measurement = _run_align(directory, Path(table))
        word_count = json.loads(measurement.stdout)["new_words"]
        throughput = minutes * 60 / measurement.process_cpu_seconds
        peak_megabytes = [round(measurement.peak_megabytes[role]) for role in ("executor", "driver")]
        rows.append([minutes, word_count, f"{throughput:.1f}", *peak_megabytes])
    headers = ["minutes", "words", "video seconds per CPU second", "executor MB", "driver MB"]
    print_table(headers, rows, text_column_count=0)


def train_on_aligned_times(grid: Path, work_directory: Path) -> None:
    """Train on the original GRID videos with the aligned word times, and print the test accuracy."""
    sentences = _align_train_split(grid, work_directory)
    words = AlignmentTable.open(work_directory / "words").read_columns("words", ["source", "word", "start", "end"])
    train_rows = []
    for word in words.to_pylist():
        sentence_index = int((word["start"] + word["end"]) / 2 // SENTENCE_SECONDS)
        video = sentences[int(Path(word["source"]).stem) + sentence_index].video.absolute()
        start = max(word["start"] - sentence_index * SENTENCE_SECONDS, 0)
        end = max(word["end"] - sentence_index * SENTENCE_SECONDS, 0)
        train_rows.append(f"{video},{word['word']},train,{start:.2f},{end:.2f},s1")
    manifest = _write_manifest(grid, work_directory / "aligned.csv", train_rows)
    _train_and_evaluate(work_directory / "aligned-times-run", manifest)


def train_on_talks(grid: Path, work_directory: Path) -> None:
    """Train on the concatenated talks, and print the test accuracy.

    Unlike the val and test videos, the talks are re-encoded and have a scene cut every 3 seconds.
    """
    _align_train_split(grid, work_directory)
    held_out_manifest = _write_manifest(grid, work_directory / "held-out.csv", [])
    _train_and_evaluate(work_directory / "talks-run", work_directory / "words", held_out_manifest)


def _align_train_split(grid: Path, work_directory: Path) -> list[Sentence]:
    """Align the train split into the table `work_directory / "words"`, and return its sentences.

    Each talk is named after the index of its first sentence.
    """
    sentences = read_grid_sentences(grid / "words.csv", "train")
    talks_directory = work_directory / "training-talks"
    for offset in range(0, len(sentences), _SENTENCES_PER_TRAINING_TALK):
        talk_sentences = sentences[offset : offset + _SENTENCES_PER_TRAINING_TALK]
        _write_talk_if_missing(talks_directory / "train" / f"{offset}.srt", talk_sentences)
    _run_align(talks_directory, work_directory / "words")
    return sentences


def _write_manifest(grid: Path, path: Path, train_rows: list[str]) -> Path:
    """Write `train_rows` and GRID's val and test rows, with their original times, to `path`. Return `path`."""
    header, *rows = (grid / "words.csv").read_text().splitlines()
    held_out_rows = [f"{grid.absolute()}/{row}" for row in rows if ",train," not in row]
    path.write_text("\n".join([header, *train_rows, *held_out_rows]))
    return path


def _train_and_evaluate(output_directory: Path, *sources: Path) -> None:
    dataset = output_directory / "dataset"
    run_directory = output_directory / "run"
    for source in sources:
        measure_command(*LIPREADING, "extract", source, dataset, *_SINGLE_CORE_OPTIONS)
    measure_command(*LIPREADING, "train", dataset, run_directory, "--epochs", 10)
    metrics = json.loads(measure_command(*LIPREADING, "evaluate", run_directory, dataset, "--json").stdout)
    click.echo(f"Top-1 accuracy on the test split: {metrics['top1']:.1%}")


def _write_talk_if_missing(text_path: Path, sentences: list[Sentence]) -> None:
    """Write the video and the text of a talk. `text_path` is written last, so it marks the talk as complete."""
    if not text_path.exists():
        text_path.parent.mkdir(parents=True, exist_ok=True)
        write_talk(text_path.with_suffix(".mp4"), sentences)
        write_subtitles(text_path, sentences)


def _run_align(source: Path, table: Path) -> Measurement:
    return measure_command(*LIPREADING, "align", source, table, *_SINGLE_CORE_OPTIONS, "--json", watch_memory=True)


_BENCHMARKS: dict[str, Callable[[Path, Path], None]] = {
    "accuracy": measure_accuracy,
    "cost": measure_cost,
    "training": train_on_aligned_times,
    "training-on-talks": train_on_talks,
}


@click.command(help=__doc__)
@click.argument("grid", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(list(_BENCHMARKS)), multiple=True, default=["accuracy", "cost"])
@click.option("--work-directory", type=click.Path(path_type=Path), help="Cache the generated talks in this directory.")
def main(grid: Path, only: tuple[str, ...], work_directory: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        for name in only:
            _BENCHMARKS[name](grid, work_directory or Path(temp_directory))


if __name__ == "__main__":
    main()
