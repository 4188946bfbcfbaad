"""Measures how `align` handles audio-video offsets, dubs, silent faces, wrong subtitles, head turns and side lighting.

    python -m benchmarks.av_sync DATA [--speakers s4,s30,s33] [--talks 2]

Each talk joins ten GRID sentences of one speaker. The thresholds were chosen on s1, s2, s3 and s26.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.talks import (
    CLEAN,
    PRE_SPEECH_FACE,
    SENTENCE_SECONDS,
    STILL_FACE,
    Sentence,
    count_aligned_words,
    read_frames,
    read_grid_sentences,
    write_talk,
)
from lipreading.alignment.av_sync import ACOUSTIC_FRAMES_PER_SAMPLE, SAMPLES_PER_SECOND
from lipreading.alignment.lip_check import match_speakers, read_envelope
from lipreading.alignment.sphinx import SphinxDecoder
from lipreading.audio.envelope import AudioEnvelope, compute_envelope
from lipreading.cli.output import print_table
from lipreading.config import FPS, SAMPLE_RATE
from lipreading.corpus.clip import Clip
from lipreading.corpus.segmentation import segment_clips
from lipreading.media.array_source import ArraySource
from lipreading.media.open import open_audio_reader
from lipreading.stages.config import DEFAULT_MIN_CONFIDENCE
from lipreading.stages.word_timing import TimedWords, align_cues
from lipreading.text.transcript import Cue
from lipreading.vision.landmarks.download import find_landmark_model
from lipreading.vision.landmarks.registry import load_landmarker
from lipreading.vision.lip_tracks import LipTrack, track_lips

_SENTENCES_PER_TALK = 10
_OFFSETS_PER_TALK = 20
_MAX_OFFSET_ERROR_SECONDS = 2 / FPS

type Distortion = Callable[[np.ndarray, int], np.ndarray]  # (image, frame index) -> image
type Result = tuple[str, int, int]  # A row's name, and the numerator and denominator to add to it.


def light_from_side(image: np.ndarray, index: int) -> np.ndarray:
    """Return `image` with a brightness that falls from 100% to 15% across its central third."""
    gains = np.clip(np.linspace(-0.7, 1.85, image.shape[1]), 0.15, 1)
    return (image * gains).astype(np.uint8)


def turn_head(image: np.ndarray, index: int) -> np.ndarray:
    """Return `image` as if on a cylinder that turns by up to 20 degrees each way, every 1.5 seconds."""
    height, width = image.shape
    y, x = np.mgrid[:height, :width].astype(np.float32)
    radius = width / 4
    depth = np.sqrt(np.maximum(radius**2 - (x - width / 2) ** 2, 0))
    angle = float(np.radians(20) * np.sin(2 * np.pi * index / FPS / 1.5))
    return cv2.remap(image, x + angle * depth, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def read_tracks(video: Path, distort: Distortion | None = None) -> list[LipTrack]:
    with video.open("rb") as file, open_audio_reader(file) as reader:
        images = [frame.gray.copy() for frame in reader.iter_frames()]
    if distort:
        images = [distort(image, index) for index, image in enumerate(images)]
    return track_images(images)


def track_images(images: list[np.ndarray]) -> list[LipTrack]:
    landmarker = load_landmarker("dlib", find_landmark_model("dlib", None))
    samples = range(int(len(images) / FPS * SAMPLES_PER_SECOND))
    return track_lips(ArraySource(images, FPS), landmarker, samples, exhaustive=True)


def count_kept(tracks: list[LipTrack], envelope: AudioEnvelope, times: list[float]) -> tuple[int, int]:
    return sum(not match.reject_reason for match in match_speakers(tracks, envelope, times).matches), len(times)


def measure_offsets(name: str, video: Path, tracks: list[LipTrack], times: list[float]) -> Iterator[Result]:
    """Yield whether each of several random offsets of the audio of `video` is corrected."""
    with video.open("rb") as file, open_audio_reader(file) as reader:
        samples = np.concatenate(list(reader.iter_samples()))
    rng = random.Random(video.name)
    for _ in range(_OFFSETS_PER_TALK):
        offset = rng.uniform(-0.5, 0.5)
        shift = round(offset * SAMPLE_RATE)
        envelope = compute_envelope([np.pad(samples, (max(shift, 0), 0))[max(-shift, 0) :]], ACOUSTIC_FRAMES_PER_SAMPLE)
        measured = match_speakers(tracks, envelope, [time + offset for time in times if time + offset > 0]).av_offset
        yield f"{name}: offsets corrected", abs((measured or 0) - offset) <= _MAX_OFFSET_ERROR_SECONDS, 1


def measure_distortions(name: str, video: Path, envelope: AudioEnvelope, times: list[float]) -> Iterator[Result]:
    for condition, distort in {"side lighting": light_from_side, "head turns": turn_head}.items():
        yield f"{name}: words kept with {condition}", *count_kept(read_tracks(video, distort), envelope, times)


def measure_loops(sentences: list[Sentence], envelope: AudioEnvelope, times: list[float]) -> Iterator[Result]:
    """Replace the video of every second sentence with a loop of non-speech frames, and count its kept words."""
    for condition in (STILL_FACE, PRE_SPEECH_FACE):
        images = [
            pixels[: len(pixels) * 2 // 3]  # The luma plane.
            for index, sentence in enumerate(sentences)
            for pixels in read_frames(sentence._replace(condition=condition) if index % 2 else sentence)
        ]
        for time, match in zip(times, match_speakers(track_images(images), envelope, times).matches, strict=True):
            if time // SENTENCE_SECONDS % 2:
                yield f"GRID: words kept {condition}", not match.reject_reason, 1


def align_talk(video: Path, decoder: SphinxDecoder, lines: list[list[str]]) -> TimedWords:
    cues = [
        Cue(" ".join(line), index * SENTENCE_SECONDS, (index + 1) * SENTENCE_SECONDS)
        for index, line in enumerate(lines)
    ]
    with video.open("rb") as file:
        return align_cues(file, decoder, cues, DEFAULT_MIN_CONFIDENCE)


def build_sentences(timed_words: TimedWords) -> list[Clip]:
    positions = {-1, *(word.position for word in timed_words.words)}
    clips = [
        Clip(
            source="",
            path="",
            label=word.word,
            start=word.start,
            end=word.end,
            follows_gap=word.position - 1 not in positions or word.position in timed_words.after_unlabeled_speech,
            precedes_gap=word.position in timed_words.before_unlabeled_speech,
        )
        for word in timed_words.words
    ]
    return segment_clips(clips)


def measure_omissions(video: Path, decoder: SphinxDecoder, sentences: list[Sentence]) -> Iterator[Result]:
    """Omit a random word from each cue, and yield whether a sentence that lacks it covers its midpoint."""
    rng = random.Random(video.name)
    omitted_indices = [rng.randrange(len(sentence.words)) for sentence in sentences]
    lines = [
        sentence.cue_words[:index] + sentence.cue_words[index + 1 :]
        for sentence, index in zip(sentences, omitted_indices, strict=True)
    ]
    clips = build_sentences(align_talk(video, decoder, lines))
    spans = [((clip.start or 0) - clip.margins[0], (clip.end or 0) + clip.margins[1]) for clip in clips]
    for sentence_index, (sentence, index) in enumerate(zip(sentences, omitted_indices, strict=True)):
        midpoint = sentence_index * SENTENCE_SECONDS + sum(sentence.words[index][1:]) / 2
        yield "GRID: sentences that lack an omitted word", any(start < midpoint < end for start, end in spans), 1


def measure_substitutions(video: Path, decoder: SphinxDecoder, sentences: list[Sentence]) -> Iterator[Result]:
    """Replace a random word of each cue with another sentence's word at that index, and count the aligned ones."""
    rng = random.Random(video.name)
    lines = [sentence.cue_words for sentence in sentences]
    substituted_positions = set()
    for line_index, line in enumerate(lines):
        replacements = {(index, word) for other in sentences for index, word in enumerate(other.cue_words)}
        index, word = rng.choice(sorted(replacements - set(enumerate(line))))
        line[index] = word
        substituted_positions.add(sum(map(len, lines[:line_index])) + index)
    aligned_positions = {word.position for word in align_talk(video, decoder, lines).words}
    yield "GRID: substituted words that are aligned", len(substituted_positions & aligned_positions), len(lines)


