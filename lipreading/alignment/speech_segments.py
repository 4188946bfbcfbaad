"""Finds the segments of a video in which a visible face says the audio. It needs no text and no acoustic model."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from lipreading.alignment.lip_check import SpeakerMatch, check_lips, read_envelope
from lipreading.audio.vad import ACOUSTIC_FRAME_RATE
from lipreading.config import FPS
from lipreading.corpus.clip import FaceBox, is_same_face
from lipreading.errors import Rejected, RejectReason
from lipreading.media.open import open_audio_reader
from lipreading.vision.landmarks.base import FaceLandmarker

_STEP_SECONDS = 0.2  # The interval at which the lips are checked.
_MAX_PAUSE_SECONDS = 0.7
_MIN_SEGMENT_SECONDS = 0.6
_REJECT_DETAILS = {
    RejectReason.NO_FACE: "no mouth is visible during the speech",
    RejectReason.NOT_SPEAKING: "the visible lips do not move during the speech",
    RejectReason.OUT_OF_SYNC: "the speech is in sync with no visible face, as in a dub",
    RejectReason.SEVERAL_FACES: "several faces speak, and none is clearly in sync with the audio",
}

type _Run = list[tuple[float, SpeakerMatch]]  # Consecutive audio times with one speaker.


class SpeechSegment(NamedTuple):
    """A span in seconds from the first frame. The fields are those of `Clip`."""

    start: float
    end: float
    av_offset: float
    face_box: FaceBox | None


def find_speech_segments(file: IO[bytes], landmarker: FaceLandmarker | None, max_seconds: float) -> list[SpeechSegment]:
    """Return the ascending segments of `file`, of at most `max_seconds`, or raise `Rejected` if there is none.

    Without a `landmarker`, the frame is the mouth. If `file` is too short to measure sync, moving lips are sufficient.
    """
    with open_audio_reader(file) as reader:
        reader.require_audio()
        video_seconds = reader.declared_seconds or math.inf
    envelope = read_envelope(file)
    step_frames = round(_STEP_SECONDS * ACOUSTIC_FRAME_RATE)
    steps = np.flatnonzero(envelope.is_speech[step_frames // 2 :: step_frames])
    times = ((steps + 0.5) * _STEP_SECONDS).tolist()
    if not times:
        raise Rejected(RejectReason.NO_AUDIO, "the audio stream is silent")
    matches = check_lips(file, landmarker, envelope, times).matches
    segments: list[SpeechSegment] = []
    for run in _iter_runs(times, matches):
        for part in _split_run(run, max_seconds):
            match = part[len(part) // 2][1]
            start = max(part[0][0] - match.av_offset - _STEP_SECONDS / 2, segments[-1].end if segments else 0.0)
            end = min(part[-1][0] - match.av_offset + _STEP_SECONDS / 2, video_seconds)
            if round(end - start, 2) >= _MIN_SEGMENT_SECONDS:
                segments.append(SpeechSegment(round(start, 2), round(end, 2), match.av_offset, match.face_box))
    if segments:
        return segments
    reasons = Counter(match.reject_reason for match in matches if match.reject_reason)
    if not reasons:
        raise Rejected(RejectReason.NO_SPEECH, f"no speech lasts {_MIN_SEGMENT_SECONDS} s")
    [(reason, _)] = reasons.most_common(1)
    raise Rejected(reason, _REJECT_DETAILS[reason])


def _iter_runs(times: list[float], matches: list[SpeakerMatch]) -> Iterator[_Run]:
    """Yield the runs of `times` that have no long pause, no hidden mouth, and one speaker and offset."""
    run: _Run = []
    for time, match in zip(times, matches, strict=True):
        if match.reject_reason == RejectReason.NOT_SPEAKING:
            continue  # The lips rest during some sounds, so this counts as a pause.
        if run and (match.reject_reason or time - run[-1][0] > _MAX_PAUSE_SECONDS or _has_changed(run[-1][1], match)):
            yield run
            run = []
        if not match.reject_reason:
            run.append((time, match))
    if run:
        yield run


def _has_changed(previous: SpeakerMatch, match: SpeakerMatch) -> bool:
    return previous.av_offset != match.av_offset or not is_same_face(previous.face_box, match.face_box)


def _split_run(run: _Run, max_seconds: float) -> Iterator[_Run]:
    """Split `run` into parts of at most `max_seconds`, at the longest pause in the second half of each."""
    times = np.array([time for time, _ in run])
    max_span = max_seconds - _STEP_SECONDS - 2 / FPS  # Both ends are later rounded outward to a frame.
    start = 0
    while times[-1] - times[start] > max_span:
        stop = int(np.searchsorted(times, times[start] + max_span, "right"))
        candidates = range(stop, (start + stop) // 2, -1)
        split_index = max(candidates, key=lambda index: round(times[index] - times[index - 1], 2))
        yield run[start:split_index]
        start = split_index
    yield run[start:]
