"""Buffers the mouth crops of a stream, and finds where each utterance begins and pauses."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipreading.config import FPS, MAX_SENTENCE_SECONDS, CubeSettings
from lipreading.errors import Rejected, RejectReason
from lipreading.features.cube import Cube
from lipreading.features.sequence import SequenceExtractor
from lipreading.inference.phrases.activity import SpeedMeter, compute_speeds
from lipreading.inference.streaming.face_status import find_largest_face
from lipreading.media.frame import Frame, Image
from lipreading.vision.landmarks.registry import get_landmarker
from lipreading.vision.roi import RoiSequence, apply_gamma, fill_gaps, resize_full_frame
from lipreading.vision.tracking.face_tracker import Observation
from lipreading.vision.tracking.multi_face_tracker import MAX_GAP_FRAMES

BUFFER_FRAME_COUNT = MAX_SENTENCE_SECONDS * FPS
_MAX_GAP_FRACTION = 0.1

_SMOOTHING_COUNT = 3
_ONSET_SPEED = 0.065
_SUSTAIN_SPEED = 0.045
_SUSTAIN_PEAK_FRACTION = 0.25  # After a phrase, the lips settle at a speed that depends on the speaker and the video.
_MIN_ACTIVE_FRAMES = 6  # A scene cut or a twitch is shorter.
# A noisy or unsteady video has a higher speed at rest, which is estimated from the recent measurements.
_REST_HISTORY_COUNT = 20 * FPS
_MIN_REST_HISTORY_COUNT = 2 * FPS
_REST_PERCENTILE = 10
_REST_SPEED_RATIO = 1.5
_MAX_REST_SPEED = 0.05


class _BufferedCrop(NamedTuple):
    pixels: Image
    observation: Observation | None  # The tracker may still revise its visibility. None without a tracker.


class CropBuffer:
    """Holds the latest crops of the largest face, since other people near the speaker are farther from the camera."""

    def __init__(self, settings: CubeSettings, landmark_model_path: Path) -> None:
        self.next_index = 0
        self._settings = settings
        self._extractor = SequenceExtractor(settings, get_landmarker(settings, landmark_model_path))
        self.tracker = self._extractor.tracker
        self._crops: deque[_BufferedCrop | None] = deque(maxlen=BUFFER_FRAME_COUNT)

    def add(self, frame: Frame) -> Image | None:
        """Consume `frame`, and return its crop, or None if it has no face."""
        crop = None
        if self.tracker:
            self._extractor.add(frame)
            self._extractor.trim_history(FPS)
            face = find_largest_face(self.tracker)
            observation = face.observations[face.last_index] if face else None
            if observation and observation.roi is not None:
                crop = _BufferedCrop(observation.roi, observation)
        else:
            crop = _BufferedCrop(resize_full_frame(frame, self._settings), None)
        self._crops.append(None if frame.is_corrupt else crop)
        self.next_index += 1
        return crop.pixels if crop else None

    def extract_cube(self, indices: range, required_indices: range) -> Cube:
        """Return the cube of the frames at `indices`. Raise `Rejected` if too many `required_indices` lack a mouth."""
        first_index = self.next_index - len(self._crops)
        visible = {
            index: crop
            for index, crop in enumerate(self._crops, first_index)
            if index in indices and crop and (crop.observation is None or crop.observation.is_mouth_visible)
        }
        gap_count = sum(index not in visible for index in required_indices)
        if not visible or gap_count > max(MAX_GAP_FRAMES, _MAX_GAP_FRACTION * len(required_indices)):
            detail = f"the mouth is not visible in {gap_count} of {len(required_indices)} frames"
            raise Rejected(RejectReason.NO_FACE, detail)
        start = min(visible)
        frame_count = max(visible) + 1 - start
        pixels = fill_gaps({index - start: crop.pixels for index, crop in visible.items()}, frame_count)
        speeds = compute_speeds(pixels)
        observation = visible[start].observation
        return Cube(
            pixels=apply_gamma(RoiSequence(pixels, 0.0), self._settings.gamma).pixels,
            time=(start + frame_count // 2) / FPS,
            audio_weights=None,
            lip_movement=float(speeds.max()),
            face_size=abs(observation.pose.axis) if observation else None,
            filled_frames=frame_count - len(visible),
            lip_movements=speeds.tolist(),
        )


class Endpointer:
    """Tracks one burst of lip movement at a time. The caller decides which pause ends it, and then calls `reset`."""

    def __init__(self) -> None:
        self.span: range | None = None  # From the first to the latest active frame of the current burst.
        self.pause_frame_count = 0  # The measured frames since the end of `span`.
        self.is_face_lost = False  # Whether the face disappeared while the lips were moving.
        self._meter = SpeedMeter()
        self._recent_speeds: deque[float] = deque(maxlen=_SMOOTHING_COUNT)
        self._history: deque[float] = deque(maxlen=_REST_HISTORY_COUNT)
        self._active_frame_count = 0
        self._peak_speed = 0.0
        self._last_index = 0

    @property
    def has_speech(self) -> bool:
        """Whether the current burst is long enough to be speech."""
        return self._active_frame_count >= _MIN_ACTIVE_FRAMES

    def reset(self) -> None:
        self.span = None
        self.pause_frame_count = 0
        self.is_face_lost = False
        self._active_frame_count = 0
        self._peak_speed = 0.0

    def add(self, frame_index: int, crop: Image | None) -> None:
        """Consume the `crop` of the frame at `frame_index`, which is None if that frame has no face."""
        if crop is None:
            if self.span:
                self.is_face_lost |= self.pause_frame_count == 0
                self.pause_frame_count += 1
            return
        for index, speed in self._meter.add(frame_index, crop):
            self._add_speed(index, speed)

    def _add_speed(self, index: int, raw_speed: float) -> None:
        self._recent_speeds.append(raw_speed)
        speed = sum(self._recent_speeds) / _SMOOTHING_COUNT
        self._history.append(speed)
        if speed >= self._get_min_speed():
            self._active_frame_count += min(index - self._last_index, _SMOOTHING_COUNT)
            self._peak_speed = max(self._peak_speed, speed)
            self.span = range(self.span.start if self.span else index, index + 1)
            self.is_face_lost = False
        if self.span:
            self.pause_frame_count = index + 1 - self.span.stop
        self._last_index = index

    def _get_min_speed(self) -> float:
        rest_speed = 0.0
        if len(self._history) >= _MIN_REST_HISTORY_COUNT:
            rest_speed = min(float(np.percentile(self._history, _REST_PERCENTILE)), _MAX_REST_SPEED)
        if self.span is None:
            return max(_ONSET_SPEED, _REST_SPEED_RATIO * rest_speed + _ONSET_SPEED - _SUSTAIN_SPEED)
        peak_limit = min(_SUSTAIN_PEAK_FRACTION * self._peak_speed, _ONSET_SPEED)
        return max(_SUSTAIN_SPEED, peak_limit, _REST_SPEED_RATIO * rest_speed)
