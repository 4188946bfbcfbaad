"""Measures `listen` on the sentences of one split of `words.csv`, concatenated as a 360p video, and on a resting face.

Throughput is measured on one core. Latency is measured on a stream that is sent in real time.

    python -m benchmarks.listening DATA MODEL [--split test] [--keep DIRECTORY]
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import av
import cv2
import numpy as np

from benchmarks.measurement import LIPREADING, SINGLE_THREAD_ENVIRONMENT, measure_command
from benchmarks.speech_activity import build_idle_loop
from lipreading.config import FPS
from lipreading.inference.backends.registry import open_model
from lipreading.inference.results import Event
from lipreading.inference.streaming.matching import ReferenceWord, match_events
from lipreading.inference.streaming.recognizer import StreamingRecognizer, resolve_streaming_options
from lipreading.media.frame import Frame
from lipreading.media.video_reader import VideoReader
from lipreading.vision.landmarks.download import resolve_landmark_model

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SENTENCE_SECONDS = 3
_RESTING_SECONDS = 300
_RESTING_SECONDS_PER_VIDEO = 15
_STREAM_SECONDS = 40
_WARMUP_SECONDS = 5


def iter_source_frames(videos: Iterable[Path]) -> Iterator[Frame]:
    for video in videos:
        with video.open("rb") as file, VideoReader(file) as reader:
            yield from reader.read_frames(0, _SENTENCE_SECONDS * FPS)


def load_sentence_frames(video: Path) -> list[np.ndarray]:
    """Return the BGR frames of a GRID `video`, scaled and padded to 640×360."""
    frames = [cv2.resize(frame.to_bgr(), (450, 360)) for frame in iter_source_frames([video])]
    return [cv2.copyMakeBorder(frame, 0, 0, 95, 95, cv2.BORDER_REPLICATE) for frame in frames]


def iter_sentence_frames(videos: list[Path]) -> Iterator[np.ndarray]:
    return itertools.chain.from_iterable(map(load_sentence_frames, videos))


def iter_resting_frames(videos: list[Path]) -> Iterator[np.ndarray]:
    """Yield a loop of the frames without speech from each of `videos`."""
    for video in videos:
        idle_loop = build_idle_loop(np.array(load_sentence_frames(video)))
        yield from itertools.islice(itertools.cycle(idle_loop), _RESTING_SECONDS_PER_VIDEO * FPS)


def encode_video(frames: Iterable[np.ndarray], target: str | IO[bytes], live: bool = False) -> None:
    """Encode BGR `frames` to `target` as MP4, or if `live`, as low-latency MPEG-TS."""
    codec_options = {"preset": "veryfast"}
    if live:
        codec_options["tune"] = "zerolatency"
    with av.open(target, "w", format="mpegts" if live else "mp4", options={"flush_packets": "1"}) as output:
        stream = output.add_stream("libx264", FPS, options=codec_options, width=640, height=360)
        for frame in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        output.mux(stream.encode())


def run_listen(model: Path, video: Path, *options: str) -> tuple[list[Event], float]:
    """Return the events of `listen` on `video`, and the wall time of the command in seconds."""
    measurement = measure_command(*LIPREADING, "listen", model, video, *options, env=SINGLE_THREAD_ENVIRONMENT)
    return [Event.from_json(json.loads(line)) for line in measurement.stdout.splitlines()], measurement.wall_seconds


def spot_digits_in_source_frames(model_path: Path, videos: list[Path]) -> list[Event]:
    """Return the digit events in the concatenated frames of `videos`, without re-encoding them."""
    model = open_model(model_path)
    options = resolve_streaming_options(model.metadata, _DIGITS)
    recognizer = StreamingRecognizer(model, resolve_landmark_model(model.metadata.cube, None), options)
    return list(recognizer.recognize(iter_source_frames(videos)))


def measure_latencies(model: Path, videos: list[Path], references: list[ReferenceWord]) -> list[float]:
    """Return the seconds from the end of each detected word to its event, excluding the warm-up period."""
    command = [*LIPREADING, "listen", str(model), "-"]
    frames = list(itertools.islice(iter_sentence_frames(videos), _STREAM_SECONDS * FPS))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        start_time = time.monotonic()

        def iter_real_time_frames() -> Iterator[np.ndarray]:
            for index, frame in enumerate(frames):
                time.sleep(max(start_time + index / FPS - time.monotonic(), 0))
                yield frame

        def send_frames() -> None:
            assert process.stdin
            with process.stdin, suppress(BrokenPipeError):
                encode_video(iter_real_time_frames(), process.stdin, live=True)

        threading.Thread(target=send_frames).start()
        assert process.stdout
        arrival_times = {Event.from_json(json.loads(line)): time.monotonic() - start_time for line in process.stdout}
    matches = match_events(arrival_times, references)
    return [arrival_times[event] - word.end for event, word in matches.items() if word.end > _WARMUP_SECONDS]


def read_references(grid_directory: Path, split: str) -> tuple[list[Path], list[ReferenceWord]]:
    """Return the videos of `split`, and their words with times in the concatenated video."""
    with (grid_directory / "words.csv").open() as manifest:
        rows = [row for row in csv.DictReader(manifest) if row["split"] == split]
    paths = dict.fromkeys(row["path"] for row in rows)
    offsets = {path: _SENTENCE_SECONDS * index for index, path in enumerate(paths)}
    references = []
    for row in rows:
        offset = offsets[row["path"]]
        references.append(ReferenceWord(row["label"], offset + float(row["start"]), offset + float(row["end"])))
    return [grid_directory / path for path in paths], references


def report_keyword_spotting(model: Path, video: Path, duration_seconds: int, references: list[ReferenceWord]) -> None:
    all_words = {reference.word for reference in references}
    for name, words in (("digits", _DIGITS), ("all words", all_words)):
        events, wall_seconds = run_listen(model, video, "--words", ",".join(words))
        reference_count = sum(reference.word in words for reference in references)
        hit_count = len(match_events(events, references))
        print(
            f"{name}: {hit_count} of {reference_count} detected ({hit_count / reference_count:.1%}), and "
            f"{len(events) - hit_count} false alarms in {duration_seconds} s, at "
            f"{duration_seconds / wall_seconds:.1f} times real time"
        )


def report_resting_face(model: Path, video: Path) -> None:
    events, wall_seconds = run_listen(model, video)
    digit_count = sum(event.word in _DIGITS for event in events)
    print(
        f"a resting face: {len(events)} events in {_RESTING_SECONDS} s, {digit_count} digits, at "
        f"{_RESTING_SECONDS / wall_seconds:.1f} times real time"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path, help="a directory that caches the encoded videos")
    arguments = parser.parse_args()
    videos, references = read_references(arguments.data / "grid", arguments.split)
    with tempfile.TemporaryDirectory() as temp_directory:
        video_directory = arguments.keep or Path(temp_directory)
        speech_video = video_directory / f"{arguments.split}-joined.mp4"
        resting_video = video_directory / f"{arguments.split}-still.mp4"
        if not resting_video.exists():
            encode_video(iter_sentence_frames(videos), str(speech_video))
            encode_video(itertools.islice(iter_resting_frames(videos), _RESTING_SECONDS * FPS), str(resting_video))
        latencies = measure_latencies(arguments.model, videos, references)
        print(f"latency: median {np.median(latencies):.2f} s, max {max(latencies):.2f} s, of {len(latencies)} words")

        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        report_keyword_spotting(arguments.model, speech_video, _SENTENCE_SECONDS * len(videos), references)
        events = spot_digits_in_source_frames(arguments.model, videos)
        hit_count = len(match_events(events, references))
        print(f"digits, without re-encoding: {hit_count} detected, and {len(events) - hit_count} false alarms")
        report_resting_face(arguments.model, resting_video)


if __name__ == "__main__":
    main()
