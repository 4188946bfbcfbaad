"""Concatenates GRID sentences into talks with known word times, and injects the faults of real subtitles."""

import csv
import random
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from lipreading.config import FPS
from lipreading.media.audio_reader import SAMPLE_RATE, AudioReader

AAC_OPTIONS = {"aac_coder": "twoloop"}  # The default coder of FFmpeg 9.1 can enter an infinite loop on silence.
SENTENCE_SECONDS = 3

# The conditions of a sentence.
CLEAN = "clean"
INCORRECT_TEXT = "incorrect text"
SUBSTITUTED_WORD = "one substituted word"
# In these two conditions, the audio is paired with non-speech frames, which loop forward and backward. The first uses
# the third of a second with the least motion. The second uses the frames before speech, which may show a breath.
STILL_FACE = "over a still face"
PRE_SPEECH_FACE = "over a face before speech"
FAULTS = (INCORRECT_TEXT, STILL_FACE, SUBSTITUTED_WORD, PRE_SPEECH_FACE)

_MAX_CUE_OFFSET_SECONDS = 2.0
_STILL_FRAME_COUNT = 8
_LIP_ONSET_FRAME_COUNT = 8  # The lips may start to move this many frames before the first word.
_MAX_CENTER_ERROR_FRAMES = 3.001  # Three frames, plus a tolerance for rounding.


class Sentence(NamedTuple):
    video: Path
    words: list[tuple[str, float, float]]  # Each spoken word, with its start and end in seconds.
    condition: str = CLEAN
    replacement_words: tuple[str, ...] = ()  # The words of its cue, if they differ from the spoken words.
    shown_video: Path | None = None  # For a dub, the video whose frames replace those of `video`.

    @property
    def cue_words(self) -> list[str]:
        return list(self.replacement_words) or [word for word, _, _ in self.words]


class AlignmentCounts(NamedTuple):
    reference_count: int
    aligned_count: int
    accurate_count: int  # Aligned words that are correct, and centered within three frames of the reference.


def read_grid_sentences(manifest: Path, split: str) -> list[Sentence]:
    """Return the sentences of `split` in `manifest`, shuffled because adjacent ones differ by only one or two words."""
    sentences: dict[str, Sentence] = {}
    with manifest.open() as file:
        for row in csv.DictReader(file):
            if row["split"] == split:
                sentence = sentences.setdefault(row["path"], Sentence(manifest.parent / row["path"], []))
                sentence.words.append((row["label"], float(row["start"]), float(row["end"])))
    return random.Random(0).sample(list(sentences.values()), len(sentences))


def inject_faults(sentences: list[Sentence], interval: int) -> list[Sentence]:
    """Return a copy of `sentences` in which one in every `interval` has a fault, cycling through `FAULTS`."""
    rng = random.Random(0)
    result = list(sentences)
    for fault_index, sentence_index in enumerate(range(1, len(sentences), interval)):
        words = sentences[sentence_index].cue_words
        other_words = rng.choice([sentence.cue_words for sentence in sentences if sentence.cue_words != words])
        condition = FAULTS[fault_index % len(FAULTS)]
        replacement_words: tuple[str, ...] = ()
        if condition == INCORRECT_TEXT:
            replacement_words = tuple(other_words)
        elif condition == SUBSTITUTED_WORD:
            word_pairs = enumerate(zip(words, other_words, strict=False))
            word_index = rng.choice([index for index, (word, other_word) in word_pairs if word != other_word])
            replacement_words = (*words[:word_index], other_words[word_index], *words[word_index + 1 :])
        result[sentence_index] = sentences[sentence_index]._replace(
            condition=condition, replacement_words=replacement_words
        )
    return result


def count_aligned_words(sentences: list[Sentence], rows: list[dict[str, Any]], condition: str) -> AlignmentCounts:
    """Compare the aligned `rows` of a talk with those of its `sentences` that have `condition`.

    For `SUBSTITUTED_WORD`, only the substituted words are counted.
    """
    aligned_centers = {row["position"]: (row["start"] + row["end"]) / 2 for row in rows}
    reference_words = [
        (sentence.condition, cue_word == word, sentence_index * SENTENCE_SECONDS + (start + end) / 2)
        for sentence_index, sentence in enumerate(sentences)
        for cue_word, (word, start, end) in zip(sentence.cue_words, sentence.words, strict=True)
    ]
    reference_count = aligned_count = accurate_count = 0
    for position, (word_condition, is_correct, center) in enumerate(reference_words):
        if word_condition != condition or (condition == SUBSTITUTED_WORD and is_correct):
            continue
        reference_count += 1
        if position in aligned_centers:
            aligned_count += 1
            if is_correct and abs(aligned_centers[position] - center) * FPS <= _MAX_CENTER_ERROR_FRAMES:
                accurate_count += 1
    return AlignmentCounts(reference_count, aligned_count, accurate_count)


