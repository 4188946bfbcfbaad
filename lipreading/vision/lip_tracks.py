"""Records the lip motion of every face in a long recording, in one pass and without keeping its frames."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lipreading.media.frame import Frame
from lipreading.media.frame_source import FrameSource
from lipreading.vision.landmarks.base import BoundingBox, FaceLandmarker
from lipreading.vision.lip_flow import compute_lip_velocities, convert_roi_to_patch
from lipreading.vision.lip_motion import compute_lip_speeds
from lipreading.vision.tracking.detection_scheduler import DetectionScheduler
from lipreading.vision.tracking.face_tracker import FaceTracker
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker
from lipreading.vision.tracking.stabilization import MAX_STABILIZED_FRAMES, stabilize_patches

SAMPLE_STRIDE = 2  # Frames per sample. Subsampling halves the cost of tracking.
_LOOKAHEAD_SAMPLES = 12  # A face that is detected this long after a sample is still tracked backward to it.
_BATCH_SAMPLES = MAX_STABILIZED_FRAMES - 2  # A batch is measured together with one sample on each side.


class LipTrack(NamedTuple):
    """One face. Each array has a row for each sample in which its mouth is visible, as it is in both neighbors."""

    samples: np.ndarray  # Ascending sample indices.
    speeds: np.ndarray  # See `compute_lip_speeds`.
    velocities: np.ndarray  # From each sample to the next. See `compute_lip_velocities`.
    boxes: np.ndarray  # Center x, center y and side, in pixels.


def track_lips(
    source: FrameSource, landmarker: FaceLandmarker | None, samples: Iterable[int], exhaustive: bool = False
) -> list[LipTrack]:
    """Return the track of each face over the ascending `samples`. Without a `landmarker`, the frame is the mouth.

    `exhaustive` is passed to the `DetectionScheduler`.
    """
    frames = _iter_sample_frames(source, samples)
    if landmarker is None:
        return _track_full_frames(frames)
    tracker = MultiFaceTracker(landmarker, 0, DetectionScheduler(landmarker, exhaustive))
    sample_indices: list[int] = []  # For each frame index of the tracker.
    parts = defaultdict[int, list[LipTrack]](list)  # By the order in which the faces were found.
    face_ids: dict[FaceTracker, int] = {}
    new_face_ids = itertools.count()

    def measure_batch(start_index: int) -> None:
        nonlocal face_ids
        indices = range(max(start_index - 1, 0), min(start_index + _BATCH_SAMPLES + 1, tracker.next_index))
        face_ids = {face: face_ids[face] if face in face_ids else next(new_face_ids) for face in tracker.face_trackers}
        for face, face_id in face_ids.items():
            parts[face_id] += _measure_face(face, {sample_indices[index]: index for index in indices})
        tracker.discard_before(start_index + _BATCH_SAMPLES - 1)

    batch_start = 0
    for sample, frame in frames:
        sample_indices.append(sample)
        tracker.add_frame(frame)
        if tracker.next_index > batch_start + _BATCH_SAMPLES + _LOOKAHEAD_SAMPLES:
            measure_batch(batch_start)
            batch_start += _BATCH_SAMPLES
    for start_index in range(batch_start, tracker.next_index, _BATCH_SAMPLES):
        measure_batch(start_index)
    return [_concatenate_tracks(face_parts) for face_parts in parts.values() if face_parts]


def _iter_sample_frames(source: FrameSource, samples: Iterable[int]) -> Iterator[tuple[int, Frame]]:
    for sample in samples:
        [frame] = source.read_frames(sample * SAMPLE_STRIDE, 1)
        if source.is_past_end(sample * SAMPLE_STRIDE):
            return
        yield sample, frame


def _measure_face(face: FaceTracker, indices_by_sample: dict[int, int]) -> Iterator[LipTrack]:
    """Yield a track for each run of consecutive samples in which the mouth of `face` is visible."""
    visible = {
        sample: face.observations[index]
        for sample, index in indices_by_sample.items()
        if index in face.observations and face.observations[index].is_mouth_visible
    }
    for samples in split_consecutive(visible):
        if len(samples) > 2:
            observations = [visible[sample] for sample in samples]
            boxes = [BoundingBox.from_pose(observation.pose) for observation in observations]
            box_rows = np.array([(box.center.real, box.center.imag, box.side) for box in boxes])
            yield _measure_patches(samples, stabilize_patches(observations), box_rows)


def _track_full_frames(frames: Iterable[tuple[int, Frame]]) -> list[LipTrack]:
    parts = []
    patches: dict[int, np.ndarray] = {}
    for batch in itertools.batched(frames, _BATCH_SAMPLES, strict=False):
        patches = dict(list(patches.items())[-2:])
        patches |= {sample: convert_roi_to_patch(frame.gray) for sample, frame in batch}
        for samples in split_consecutive(patches):
            if len(samples) > 2:
                boxes = np.zeros((len(samples), 3))
                parts.append(_measure_patches(samples, [patches[sample] for sample in samples], boxes))
    return [_concatenate_tracks(parts)] if parts else []


def _measure_patches(samples: list[int], patches: list[np.ndarray], boxes: np.ndarray) -> LipTrack:
    velocities = compute_lip_velocities(patches[1:])
    return LipTrack(np.array(samples[1:-1]), compute_lip_speeds(patches), velocities, boxes[1:-1])


def _concatenate_tracks(tracks: list[LipTrack]) -> LipTrack:
    return LipTrack(*map(np.concatenate, zip(*tracks, strict=True)))


def split_consecutive(indices: Iterable[int]) -> Iterator[list[int]]:
    """Split the ascending `indices` into runs of consecutive integers."""
    for _, run in itertools.groupby(enumerate(indices), lambda pair: pair[1] - pair[0]):
        yield [index for _, index in run]
