"""Synthetic recordings with speech from espeak-ng and a rendered face."""

import io
import shutil
import subprocess
from functools import cache
from typing import NamedTuple

import av
import numpy as np

from tests.support.videos import render_speaker, render_still_face, save_video

SAMPLE_RATE = 16000
LINES = [
    "the weather was cold and windy this morning",
    "please bring seven yellow boxes to the station",
    "my brother plays music in a small garden",
    "nobody knows which river runs under the bridge",
    "several children found money behind the school",
    "we should finish painting before the summer holiday",
]


class Speech(NamedTuple):
    samples: np.ndarray  # int16
    spans: list[tuple[float, float]]  # The start and end of each line, in seconds.

    @property
    def seconds(self):
        return len(self.samples) / SAMPLE_RATE


@cache
def _synthesize_line(line):
    assert shutil.which("espeak-ng"), "These tests need espeak-ng. Install it with apt or brew."
    wave = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", line], capture_output=True, check=True)
    with av.open(io.BytesIO(wave.stdout)) as container:
        resampler = av.AudioResampler("s16", "mono", SAMPLE_RATE)
        blocks = [block.to_ndarray()[0] for frame in container.decode(audio=0) for block in resampler.resample(frame)]
    samples = np.concatenate(blocks)
    return samples[: np.flatnonzero(abs(samples) > 100)[-1]]


def synthesize_speech(lines, pause=0.8):
    parts = []
    spans = []
    silence = np.zeros(round(pause * SAMPLE_RATE), np.int16)
    for line in lines:
        start = (sum(map(len, parts)) + len(silence)) / SAMPLE_RATE
        parts += [silence, _synthesize_line(line)]
        spans.append((start, start + len(parts[-1]) / SAMPLE_RATE))
    return Speech(np.concatenate([*parts, silence]), spans)


@cache
def _render_speech_frame(step):
    return render_speaker(step / 25, ("down", "open")[step // 10], at=0.2 + step // 10 * 0.4)


def save_talk(path, speech, still_lines=(), has_audio=True, **options):
    """Save a video whose lips move during each line of `speech`, except the indices in `still_lines`."""
    still_frame = render_still_face(seed=1)
    spans = [span for index, span in enumerate(speech.spans) if index not in still_lines]

    def render_scene(time):
        return (
            _render_speech_frame(round(time * 25) % 20)
            if any(start - 0.1 < time < end + 0.1 for start, end in spans)
            else still_frame
        )

    path.parent.mkdir(parents=True, exist_ok=True)
    audio = (lambda times: speech.samples[: len(times)] / 2**15) if has_audio else None
    return save_video(path, render_scene, seconds=speech.seconds, audio=audio, **options)


def format_srt(lines, spans, delay=0.0):
    def format_timestamp(seconds):
        return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")

    cues = enumerate(zip(lines, spans, strict=False), 1)
    return "".join(
        f"{n}\n{format_timestamp(start + delay)} --> {format_timestamp(end + delay)}\n{line}\n\n"
        for n, (line, (start, end)) in cues
    )


def format_textgrid(tiers):
    """Return `tiers`, which maps names to lists of (start, end, text), in Praat's long format."""
    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\nxmin = 0\nxmax = 99\ntiers? <exists>\n'
    text += f"size = {len(tiers)}\nitem []:\n"
    for index, (name, intervals) in enumerate(tiers.items(), 1):
        text += f' item [{index}]:\n  class = "IntervalTier"\n  name = "{name}"\n  xmin = 0\n  xmax = 99\n'
        text += f"  intervals: size = {len(intervals)}\n"
        for n, (start, end, label) in enumerate(intervals, 1):
            text += f'  intervals [{n}]:\n   xmin = {start}\n   xmax = {end}\n   text = "{label}"\n'
    return text


def add_subtitle_track(video, subtitles, target, language):
    """Remux `video` to the Matroska file `target`, with `subtitles` as a track."""
    file = io.BytesIO(subtitles.encode())
    with av.open(str(video)) as source, av.open(file, format="srt") as text, av.open(str(target), "w") as output:
        copies = {stream: output.add_stream_from_template(stream) for stream in (*source.streams, *text.streams)}
        output.streams.subtitles[0].metadata["language"] = language
        for packet in (*text.demux(), *source.demux()):
            if packet.size:
                packet.stream = copies[packet.stream]
                output.mux(packet)
    return target