def measure_grid(talks: dict[Path, list[Sentence]]) -> Iterator[Result]:
    decoder = SphinxDecoder()
    recordings = []
    for video, sentences in talks.items():
        timed_words = align_talk(video, decoder, [sentence.cue_words for sentence in sentences])
        times = [word.midpoint for word in timed_words.words]
        tracks = read_tracks(video)
        with video.open("rb") as file:
            envelope = read_envelope(file)
        recordings.append((tracks, envelope, times))
        rows = [
            {**word.to_row(), "start": word.start - match.av_offset, "end": word.end - match.av_offset}
            for word, match in zip(timed_words.words, match_speakers(tracks, envelope, times).matches, strict=True)
            if not match.reject_reason
        ]
        counts = count_aligned_words(sentences, rows, CLEAN)
        yield "GRID: words kept and accurate", counts.accurate_count, counts.reference_count
        labels = [clip.label.split() for clip in build_sentences(timed_words)]
        yield "GRID: aligned words that are in a sentence", sum(map(len, labels)), len(times)
        yield "GRID: complete sentences", sum(sentence.cue_words in labels for sentence in sentences), len(sentences)
        yield from measure_offsets("GRID", video, tracks, times)
        yield from measure_omissions(video, decoder, sentences)
        yield from measure_substitutions(video, decoder, sentences)
        yield from measure_loops(sentences, envelope, times)
        yield from measure_distortions("GRID", video, envelope, times)
    for index, (_, envelope, times) in enumerate(recordings):
        for tracks, _, _ in recordings[:index] + recordings[index + 1 :]:
            yield "GRID: words kept from a dub", *count_kept(tracks, envelope, times)


