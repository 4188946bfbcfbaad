"""Measures the word error rate and the speed of `predict` and `listen` with an exported sentence model.

The inputs are the whole videos of a split of `words.csv`. The commands run on one core, and start-up time is included.

    python -m benchmarks.sentences DATA EXPORT [--split test]
"""

import argparse
import csv
import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.listening import encode_video, iter_resting_frames, load_sentence_frames, run_listen
from benchmarks.measurement import LIPREADING, SINGLE_THREAD_ENVIRONMENT, measure_command
from lipreading.cli.output import print_table
from trainer.metrics.edit_distance import compute_edit_distance

type References = dict[Path, list[str]]  # The spoken words of each video.

_GRAMMAR_ARGUMENTS = ("--grammar", str(Path(__file__).parent.parent / "docs" / "grid.jsgf"))
_SECONDS_PER_SENTENCE = 3
_SECONDS_PER_IDLE_VIDEO = 15
_IDLE_VIDEO_COUNT = 8


def read_references(grid_directory: Path, split: str) -> References:
    references = defaultdict[Path, list[str]](list)
    with (grid_directory / "words.csv").open() as file:
        for row in csv.DictReader(file):
            if row["split"] == split:
                references[grid_directory / row["path"]].append(row["label"])
    return references


def measure_predict(export: Path, references: References, options: tuple[str, ...]) -> list[str]:
    """Return the formatted word error rate and speed of `predict` with `options` on each video of `references`."""
    command = (*LIPREADING, "predict", export, *references, *options, "--json")
    measurement = measure_command(*command, env=SINGLE_THREAD_ENVIRONMENT)
    hypotheses = [video["text"].split() for video in json.loads(measurement.stdout)["videos"]]
    error_count = sum(map(compute_edit_distance, references.values(), hypotheses, strict=True))
    return _format_cells(references, error_count, measurement.wall_seconds)


def measure_listen(export: Path, references: References, video: Path, options: tuple[str, ...]) -> list[str]:
    """Return the formatted word error rate and speed of `listen` on `video`, the concatenation of `references`."""
    events, wall_seconds = run_listen(export, video, *options)
    reference_words = [word for words in references.values() for word in words]
    error_count = compute_edit_distance(reference_words, [event.word for event in events])
    return _format_cells(references, error_count, wall_seconds)


def _format_cells(references: References, error_count: int, wall_seconds: float) -> list[str]:
    word_count = sum(map(len, references.values()))
    return [f"{error_count / word_count:.1%}", f"{_SECONDS_PER_SENTENCE * len(references) / wall_seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("export", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    export = arguments.export
    references = read_references(arguments.data / "grid", arguments.split)
    rows = []
    with tempfile.TemporaryDirectory() as temp_directory:
        speech_video = Path(temp_directory, "speech.mp4")
        idle_video = Path(temp_directory, "idle.mp4")
        encode_video((frame for video in references for frame in load_sentence_frames(video)), str(speech_video))
        encode_video(iter_resting_frames(list(references)[:_IDLE_VIDEO_COUNT]), str(idle_video))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        for suffix, options in (("", ()), (" --grammar", _GRAMMAR_ARGUMENTS)):
            rows.append([f"predict{suffix}", *measure_predict(export, references, options)])
            rows.append([f"listen{suffix}, at 360p", *measure_listen(export, references, speech_video, options)])
        events, wall_seconds = run_listen(export, idle_video)
        speed = _SECONDS_PER_IDLE_VIDEO * _IDLE_VIDEO_COUNT / wall_seconds
        rows.append(["listen, without speech", f"{len(events)} words", f"{speed:.1f}"])
    print_table([f"{len(references)} sentences", "WER", "times real time"], rows)


if __name__ == "__main__":
    main()
