"""Determines which visible face says the audio at given times, and with which audio-video offset."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np

from lipreading.alignment.av_sync import (
    ACOUSTIC_FRAMES_PER_SAMPLE,
    CANDIDATE_OFFSETS,
    MAX_OFFSET_SECONDS,
    SAMPLES_PER_SECOND,
    SyncCorrelator,
    SyncMeasurement,
    SyncStatus,
    compute_scores,
    measure_sync,
)
from lipreading.audio.envelope import AudioEnvelope, compute_envelope
from lipreading.corpus.clip import FaceBox
from lipreading.errors import RejectReason
from lipreading.media.open import open_audio_reader
from lipreading.vision.landmarks.base import FaceLandmarker
from lipreading.vision.lip_tracks import LipTrack, track_lips

_BLOCK_SECONDS = 30  # Of speech. Each block has its own offset, since editing and clock drift change it.
_WORD_RADIUS_SAMPLES = 4
_CONTEXT_RADIUS_SECONDS = 1.0
_SPEAKER_RADIUS_SAMPLES = 40  # The faces are compared over this distance on each side of a word.
_WIDE_SPEAKER_RADIUS_SAMPLES = 120  # It applies if that comparison has no clear result.
_MIN_SPEAKER_SCORE_MARGIN = 1.5
_MAX_RESTING_SPEED_RATIO = 1 / 3  # Relative to the fastest lips.
_MIN_RESTING_SPEAKER_SCORE = 3.0
_MIN_COMPARISON_SECONDS = 1.5
_MIN_VISIBLE_SAMPLES = 4
# Lip speed is 0.1 to 0.4 during speech, and under 0.03 at rest.
_MIN_WORD_SPEED = 0.06
_MIN_CONTEXT_SPEED = 0.09  # The median over the neighboring words.
# Head turns and side lighting lower the lip speed, but not the opening velocity, which is converted by this factor.
_SPEED_PER_VELOCITY = 0.6
# A passage is the audio within this distance of a word. Its sync score is about 3 for the speaker.
_PASSAGE_RADIUS_SAMPLES = 18
_MIN_PASSAGE_SCORE = 1.0  # For motion that only the opening velocity shows, since a breath has that too.


class SpeakerMatch(NamedTuple):
    """The result for one time in the audio."""

    reject_reason: RejectReason | None
    av_offset: float
    face_box: FaceBox | None = None  # Set only if several faces are visible, and one is clearly the speaker.


class LipCheck(NamedTuple):
    matches: list[SpeakerMatch]
    av_offset: float | None  # The most frequent offset, or None if it could not be measured.


class _Face(NamedTuple):
    """The part of a track that is near one block."""

    track: LipTrack
    products: np.ndarray  # See `SyncCorrelator.compute_products`.

    def find_rows(self, sample: int, radius: int) -> slice:
        return slice(*np.searchsorted(self.track.samples, [sample - radius, sample + radius + 1]))

    def get_box(self, sample: int) -> FaceBox:
        x, y, side = self.track.boxes[np.abs(self.track.samples - sample).argmin()].round().tolist()
        return x, y, side

    def measure_score(self, sample: int, radius: int, offset: float) -> float:
        """Return the sync score at `offset`, within `radius` samples of `sample`."""
        offset_index = np.abs(CANDIDATE_OFFSETS - offset).argmin()
        return float(compute_scores(self.products[self.find_rows(sample, radius), offset_index]))

    def measure_speed(self, sample: int, use_velocity: bool) -> float:
        """Return the lip speed around `sample`, or NaN if the mouth is not visible."""
        rows = self.find_rows(sample, _WORD_RADIUS_SAMPLES)
        samples = self.track.samples[rows]
        if len(samples) < _MIN_VISIBLE_SAMPLES or not samples[0] - 1 <= sample <= samples[-1] + 1:
            return math.nan
        # The median ignores the spike that a scene cut causes.
        velocity = np.median(np.abs(self.track.velocities[rows, 0])) if use_velocity else 0
        return float(max(np.median(self.track.speeds[rows]), _SPEED_PER_VELOCITY * velocity))


def read_envelope(file: IO[bytes], audio_track: int = 0) -> AudioEnvelope:
    """Return the envelope of `audio_track` in `file`, which is empty if `file` has no audio."""
    with open_audio_reader(file) as reader:
        blocks = reader.iter_samples(audio_track) if reader.has_audio else ()
        return compute_envelope(blocks, ACOUSTIC_FRAMES_PER_SAMPLE)


def check_lips(
    file: IO[bytes], landmarker: FaceLandmarker | None, envelope: AudioEnvelope, times: Sequence[float]
) -> LipCheck:
    """Return which face in `file` says the audio of `envelope` at each of the ascending audio `times`."""
    radius = math.ceil(MAX_OFFSET_SECONDS * SAMPLES_PER_SECOND) + _WORD_RADIUS_SAMPLES
    centers = [-radius - 1, *(_get_sample(time) for time in times)]
    # Long pauses are skipped without decoding.
    samples = itertools.chain.from_iterable(
        range(max(previous + radius + 1, center - radius), center + radius + 1)
        for previous, center in itertools.pairwise(centers)
    )
    with open_audio_reader(file) as reader:
        # The speaker may be a small inset, but a shorter recording could not show that.
        tracks = track_lips(reader, landmarker, samples, exhaustive=times[-1] - times[0] >= _MIN_COMPARISON_SECONDS)
    return match_speakers(tracks, envelope, times)


def match_speakers(tracks: list[LipTrack], envelope: AudioEnvelope, times: Sequence[float]) -> LipCheck:
    """Return which of `tracks` says the audio of `envelope` at each of the ascending audio `times`."""
    correlator = SyncCorrelator(envelope)
    is_speech = envelope.is_speech[::ACOUSTIC_FRAMES_PER_SAMPLE]
    blocks = _split_into_blocks(np.array(times), is_speech)

    def measure_block(block: np.ndarray, expected_offset: float) -> tuple[list[_Face], SyncMeasurement]:
        faces = _select_faces(tracks, correlator, block)
        speech_seconds = _measure_visible_speech(faces, block, is_speech)
        return faces, measure_sync(_combine_scores(faces), speech_seconds, expected_offset)

    measurements = [measure_block(block, 0.0)[1] for block in blocks]
    offsets = Counter(measurement.offset for measurement in measurements if measurement.status == SyncStatus.IN_SYNC)
    av_offset = offsets.most_common(1)[0][0] if offsets else None
    matches = []
    for block in blocks:
        matches += _match_block(*measure_block(block, av_offset or 0.0), block)
    return LipCheck(matches, av_offset)


def _get_sample(time: float) -> int:
    return round(time * SAMPLES_PER_SECOND)


def _split_into_blocks(times: np.ndarray, is_speech: np.ndarray) -> list[np.ndarray]:
    """Split `times` into equal parts that have at least `_BLOCK_SECONDS` of speech, or else into one."""
    block_count = int(len(_find_speech_samples(times, is_speech)) / SAMPLES_PER_SECOND / _BLOCK_SECONDS)
    return np.array_split(times, max(block_count, 1))


def _find_speech_samples(times: np.ndarray, is_speech: np.ndarray) -> np.ndarray:
    """Return the samples around `times` that have speech."""
    centers = np.round(times * SAMPLES_PER_SECOND).astype(int)
    samples = np.unique(centers[:, None] + np.arange(-_WORD_RADIUS_SAMPLES, _WORD_RADIUS_SAMPLES + 1))
    samples = samples[(samples >= 0) & (samples < len(is_speech))]
    speech_samples: np.ndarray = samples[is_speech[samples]]
    return speech_samples


def _select_faces(tracks: list[LipTrack], correlator: SyncCorrelator, times: np.ndarray) -> list[_Face]:
    start = _get_sample(times[0]) - _SPEAKER_RADIUS_SAMPLES
    stop = _get_sample(times[-1]) + _SPEAKER_RADIUS_SAMPLES
    faces = []
    for track in tracks:
        if track.samples[0] < stop and track.samples[-1] >= start:
            rows = slice(*np.searchsorted(track.samples, [start, stop]))
            if rows.stop > rows.start:
                part = LipTrack(*(column[rows] for column in track))
                faces.append(_Face(part, correlator.compute_products(part)))
    return faces


def _combine_scores(faces: list[_Face]) -> np.ndarray:
    """Return the score of each offset for all `faces` together, or for one if the others only add noise."""
    if not faces:
        return np.zeros(len(CANDIDATE_OFFSETS))
    combined_scores = compute_scores(np.concatenate([face.products for face in faces]))
    # The penalty offsets the advantage of choosing the best of several faces.
    penalty = 0.3 * math.log(len(faces))
    scores: np.ndarray = np.max([combined_scores, *(compute_scores(face.products) - penalty for face in faces)], axis=0)
    return scores


def _measure_visible_speech(faces: list[_Face], times: np.ndarray, is_speech: np.ndarray) -> float:
    """Return the seconds of speech around those of `times` at which the lips of any of `faces` move."""
    is_moving = _detect_motion(_measure_speeds(faces, times), times).any(axis=0)
    return len(_find_speech_samples(times[is_moving], is_speech)) / SAMPLES_PER_SECOND


def _measure_speeds(faces: list[_Face], video_times: np.ndarray, use_velocity: bool = True) -> np.ndarray:
    speeds = [[face.measure_speed(_get_sample(time), use_velocity) for time in video_times] for face in faces]
    return np.array(speeds).reshape(len(faces), len(video_times))


def _detect_motion(speeds: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return whether each of `speeds`, which has shape (face, time), is that of speech."""
    starts = np.searchsorted(times, times - _CONTEXT_RADIUS_SECONDS)
    stops = np.searchsorted(times, times + _CONTEXT_RADIUS_SECONDS)
    is_moving = speeds >= _MIN_WORD_SPEED
    for face_index, index in np.argwhere(is_moving):
        # The context rejects a non-speaker's smile or swallow, which lasts only one or two words.
        context_speed = np.nanmedian(speeds[face_index, starts[index] : stops[index]])
        is_moving[face_index, index] = context_speed >= _MIN_CONTEXT_SPEED
    return is_moving


