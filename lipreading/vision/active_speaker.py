"""Active speaker detection: selects the speaking face in a window."""

from lipreading.config import MIN_LIP_MOTION
from lipreading.corpus.clip import FaceBox, is_same_face
from lipreading.errors import Rejected, RejectReason
from lipreading.vision.tracking.multi_face_tracker import MAX_GAP_FRAMES, Tracklet

ACTIVE_SPEECH_MOTION = 1.5 * MIN_LIP_MOTION  # At this lip motion, no further search for the speaker is needed.
_MIN_SPEAKER_MOTION_RATIO = 2.0  # Relative to the lip motion of every other face.


def select_active_speaker(tracklets: list[Tracklet], max_gap_count: int | None = MAX_GAP_FRAMES) -> Tracklet:
    """Return the speaker among `tracklets`.

    Raises `Rejected` if there is no unique speaker, or if the speaker's mouth is not visible in more than
    `max_gap_count` frames. With None, one visible frame is sufficient.
    """
    if not tracklets:
        raise Rejected(RejectReason.NO_FACE, "no face was found")
    speaker, *others = sorted(tracklets, key=lambda tracklet: -tracklet.lip_motion)
    frame_count = len(speaker.observations)
    if all(tracklet.gap_count == frame_count for tracklet in tracklets):
        raise Rejected(RejectReason.NO_FACE, "the mouth is occluded or outside the frame")
    if others and speaker.lip_motion < max(MIN_LIP_MOTION, _MIN_SPEAKER_MOTION_RATIO * others[0].lip_motion):
        raise Rejected(
            RejectReason.SEVERAL_FACES, f"{len(tracklets)} faces, and none has clearly more lip motion than the others"
        )
    if max_gap_count is None:
        max_gap_count = frame_count
    if speaker.gap_count > min(max_gap_count, frame_count - 1):
        raise Rejected(
            RejectReason.NO_FACE, f"the speaker's mouth is not visible in {speaker.gap_count} of {frame_count} frames"
        )
    return speaker


def filter_by_face(tracklets: list[Tracklet], face_box: FaceBox | None) -> list[Tracklet]:
    """Return those of `tracklets` that are at `face_box`, or all of them if it is None."""
    if face_box is None:
        return tracklets
    return [
        tracklet
        for tracklet in tracklets
        if is_same_face(face_box, (tracklet.box.center.real, tracklet.box.center.imag, tracklet.box.side))
    ]
