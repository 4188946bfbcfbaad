"""Extracts fixed-length windows from a live stream, with one tracker and bounded memory."""

from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lipreading.config import MIN_LIP_MOTION, CubeSettings
from lipreading.errors import Rejected
from lipreading.features.audio_visual import get_frame_audio
from lipreading.media.frame import Frame
from lipreading.media.frame_source import get_window_start
from lipreading.vision.active_speaker import select_active_speaker
from lipreading.vision.geometry import SimilarityTransform
from lipreading.vision.landmarks.base import BoundingBox
from lipreading.vision.landmarks.registry import get_landmarker
from lipreading.vision.lip_motion import compute_roi_motion, downsample_roi
from lipreading.vision.roi import RoiSequence, compute_window_correction, crop_window
from lipreading.vision.tracking.multi_face_tracker import MAX_GAP_FRAMES, MultiFaceTracker, Tracklet

_MIN_MOTION_BALANCE = 0.15  # The lip motion of one half of a window, relative to that of the more active half.


class _CachedCorrection(NamedTuple):
    next_index: int  # The stream position at which it was computed.
    box: BoundingBox
    correction: SimilarityTransform


class StreamingExtractor:
    """Buffers the latest frames of a stream, and extracts the windows that contain speech."""

    def __init__(self, settings: CubeSettings, model_path: Path, extra_frame_count: int) -> None:
        """Create an extractor that retains each window for `extra_frame_count` frames after its last frame."""
        self.next_index = 0
        self._settings = settings
        self._landmarker = get_landmarker(settings, model_path)
        self.tracker = MultiFaceTracker(self._landmarker, 0) if self._landmarker else None
        self._frame_buffer: deque[Frame] = deque(maxlen=settings.frames + extra_frame_count)
        self._cached_correction: _CachedCorrection | None = None

    @property
    def has_face(self) -> bool:
        """Whether a face is being tracked. It is always true for frames that are already cropped."""
        return self.tracker is None or bool(self.tracker.face_trackers)

    def add(self, frame: Frame) -> None:
        """Process `frame` as the frame at `next_index`."""
        self._frame_buffer.append(frame)
        self.next_index += 1
        if self.tracker:
            self.tracker.add_frame(frame)
            self.tracker.discard_before(self.next_index - len(self._frame_buffer))

    def extract_speech_window(self, center_index: int) -> RoiSequence | None:
        """Return the ROIs of the window around `center_index`, or None unless speech is centered in it."""
        frame_count = self._settings.frames
        start_index = get_window_start(center_index, frame_count)
        frames = self._get_buffered_frames(start_index, frame_count)
        if any(frame.is_corrupt for frame in frames):
            return None
        try:
            speaker = None
            if self.tracker:
                speaker = select_active_speaker(self.tracker.build_tracklets(start_index, frame_count))
                if speaker.lip_motion < MIN_LIP_MOTION:
                    return None
            rois = crop_window(frames, speaker, self._landmarker, self._settings, self._get_correction(frames, speaker))
        except Rejected:
            return None
        return rois if rois.lip_movement >= MIN_LIP_MOTION and _has_balanced_motion(rois) else None

    def extract_audio(self, center_index: int) -> np.ndarray:
        """Return the int16 samples of each frame of the window around `center_index`."""
        frame_count = self._settings.frames
        frames = self._get_buffered_frames(get_window_start(center_index, frame_count), frame_count)
        return np.array([get_frame_audio(frame) for frame in frames])

    def has_mouth(self, center_index: int) -> bool:
        """Return whether a mouth is visible in enough frames of the window around `center_index` to be read."""
        frame_count = self._settings.frames
        start_index = get_window_start(center_index, frame_count)
        if self.tracker is None:
            return any(frame.gray.any() for frame in self._get_buffered_frames(start_index, frame_count))
        tracklets = self.tracker.build_tracklets(start_index, frame_count)
        return any(tracklet.gap_count <= MAX_GAP_FRAMES for tracklet in tracklets)

    def _get_buffered_frames(self, start_index: int, frame_count: int) -> list[Frame]:
        """Return `frame_count` frames from `start_index`. Indices outside the buffer are clamped."""
        buffer = self._frame_buffer
        offset = start_index - (self.next_index - len(buffer))
        return [buffer[min(max(index, 0), len(buffer) - 1)] for index in range(offset, offset + frame_count)]

    def _get_correction(self, frames: list[Frame], speaker: Tracklet | None) -> SimilarityTransform | None:
        """Return the landmark correction for `speaker`.

        Windows that are extracted at the same stream position are adjacent, so they share one landmark fit.
        """
        if not (speaker and self._landmarker and self._settings.crop == "stable"):
            return None
        cached = self._cached_correction
        if not cached or cached.next_index != self.next_index or not speaker.box.is_close_to(cached.box):
            correction = compute_window_correction(frames, speaker, self._landmarker)
            cached = _CachedCorrection(self.next_index, speaker.box, correction)
            self._cached_correction = cached
        return cached.correction


def _has_balanced_motion(rois: RoiSequence) -> bool:
    """Return whether both halves of `rois` have motion. The start or end of a word alone would be misclassified."""
    downsampled = [downsample_roi(roi) for roi in rois.pixels]
    first_half_motion = compute_roi_motion(downsampled[: len(downsampled) // 2 + 1])
    second_half_motion = compute_roi_motion(downsampled[(len(downsampled) - 1) // 2 :])
    motions = (first_half_motion, second_half_motion)
    return min(motions) >= _MIN_MOTION_BALANCE * max(motions)
