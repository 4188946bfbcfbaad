"""Measures the accuracy and speed of enrollment.

    python -m benchmarks.enrollment accuracy clips.csv --crop none [--tuning-recordings s1,s2,s3,s4] [--degrade]
    python -m benchmarks.enrollment grid GRID --speaker s4
    OMP_NUM_THREADS=1 python -m benchmarks.enrollment speed GRID

The manifest has the columns path, label and recording, and each recording has one clip of every phrase.
"""

import argparse
import csv
import itertools
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from lipreading.cli.output import print_table
from lipreading.config import FPS
from lipreading.enrollment.profile import Profile
from lipreading.features.loading import read_cube
from lipreading.inference.phrases.encoding import encode_clip
from lipreading.inference.phrases.matcher import DEFAULT_THRESHOLD, PhraseMatcher
from lipreading.inference.phrases.templates import build_template
from lipreading.inference.streaming.phrase_listener import PhraseListener
from lipreading.inference.tasks import create_predictor
from lipreading.media.open import open_frame_source

_OPEN_SET_FOLD_COUNT = 4  # Each fold leaves a quarter of the phrases out of the profile.
_MAX_COMBINATION_COUNT = 10
_GRID_UNITS_PER_FRAME = 1000

type Recordings = Sequence[Sequence[np.ndarray]]  # By recording and then by phrase.


def score_recordings(templates: Recordings, test_indices: Sequence[int], example_count: int) -> list[float]:
    """Return the percentages of correct phrases, of accepted enrolled phrases and of accepted unenrolled ones.

    Profiles are enrolled from `example_count` recordings, and tested on the other recordings in `test_indices`.
    """
    phrase_count = len(templates[0])
    combinations = list(itertools.combinations(range(len(templates)), example_count))
    order = np.random.default_rng(0).permutation(len(combinations))
    correct = []
    accepted: dict[bool, list[bool]] = {True: [], False: []}
    for enrolled in (combinations[index] for index in order[:_MAX_COMBINATION_COUNT]):
        queries = [item for index in test_indices if index not in enrolled for item in enumerate(templates[index])]
        for fold in (None, *range(_OPEN_SET_FOLD_COUNT)):
            phrases = [phrase for phrase in range(phrase_count) if phrase % _OPEN_SET_FOLD_COUNT != fold]
            matcher = PhraseMatcher([[templates[index][phrase] for index in enrolled] for phrase in phrases])
            for phrase, query in queries:
                probabilities = matcher.match(query).probabilities[:-1]
                is_correct = phrases[probabilities.argmax()] == phrase
                is_sure = probabilities.max() >= DEFAULT_THRESHOLD
                if fold is None:
                    correct.append(is_correct)
                else:
                    accepted[phrase in phrases].append(is_sure and (is_correct or phrase not in phrases))
    return [100 * float(np.mean(values)) for values in (correct, accepted[True], accepted[False])]


