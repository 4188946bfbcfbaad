"""Extracts the fixed-length cube of one word."""

import itertools
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lipreading.audio.loudness import compute_audio_weights
from lipreading.config import FPS
from lipreading.corpus.clip import BACKGROUND_LABEL, Clip, FaceBox
from lipreading.errors import Rejected
from lipreading.features.base import CubeExtractor
from lipreading.features.cube import Cube
from lipreading.features.word_location import MAX_EXCERPT_SECONDS, is_continuous_speech, measure_truncated_speech
from lipreading.media.frame_source import FrameWindow, compute_center_index, get_window_start, validate_frame_index
from lipreading.vision.active_speaker import ACTIVE_SPEECH_MOTION, filter_by_face, select_active_speaker
from lipreading.vision.landmarks.base import FaceLandmarker, suppress_overlaps
from lipreading.vision.roi import crop_window
from lipreading.vision.speech_activity import find_strongest_word, scan_lip_motion
from lipreading.vision.tracking.detection_scheduler import DetectionScheduler
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker, Tracklet

# Tracking restarts on a fixed grid of frame indices. Stored cubes depend on these three values.
_RESTART_INTERVAL_FRAMES = FPS
# With this offset and delay, the first detection in a 29-frame clip (as in LRW) is at the center of its default
# window, so its landmarks are fitted only once.
_RESTART_OFFSET_FRAMES = 9
_DETECTION_DELAY_FRAMES = 5


class _LocatedWord(NamedTuple):
    tracker: MultiFaceTracker | None
    center_index: int
    strongest_index: int  # The center of the strongest lip motion.
    truncated_speech_seconds: float | None


class WordExtractor(CubeExtractor):
    """The extractor for classification. Words that are requested in ascending order share decoding and tracking."""

    _shared_tracker: MultiFaceTracker | None = None

    def extract_clip(self, clip: Clip, has_text: bool) -> Cube:
        if clip.start is None or clip.end is None:
            cube = self.extract_cube_at(None)
            return replace(cube, truncated_speech_seconds=None) if clip.label == BACKGROUND_LABEL else cube
        return self._extract_word(compute_center_index(clip.start, clip.end), clip)

    def extract_cube_at(self, center_index: int | None) -> Cube:
        return self._extract_word(center_index, Clip(source="", path="", label=""))

    def _extract_word(self, center_index: int | None, clip: Clip) -> Cube:
        """Return the cube at `center_index`, with the face, audio track and audio-video offset of `clip`."""
        frame_count = self._settings.frames
        if center_index is None and self._is_word_centered:
            center_index = round(self._source.declared_seconds * FPS) // 2
        truncated_speech_seconds = None
        if center_index is None:
            tracker, center_index, _, truncated_speech_seconds = self._located_word
        else:
            validate_frame_index(center_index)
            tracker = self._advance_shared_tracker(get_window_start(center_index, frame_count))
        window = self._source.read_window(center_index, frame_count)
        speaker = self._find_speaker(window, tracker, clip.face_box) if tracker else None
        rois = crop_window(window.frames, speaker, self._landmarker, self._settings)
        return Cube(
            pixels=rois.pixels,
            time=center_index / FPS,
            audio_weights=compute_audio_weights(
                self._source.compute_loudness(window, clip.av_offset, clip.audio_track)
            ),
            lip_movement=rois.lip_movement,
            face_size=rois.face_size,
            filled_frames=rois.filled_frame_count,
            truncated_speech_seconds=truncated_speech_seconds,
        )

    def is_word_relocated(self) -> bool:
        source = self._source
        is_long = source.declared_seconds > MAX_EXCERPT_SECONDS and source.has_frame(int(MAX_EXCERPT_SECONDS * FPS))
        if self._is_word_centered or is_long:
            return False
        return self._located_word.center_index != self._located_word.strongest_index

    @cached_property
    def _located_word(self) -> _LocatedWord:
        tracker, speeds = scan_lip_motion(self._source, self._landmarker)
        strongest_index = find_strongest_word(speeds)
        is_continuous = is_continuous_speech(
            speeds, lambda: self._read_loudness(len(speeds)), is_full_frame=tracker is None
        )
        center_index = len(speeds) // 2 if is_continuous else strongest_index
        truncated_seconds = measure_truncated_speech(speeds, center_index, self._settings.frames, is_continuous)
        return _LocatedWord(tracker, center_index, strongest_index, truncated_seconds)

    def _read_loudness(self, frame_count: int) -> np.ndarray | None:
        """Return the mean amplitude of each of the first `frame_count` frames, or None without valid audio."""
        try:
            loudness: np.ndarray = np.abs(self._source.read_audio(0, frame_count), dtype=np.float32).mean(axis=1)
        except Rejected:
            return None
        return loudness

    def _advance_shared_tracker(self, window_start: int) -> MultiFaceTracker | None:
        """Return a tracker that has run from the last restart index up to `window_start`, or None without landmarks.

        The fixed restart indices make each cube independent of which other words are extracted.
        """
        if self._landmarker is None:
            return None
        restart_index = max(window_start - (window_start - _RESTART_OFFSET_FRAMES) % _RESTART_INTERVAL_FRAMES, 0)
        window_stop = window_start + self._settings.frames
        tracker = self._shared_tracker
        if not tracker or tracker.start_index != restart_index or tracker.next_index > window_stop:
            tracker = MultiFaceTracker(self._landmarker, restart_index, detection_delay=_DETECTION_DELAY_FRAMES)
            self._shared_tracker = tracker
        pending_count = max(window_start - tracker.next_index, 0)
        for frame in itertools.islice(self._source.iter_frames(tracker.next_index), pending_count):
            tracker.add_frame(frame)
        return tracker

    def _find_speaker(
        self, window: FrameWindow, tracker: MultiFaceTracker, face_box: FaceBox | None
    ) -> Tracklet | None:
        if tracker is self._shared_tracker:  # The tracker of a scan has already processed the window.
            for frame in window.frames[tracker.next_index - window.start_index :]:
                tracker.add_frame(frame)
        tracklets = filter_by_face(tracker.build_tracklets(window.start_index, len(window.frames)), face_box)
        if self._settings.crop == "box":  # It detects its own faces, and uses the tracklet only for measurements.
            return max(tracklets, key=lambda tracklet: tracklet.lip_motion, default=None)
        with suppress(Rejected):
            speaker = select_active_speaker(tracklets)
            if speaker.lip_motion >= ACTIVE_SPEECH_MOTION and not speaker.gap_count:
                return speaker
        # The tracker runs detection only intermittently, so it may have missed the speaker in some or all frames.
        tracklets += filter_by_face(_track_exhaustively(window, tracker.landmarker), face_box)
        tracklets.sort(key=lambda tracklet: tracklet.gap_count)
        return select_active_speaker(suppress_overlaps(tracklets, lambda tracklet: tracklet.box))


def _track_exhaustively(window: FrameWindow, landmarker: FaceLandmarker) -> list[Tracklet]:
    """Return the tracklets of `window` from a new tracker with exhaustive detection."""
    frame_count = len(window.frames)
    scheduler = DetectionScheduler(landmarker, exhaustive=True)
    tracker = MultiFaceTracker(landmarker, window.start_index, scheduler, detection_delay=frame_count // 2)
    for frame in window.frames:
        tracker.add_frame(frame)
    return tracker.build_tracklets(window.start_index, frame_count)