def measure_natural_talks(directory: Path) -> Iterator[Result]:
    """Yield the results for the videos in `directory`. They have no text, so every 0.3 s of speech is one word."""
    for video in sorted(directory.glob("*.mp4")):
        with video.open("rb") as file:
            envelope = read_envelope(file)
        times = (np.flatnonzero(envelope.is_speech[::30]) * 0.3).tolist()
        tracks = read_tracks(video)
        yield "talks: words kept", *count_kept(tracks, envelope, times)
        yield from measure_offsets("talks", video, tracks, times)
        yield from measure_distortions("talks", video, envelope, times)


def write_talks(grid: Path, speakers: list[str], talk_count: int, directory: Path) -> dict[Path, list[Sentence]]:
    sentences_by_speaker = defaultdict(list)
    for split in ("train", "val", "test"):
        for sentence in read_grid_sentences(grid / "speakers.csv", split):
            sentences_by_speaker[sentence.video.parent.name].append(sentence)
    talks = {}
    for speaker in speakers:
        for index in range(min(talk_count, len(sentences_by_speaker[speaker]) // _SENTENCES_PER_TALK)):
            sentences = sentences_by_speaker[speaker][index * _SENTENCES_PER_TALK : (index + 1) * _SENTENCES_PER_TALK]
            talks[write_talk(directory / f"{speaker}-{index}.mp4", sentences)] = sentences
    return talks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--speakers", default="s4,s30,s33")
    parser.add_argument("--talks", type=int, default=2, help="The maximum number of talks of each speaker.")
    arguments = parser.parse_args()
    counts = Counter[str]()
    totals = Counter[str]()
    with tempfile.TemporaryDirectory() as directory:
        talks = write_talks(arguments.data / "grid", arguments.speakers.split(","), arguments.talks, Path(directory))
        for name, count, total in (*measure_grid(talks), *measure_natural_talks(arguments.data / "talks")):
            counts[name] += count
            totals[name] += total
    rows = [[name, counts[name], total, f"{counts[name] / total:.1%}"] for name, total in totals.items()]
    print_table(["measure", "count", "of", "rate"], rows, text_column_count=1)


if __name__ == "__main__":
    main()