def degrade_crops(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return `pixels` as a poor webcam might record them: blurred, dim, noisy, and with an unsteady crop."""
    gain = random.uniform(0.2, 0.4)
    sigma = random.uniform(2, 3.5)
    height, width = pixels.shape[1:]
    transform = cv2.getRotationMatrix2D((width / 2, height / 2), 0, random.uniform(0.9, 1.1))
    offset = random.normal(0, 3, (2, 1))
    frames = []
    for crop in pixels.astype(np.float32):
        jittered = transform + np.pad(offset + random.normal(0, 0.7, (2, 1)), ((0, 0), (2, 0)))
        image = cv2.warpAffine(crop, jittered, (width, height), borderMode=cv2.BORDER_REPLICATE)
        noise = cv2.GaussianBlur(random.normal(0, 8, crop.shape), (0, 0), 1.5)
        frames.append(gain * cv2.GaussianBlur(image, (0, 0), sigma) + noise)
    return np.clip(frames, 0, 255).round().astype(np.uint8)


def read_grid_phrases(directory: Path, speaker: str, read_crops: Callable[[Path], np.ndarray]) -> Recordings:
    """Return two recordings of four-word phrases, each spliced from the start of a sentence and the end of another.

    No GRID speaker repeats a sentence.
    """
    starts = defaultdict(list)
    ends = defaultdict(list)
    for video in sorted((directory / speaker).glob("*.m*")):
        lines = (directory / "alignments" / speaker / f"{video.stem}.align").read_text().splitlines()
        words = [fields for fields in map(str.split, lines) if fields[2] not in ("sil", "sp")]
        bounds = [[int(value) // _GRID_UNITS_PER_FRAME for value in fields[:2]] for fields in words]
        starts[words[0][2], words[1][2]].append((video, slice(max(bounds[0][0] - 5, 0), bounds[1][1])))
        ends[words[4][2], words[5][2]].append((video, slice(bounds[4][0], bounds[5][1] + 8)))
    repeated = [[parts for parts in group.values() if len(parts) > 1] for group in (starts, ends)]
    return [
        [
            np.concatenate([read_crops(video)[frames] for video, frames in (start[take], end[take])])
            for start, end in zip(*repeated, strict=False)
        ]
        for take in range(2)
    ]


def _report_accuracy(profile: Profile, crops: Recordings, test_indices: Sequence[int], degrade: bool) -> None:
    model = profile.model
    random = np.random.default_rng(0)

    def create_template(pixels: np.ndarray) -> np.ndarray:
        pixels = degrade_crops(pixels, random) if degrade else pixels
        return build_template(encode_clip(model.encoder, pixels, model.metadata.cube))

    templates = [[create_template(pixels) for pixels in recording] for recording in crops]
    rows = [
        [count, len(crops[0]), *(f"{value:.1f}%" for value in score_recordings(templates, test_indices, count))]
        for count in (1, 3)
        if count < len(crops)
    ]
    print_table(["examples", "phrases", "correct", "enrolled accepted", "unenrolled accepted"], rows)


def _measure_accuracy(profile: Profile, arguments: argparse.Namespace) -> None:
    paths: dict[str, dict[str, Path]] = defaultdict(dict)
    with arguments.source.open(newline="") as file:
        for row in csv.DictReader(file):
            paths[row["recording"]][row["label"]] = arguments.source.parent / row["path"]
    settings = profile.cube_settings
    crops = [[read_cube(videos[label], None, settings).pixels for label in sorted(videos)] for videos in paths.values()]
    test_indices = [index for index, name in enumerate(paths) if name not in arguments.tuning_recordings.split(",")]
    _report_accuracy(profile, crops, test_indices, arguments.degrade)


def _measure_grid_accuracy(profile: Profile, arguments: argparse.Namespace) -> None:
    settings = profile.cube_settings
    crops = read_grid_phrases(arguments.source, arguments.speaker, lambda path: read_cube(path, None, settings).pixels)
    _report_accuracy(profile, crops, range(len(crops)), arguments.degrade)


def _measure_speed(profile: Profile, arguments: argparse.Namespace) -> None:
    """Time ten three-second GRID sentences, in a profile of 100 phrases with three examples each."""
    filler_video, *videos = sorted((arguments.source / "s1").glob("*.m*"))[::80][:11]
    filler = read_cube(filler_video, None, profile.cube_settings).pixels
    with profile.edit() as transaction:  # The cost of matching does not depend on what the examples show.
        for index, dropped_count in itertools.product(range(100 - len(videos)), range(3)):
            transaction.add_example(transaction.get_or_create_phrase(f"filler {index}"), filler[dropped_count:])
    adding_seconds = []
    cubes = []
    for video in videos:
        start_time = time.process_time()
        cubes.append(read_cube(video, None, profile.cube_settings))
        profile.add_example(video.stem, cubes[-1])
        adding_seconds.append(time.process_time() - start_time)
        for dropped_count in (1, 2):
            profile.add_example(video.stem, replace(cubes[-1], pixels=cubes[-1].pixels[dropped_count:]))

    predictor = create_predictor(profile.model)
    predictor.predict(cubes[0])
    answer_seconds = []
    for cube in cubes:
        start_time = time.process_time()
        predictor.predict(cube)
        answer_seconds.append(time.process_time() - start_time)
    delays = [delay for video in videos for delay in _measure_stream_delays(profile, video)]
    rows = [
        ["adding a phrase from its video", f"{statistics.median(adding_seconds):.2f}"],
        ["answering from a clip", f"{statistics.median(answer_seconds):.2f}"],
        ["answering in a stream, with the pause", f"{statistics.median(delays):.2f}"],
    ]
    print_table(["median, 100 phrases of 3 examples", "seconds"], rows)


def _measure_stream_delays(profile: Profile, video: Path) -> list[float]:
    """Return the time from each utterance's last lip movement to its answer, as if the frames arrived live."""
    with video.open("rb") as file, open_frame_source(file) as source:
        frames = [frame.gray.copy() for frame in source.iter_frames()]
    listener = PhraseListener(lambda: profile.model)
    clock = 0.0
    delays = []
    for index, frame in enumerate(frames + frames[-1:] * 2 * FPS):
        start_time = time.process_time()
        utterances = listener.add(frame)
        clock = max(clock, index / FPS) + time.process_time() - start_time
        delays += [clock - utterance.end for utterance in utterances]
    return delays


def main() -> None:
    measurements = {"accuracy": _measure_accuracy, "grid": _measure_grid_accuracy, "speed": _measure_speed}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("source", type=Path, help="A manifest, or the directory of GRID.")
    parser.add_argument("--encoder")
    parser.add_argument("--crop")
    parser.add_argument("--speaker", default="s4", help="The GRID speaker, whom the encoder should not have seen.")
    parser.add_argument("--tuning-recordings", default="", help="Recordings that are enrolled, but never tested.")
    parser.add_argument("--degrade", action="store_true", help="Blur, dim and shake every clip.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        profile = Profile.open_or_create(directory, arguments.encoder, arguments.crop)
        measurements[arguments.measurement](profile, arguments)


if __name__ == "__main__":
    main()
