"""Visual speech activity detection: locates the words in a video from lip motion."""

import bisect
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lipreading.config import FPS
from lipreading.errors import Rejected, RejectReason
from lipreading.media.frame import Frame
from lipreading.media.frame_source import FrameSource
from lipreading.vision.active_speaker import ACTIVE_SPEECH_MOTION
from lipreading.vision.landmarks.base import FaceLandmarker
from lipreading.vision.lip_motion import compute_lip_speeds, compute_roi_speeds, downsample_roi
from lipreading.vision.lip_tracks import split_consecutive
from lipreading.vision.tracking.detection_scheduler import DetectionScheduler
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker, get_detection_delay
from lipreading.vision.tracking.stabilization import MAX_STABILIZED_FRAMES, stabilize_patches

MAX_SCAN_SECONDS = 300
_SMOOTHING_SIGMA_FRAMES = 4.0  # A word lasts about 0.4 s.
_SMOOTHING_RADIUS_FRAMES = 12
_WORD_RADIUS_FRAMES = 9  # On each side of a peak.
_VISUAL_LEAD_FRAMES = 1  # Lip motion precedes the audio, from which corpora take their word timestamps.
_MAX_SPIKE_RATIO = 1.5  # Relative to the local median speed.
_MIN_PEAK_SPEED = 0.015  # After smoothing.
_MIN_PEAK_DISTANCE_FRAMES = 15
_MAX_VALLEY_RATIO = 0.65  # Between two distinct peaks, the speed falls below this fraction of the lower one.
_MIN_PEAK_RATIO = 0.35  # Relative to the weighted mean peak. A breath or a swallow is weaker.


class MotionScan(NamedTuple):
    """The result of scanning a whole video."""

    tracker: MultiFaceTracker | None  # None without a landmarker.
    speeds: np.ndarray  # The maximum lip speed of any face, for each frame.


def scan_lip_motion(source: FrameSource, landmarker: FaceLandmarker | None) -> MotionScan:
    """Measure the lip speed in all frames of `source`. Without a `landmarker`, the full frame is the mouth ROI."""
    if landmarker is None:
        rois = [downsample_roi(frame.gray) for frame in _iter_bounded_frames(source)]
        return MotionScan(None, np.pad(compute_roi_speeds(rois), 1)[: len(rois)])
    detection_delay = get_detection_delay(int(source.declared_seconds * FPS))
    tracker = MultiFaceTracker(landmarker, 0, detection_delay=detection_delay)
    speeds = _track_and_measure(source, tracker)
    tracklets = tracker.build_tracklets(find_strongest_word(speeds) - 5, 11)
    has_speech = any(tracklet.lip_motion >= ACTIVE_SPEECH_MOTION for tracklet in tracklets)
    if has_speech and tracker.min_late_face_size == math.inf:
        return MotionScan(tracker, speeds)
    # The speaker may be a face that was missed or detected too late, so scan again with more detection passes.
    scheduler = DetectionScheduler(landmarker, exhaustive=not has_speech, expected_face_size=tracker.min_late_face_size)
    tracker = MultiFaceTracker(landmarker, 0, scheduler, detection_delay)
    return MotionScan(tracker, _track_and_measure(source, tracker))


def find_strongest_word(speeds: np.ndarray) -> int:
    """Return the frame index of the centroid of the highest peak in `speeds`, or the center frame if there is none."""
    excess_speeds = _subtract_baseline(speeds)
    if not excess_speeds.any():
        return len(speeds) // 2
    peak = int(_smooth_speeds(excess_speeds).argmax())
    indices = np.arange(max(peak - _WORD_RADIUS_FRAMES, 0), min(peak + _WORD_RADIUS_FRAMES + 1, len(speeds)))
    return _compute_word_center(excess_speeds, indices)


def find_word_centers(speeds: np.ndarray) -> list[int]:
    """Return the center frame index of each distinct peak in `speeds`, except those far weaker than the others.

    Raises `Rejected` if there is no peak.
    """
    # A scene cut or key frame flicker raises exactly two speeds, and would be detected as a word.
    local_medians = np.median(sliding_window_view(np.pad(speeds, 2, "edge"), 5), axis=1)
    smoothed = _smooth_speeds(_subtract_baseline(np.minimum(speeds, _MAX_SPIKE_RATIO * local_medians)))
    peaks = _find_distinct_peaks(smoothed)
    if not peaks:
        raise Rejected(RejectReason.NO_FACE, "no lip motion was detected")
    mean_height = np.average(smoothed[peaks], weights=smoothed[peaks])
    peaks = [peak for peak in peaks if smoothed[peak] > _MIN_PEAK_RATIO * mean_height]
    valleys = [left + int(smoothed[left:right].argmin()) for left, right in itertools.pairwise(peaks)]
    center_indices = []
    for peak, (start, stop) in zip(peaks, itertools.pairwise([0, *valleys, len(smoothed)]), strict=True):
        indices = np.arange(max(start, peak - 2 * _WORD_RADIUS_FRAMES), min(stop, peak + 2 * _WORD_RADIUS_FRAMES + 1))
        active_indices = indices[smoothed[indices] > _MIN_PEAK_RATIO * smoothed[peak]]
        center_indices.append(_compute_word_center(smoothed, active_indices))
    return center_indices


