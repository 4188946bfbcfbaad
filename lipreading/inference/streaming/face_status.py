"""Reports where the mouth is in the latest frame of a stream, and what prevents reading it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from lipreading.media.frame import Frame
from lipreading.vision.tracking.face_tracker import FaceTracker
from lipreading.vision.tracking.multi_face_tracker import MultiFaceTracker

_MIN_FACE_SIZE = 28  # The interocular distance in pixels.
_MIN_BRIGHTNESS = 30  # The mean gray level.
_MOUTH_WIDTH = 1.3  # In interocular distances.
_MOUTH_HEIGHT = 0.8


class FaceProblem(StrEnum):
    NO_FACE = "no_face"
    MOUTH_HIDDEN = "mouth_hidden"
    TOO_SMALL = "too_small"
    TOO_DARK = "too_dark"


@dataclass(frozen=True)
class FaceStatus:
    problem: FaceProblem | None
    mouth: tuple[float, float, float, float] | None  # x, y, width and height, as fractions of the frame.

    def to_json(self) -> dict[str, Any]:
        return {"problem": self.problem, "mouth": [round(value, 4) for value in self.mouth] if self.mouth else None}


NO_FACE_STATUS = FaceStatus(FaceProblem.NO_FACE, None)


def find_largest_face(tracker: MultiFaceTracker) -> FaceTracker | None:
    """Return the largest face in the latest frame of `tracker`, or None if that frame has no face."""
    faces = [face for face in tracker.face_trackers if face.last_index == tracker.next_index - 1]
    return max(faces, key=lambda face: face.box.side, default=None)


def get_face_status(tracker: MultiFaceTracker | None, frame: Frame) -> FaceStatus:
    """Return the status of the largest face in `frame`, which is the latest frame of `tracker`.

    Without a tracker, the whole frame is the mouth.
    """
    face = find_largest_face(tracker) if tracker else None
    if face is None:
        is_dark = frame.gray[::4, ::4].mean() < _MIN_BRIGHTNESS
        if tracker is None:
            return FaceStatus(FaceProblem.TOO_DARK if is_dark else None, (0, 0, 1, 1))
        return FaceStatus(FaceProblem.TOO_DARK, None) if is_dark else NO_FACE_STATUS

    observation = face.observations[face.last_index]
    face_size = abs(observation.pose.axis)
    problem = None
    if observation.patch.mean() < _MIN_BRIGHTNESS:
        problem = FaceProblem.TOO_DARK
    elif face_size < _MIN_FACE_SIZE:
        problem = FaceProblem.TOO_SMALL
    elif not observation.is_mouth_visible:
        problem = FaceProblem.MOUTH_HIDDEN
    frame_height, frame_width = frame.gray.shape
    width = float(_MOUTH_WIDTH * face_size / frame_width)
    height = float(_MOUTH_HEIGHT * face_size / frame_height)
    x = float(observation.pose.origin.real / frame_width) - width / 2
    y = float(observation.pose.origin.imag / frame_height) - height / 2
    return FaceStatus(problem, (x, y, width, height))
