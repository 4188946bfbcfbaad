"""Renders videos and corpora of synthetic faces that articulate words."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import IO, Self

import av
import cv2
import numpy as np

from lipreading.config import FPS, SAMPLE_RATE
from lipreading.synthetic.faces import IMAGE_SIZE, FaceAppearance, FaceRenderer, LipShape
from lipreading.synthetic.voice import synthesize_voice

# Visemes.
_CLOSED = LipShape(opening=0, spread=0.15)
_AH = LipShape(opening=1, spread=0.1, teeth=0.4)
_OH = LipShape(opening=0.75, spread=-0.7)
_OO = LipShape(opening=0.3, spread=-1)
_EE = LipShape(opening=0.4, spread=1, teeth=1)
_SS = LipShape(opening=0.22, spread=0.5, teeth=1)

WORDS = {
    "open": [_OH, _OH, _CLOSED, _EE],
    "close": [_SS, _OH, _OO, _SS],
    "up": [_AH, _AH, _CLOSED, _CLOSED],
    "down": [_SS, _AH, _AH, _OO],
    "yes": [_EE, _AH, _EE, _SS],
    "move": [_CLOSED, _OO, _OO, _SS],
}
WORD_SECONDS = 0.48
AAC_OPTIONS = {"aac_coder": "twoloop"}  # The default coder of FFmpeg 9.1 can enter an infinite loop on silence.
_CLIP_FRAME_COUNT = 30
_BLINK_FRAME_COUNT = 3
_TALK_FRAMES_PER_WORD = 52  # One period of the head motion, so that consecutive words join without a discontinuity.
_TALK_WORD_CENTER_SECONDS = 1.0
# These seeds are outside the range that `render_corpus` uses, so the speakers are unseen.
_TALK_WORDS_BY_SEED = {100_000: ["yes", "open", "up", "move"], 100_001: ["down", "close", "yes", "up"]}


def interpolate_lip_shape(word: str, progress: float) -> LipShape:
    """Return the lip shape at `progress` through `word`. Outside the range [0, 1], return the neutral shape."""
    keyframes = np.array([astuple(shape) for shape in (LipShape(), *WORDS[word], LipShape())])
    keyframe_progress = np.linspace(0, 1, len(keyframes))
    return LipShape(*(float(np.interp(progress, keyframe_progress, values)) for values in keyframes.T))


@dataclass(frozen=True)
class _WordTiming:
    center_seconds: float
    duration_seconds: float

    @classmethod
    def from_rng(cls, rng: np.random.Generator, center_seconds: float | None, frame_count: int) -> Self:
        if center_seconds is None:
            center_seconds = rng.uniform(0.4, frame_count / FPS - 0.4)
        return cls(center_seconds, WORD_SECONDS * rng.uniform(0.85, 1.15))

    def get_lip_shape(self, word: str, frame_index: int) -> LipShape:
        return interpolate_lip_shape(word, (frame_index / FPS - self.center_seconds) / self.duration_seconds + 0.5)


def render_word_frames(
    word: str, seed: int, center_seconds: float | None = None, frame_count: int = _CLIP_FRAME_COUNT
) -> Iterator[np.ndarray]:
    """Yield `frame_count` RGB frames in which `word` is centered at `center_seconds`, or at a random time if None.

    `seed` determines the appearance, speaking rate, head motion and blink time.
    """
    rng = np.random.default_rng(seed)
    renderer = FaceRenderer(FaceAppearance.from_seed(seed))
    timing = _WordTiming.from_rng(rng, center_seconds, frame_count)
    blink_index = int(rng.integers(frame_count))
    roll_degrees = rng.uniform(-7, 7)
    scale = rng.uniform(0.92, 1.08)
    motion_phase = rng.uniform(0, 2 * np.pi, 2)
    for frame_index in range(frame_count):
        time = frame_index / FPS
        lip_shape = timing.get_lip_shape(word, frame_index)
        image = renderer.render(lip_shape, is_blinking=0 <= frame_index - blink_index < _BLINK_FRAME_COUNT)
        transform: np.ndarray = cv2.getRotationMatrix2D((IMAGE_SIZE / 2, IMAGE_SIZE / 2), roll_degrees, scale)
        transform[:, 2] += 4 * np.sin(3 * time + motion_phase)
        yield cv2.warpAffine(image, transform, (IMAGE_SIZE, IMAGE_SIZE), borderMode=cv2.BORDER_REPLICATE)


def synthesize_word_audio(
    word: str, seed: int, center_seconds: float | None = None, frame_count: int = _CLIP_FRAME_COUNT
) -> np.ndarray:
    """Return the float32 samples that are in sync with `render_word_frames` for the same arguments."""
    rng = np.random.default_rng(seed)
    timing = _WordTiming.from_rng(rng, center_seconds, frame_count)
    return synthesize_voice([timing.get_lip_shape(word, frame_index) for frame_index in range(frame_count)], rng)


def write_video(file: Path | IO[bytes], frames: Iterable[np.ndarray], samples: np.ndarray | None = None) -> None:
    """Encode the RGB `frames`, and any mono float32 `samples` at `SAMPLE_RATE`, to `file` as MP4."""
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", FPS, width=IMAGE_SIZE, height=IMAGE_SIZE, bit_rate=600_000)
        if samples is not None:
            audio_stream = container.add_stream("aac", SAMPLE_RATE, AAC_OPTIONS, layout="mono")
            audio_frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            audio_frame.sample_rate = SAMPLE_RATE
            audio_frame.pts = 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_word_video(file: Path | IO[bytes], word: str, seed: int, with_audio: bool = False) -> None:
    write_video(file, render_word_frames(word, seed), synthesize_word_audio(word, seed) if with_audio else None)


def render_corpus(directory: Path, clips_per_word: dict[str, int], with_audio: bool = False) -> Iterator[Path]:
    """Write a `split/word/video` corpus to `directory`, with a different face in every video.

    `clips_per_word` maps each split to its number of clips per word. Yield each video's path once the file exists.
    """
    clips = [
        (split, word, clip_index)
        for split, clip_count in clips_per_word.items()
        for word in WORDS
        for clip_index in range(clip_count)
    ]
    for seed, (split, word, clip_index) in enumerate(clips):
        video_path = directory / split / word / f"{word}-{clip_index:03}.mp4"
        if not video_path.exists():
            video_path.parent.mkdir(parents=True, exist_ok=True)
            temp_path = video_path.with_name(f".{video_path.name}")
            write_word_video(temp_path, word, seed, with_audio)
            temp_path.rename(video_path)
        yield video_path


def render_talk(video: Path, with_audio: bool = False) -> list[tuple[float, str]]:
    """Write several words separated by pauses to `video`. Return a (center time in seconds, word) pair for each."""
    utterances = [(word, seed) for seed, words in _TALK_WORDS_BY_SEED.items() for word in words]
    frames = (
        frame
        for word, seed in utterances
        for frame in render_word_frames(word, seed, _TALK_WORD_CENTER_SECONDS, _TALK_FRAMES_PER_WORD)
    )
    samples = None
    if with_audio:
        samples = np.concatenate(
            [
                synthesize_word_audio(word, seed, _TALK_WORD_CENTER_SECONDS, _TALK_FRAMES_PER_WORD)
                for word, seed in utterances
            ]
        )
    write_video(video, frames, samples)
    return [
        (index * _TALK_FRAMES_PER_WORD / FPS + _TALK_WORD_CENTER_SECONDS, word)
        for index, (word, _) in enumerate(utterances)
    ]