def _find_distinct_peaks(smoothed: np.ndarray) -> list[int]:
    """Return the ascending indices of the peaks in `smoothed` that a pause separates from every higher peak.

    A long word has several local maxima, of which only the highest is kept.
    """
    is_local_maximum = smoothed == sliding_window_view(np.pad(smoothed, 1), 3).max(axis=1)
    candidates = np.flatnonzero(is_local_maximum & (smoothed > _MIN_PEAK_SPEED)).tolist()
    peaks: list[int] = []
    for candidate in sorted(candidates, key=lambda index: -smoothed[index]):
        insertion_index = bisect.bisect(peaks, candidate)
        neighbors = peaks[max(insertion_index - 1, 0) : insertion_index + 1]
        spans = (sorted((candidate, neighbor)) for neighbor in neighbors)
        max_valley_speed = _MAX_VALLEY_RATIO * smoothed[candidate]
        if all(
            stop - start >= _MIN_PEAK_DISTANCE_FRAMES and smoothed[start:stop].min() < max_valley_speed
            for start, stop in spans
        ):
            peaks.insert(insertion_index, candidate)
    return peaks


def _track_and_measure(source: FrameSource, tracker: MultiFaceTracker) -> np.ndarray:
    """Run `tracker` over all of `source`, and return the maximum lip speed in each frame."""
    for frame in _iter_bounded_frames(source):
        tracker.add_frame(frame)
    if not tracker.face_trackers:
        raise Rejected(RejectReason.NO_FACE, "no face was found")
    speeds = np.zeros(tracker.next_index)
    for face_tracker in tracker.face_trackers:
        observations = face_tracker.observations
        visible_indices = sorted(index for index, observation in observations.items() if observation.is_mouth_visible)
        for indices in split_consecutive(visible_indices):
            # Chunks overlap by two frames, because the first and last frame of a chunk have no speed.
            for offset in range(0, len(indices) - 2, MAX_STABILIZED_FRAMES - 2):
                chunk = indices[offset : offset + MAX_STABILIZED_FRAMES]
                chunk_speeds = compute_lip_speeds(stabilize_patches([observations[index] for index in chunk]))
                speeds[chunk[1:-1]] = np.maximum(speeds[chunk[1:-1]], chunk_speeds)
    return speeds


def _iter_bounded_frames(source: FrameSource) -> Iterator[Frame]:
    """Yield all frames of `source`. Raises `Rejected` if it is truncated or exceeds `MAX_SCAN_SECONDS`."""
    length_rejection = Rejected(
        RejectReason.OUT_OF_RANGE,
        f"a video without timestamps must not exceed {MAX_SCAN_SECONDS} s; specify the time of the word",
    )
    # A header can overstate the duration, so only a frame past the limit is conclusive.
    if source.declared_seconds > MAX_SCAN_SECONDS and source.has_frame(MAX_SCAN_SECONDS * FPS):
        raise length_rejection
    for index, frame in enumerate(source.iter_frames()):
        if index > MAX_SCAN_SECONDS * FPS:
            raise length_rejection
        yield frame
    end_seconds = source.truncated_at_seconds
    if end_seconds:
        raise Rejected(
            RejectReason.UNREADABLE, f"the file is truncated at {end_seconds:.1f} s, possibly before the word"
        )


def _subtract_baseline(speeds: np.ndarray) -> np.ndarray:
    excess_speeds: np.ndarray = np.maximum(speeds - np.percentile(speeds, 25), 0)
    return excess_speeds


def _smooth_speeds(speeds: np.ndarray) -> np.ndarray:
    radius = _SMOOTHING_RADIUS_FRAMES
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / _SMOOTHING_SIGMA_FRAMES) ** 2)
    return np.convolve(speeds, kernel / kernel.sum())[radius:-radius]


def _compute_word_center(speeds: np.ndarray, indices: np.ndarray) -> int:
    """Return the centroid of `indices` weighted by `speeds`, shifted to the audio's timing."""
    centroid = round(float(np.average(indices, weights=speeds[indices])))
    return min(centroid + _VISUAL_LEAD_FRAMES, len(speeds) - 1)