def _match_block(faces: list[_Face], measurement: SyncMeasurement, times: np.ndarray) -> list[SpeakerMatch]:
    offset = measurement.offset
    speeds = _measure_speeds(faces, times - offset)
    is_moving = _detect_motion(speeds, times)
    is_clearly_moving = _detect_motion(_measure_speeds(faces, times - offset, use_velocity=False), times)

    def match_word(index: int) -> SpeakerMatch:
        visible_indices = np.flatnonzero(~np.isnan(speeds[:, index]))
        if not len(visible_indices) or times[index] < offset:
            return SpeakerMatch(RejectReason.NO_FACE, offset)
        if not is_moving[:, index].any():
            return SpeakerMatch(RejectReason.NOT_SPEAKING, offset)
        if measurement.status == SyncStatus.OUT_OF_SYNC:
            return SpeakerMatch(RejectReason.OUT_OF_SYNC, offset)
        sample = _get_sample(times[index] - offset)
        candidates = [faces[face_index] for face_index in visible_indices]
        selected_index = _select_speaker(
            candidates, speeds[visible_indices, index], is_moving[visible_indices, index], sample, offset
        )
        if selected_index is None:
            return SpeakerMatch(RejectReason.SEVERAL_FACES, offset)
        face_index = visible_indices[selected_index]
        face = faces[face_index]
        is_supported = face.measure_score(sample, _PASSAGE_RADIUS_SAMPLES, offset) >= _MIN_PASSAGE_SCORE
        if not (is_clearly_moving[face_index, index] or (is_moving[face_index, index] and is_supported)):
            return SpeakerMatch(RejectReason.NOT_SPEAKING, offset)
        return SpeakerMatch(None, offset, face.get_box(sample) if len(visible_indices) > 1 else None)

    return [match_word(index) for index in range(len(times))]