def write_talk(path: Path, sentences: list[Sentence]) -> Path:
    """Encode the concatenated `sentences` to `path`, and return `path`."""
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"}, width=360, height=288)
        audio_stream = container.add_stream("aac", SAMPLE_RATE, AAC_OPTIONS, layout="mono")
        for sentence_index, sentence in enumerate(sentences):
            start_seconds = sentence_index * SENTENCE_SECONDS
            for frame_index, pixels in enumerate(read_frames(sentence), start_seconds * FPS):
                video_frame = av.VideoFrame.from_ndarray(pixels, "yuv420p")
                video_frame.pts = frame_index
                video_frame.time_base = Fraction(1, FPS)
                container.mux(video_stream.encode(video_frame))
            audio_frame = av.AudioFrame.from_ndarray(_read_samples(sentence)[None], "s16", "mono")
            audio_frame.sample_rate = SAMPLE_RATE
            audio_frame.time_base = Fraction(1, SAMPLE_RATE)
            audio_frame.pts = start_seconds * SAMPLE_RATE
            container.mux(audio_stream.encode(audio_frame))
        container.mux([*video_stream.encode(), *audio_stream.encode()])
    return path


def repeat_talk(talk: Path, duration_seconds: int, repeat_count: int, output_path: Path) -> None:
    """Write the first `duration_seconds` of `talk` to `output_path` `repeat_count` times, without re-encoding."""
    with av.open(str(output_path), "w") as output, av.open(str(talk)) as template:
        output_streams = [output.add_stream_from_template(stream) for stream in template.streams]
        for offset_seconds in range(0, repeat_count * duration_seconds, duration_seconds):
            with av.open(str(talk)) as source:
                for packet in source.demux():
                    if not packet.stream or packet.pts is None or packet.dts is None:
                        continue
                    if 0 <= packet.pts * packet.time_base < duration_seconds:
                        offset_ticks = int(offset_seconds / packet.time_base)
                        packet.pts += offset_ticks
                        packet.dts += offset_ticks
                        packet.stream = output_streams[packet.stream.index]
                        output.mux(packet)


def write_subtitles(path: Path, sentences: list[Sentence]) -> None:
    """Write `sentences` as SRT cues that drift by up to two seconds, or as one line if `path` ends in .txt."""
    if path.suffix == ".txt":
        path.write_text(" ".join(word for sentence in sentences for word in sentence.cue_words))
        return
    cues = []
    for index, sentence in enumerate(sentences):
        offset_seconds = index * SENTENCE_SECONDS + _MAX_CUE_OFFSET_SECONDS * np.sin(index / 5)
        start = _format_timestamp(max(offset_seconds + sentence.words[0][1], 0))
        end = _format_timestamp(max(offset_seconds + sentence.words[-1][2], 0))
        cues.append(f"{index + 1}\n{start} --> {end}\n{' '.join(sentence.cue_words).capitalize()}.\n")
    path.write_text("\n".join(cues))


def _read_samples(sentence: Sentence) -> np.ndarray:
    """Return the audio of `sentence`, padded or truncated to `SENTENCE_SECONDS`."""
    sample_count = SENTENCE_SECONDS * SAMPLE_RATE
    with sentence.video.open("rb") as file, AudioReader(file) as reader:
        return np.concatenate([*reader.iter_samples(), np.zeros(sample_count, np.int16)])[:sample_count]


def read_frames(sentence: Sentence) -> list[np.ndarray]:
    """Return `SENTENCE_SECONDS` of YUV frames for `sentence`, according to its condition."""
    with av.open(str(sentence.shown_video or sentence.video)) as container:
        frames = [frame.to_ndarray(format="yuv420p") for frame in container.decode(video=0)]
    speech_start = round(sentence.words[0][1] * FPS)
    speech_end = round(sentence.words[-1][2] * FPS)
    frame_count = SENTENCE_SECONDS * FPS
    if sentence.condition == PRE_SPEECH_FACE:
        frames = frames[: max(speech_start - _LIP_ONSET_FRAME_COUNT, 2)]
    elif sentence.condition == STILL_FACE:
        starts = [
            *range(speech_start - _STILL_FRAME_COUNT + 1),
            *range(speech_end, len(frames) - _STILL_FRAME_COUNT + 1),
        ]
        windows = [frames[start : start + _STILL_FRAME_COUNT] for start in starts or [0]]
        frames = min(windows, key=lambda window: np.var(window, axis=0).mean())
    if sentence.condition in (PRE_SPEECH_FACE, STILL_FACE):
        frames = (frames + frames[::-1]) * frame_count
    return [frames[min(index, len(frames) - 1)] for index in range(frame_count)]


def _format_timestamp(seconds: float) -> str:
    return f"{seconds // 3600:02.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")