def _select_speaker(
    candidates: list[_Face], speeds: np.ndarray, is_moving: np.ndarray, sample: int, offset: float
) -> int | None:
    """Return the index of the one of `candidates` that is clearly best in sync around `sample`, or None."""
    if len(candidates) == 1:
        return 0
    scores = np.array([face.measure_score(sample, _SPEAKER_RADIUS_SAMPLES, offset) for face in candidates])
    # A face at rest competes only if it is in sync nearby. It is then the speaker, and the moving face is muted.
    is_resting = ~is_moving & (speeds < _MAX_RESTING_SPEED_RATIO * speeds.max())
    scores[is_resting & (scores < _MIN_RESTING_SPEAKER_SCORE)] = -np.inf
    best_index = int(scores.argmax())
    # The speaker may have changed nearby, so the passage alone must agree.
    passage_scores = np.array([face.measure_score(sample, _PASSAGE_RADIUS_SAMPLES, offset) for face in candidates])
    if passage_scores[np.isfinite(scores)].max() > passage_scores[best_index]:
        return None
    rival_indices = np.flatnonzero(scores > scores[best_index] - _MIN_SPEAKER_SCORE_MARGIN).tolist()
    wide_scores = {
        index: candidates[index].measure_score(sample, _WIDE_SPEAKER_RADIUS_SAMPLES, offset) for index in rival_indices
    }
    max_rival_score = wide_scores.pop(best_index) - _MIN_SPEAKER_SCORE_MARGIN
    return best_index if all(score <= max_rival_score for score in wide_scores.values()) else None
