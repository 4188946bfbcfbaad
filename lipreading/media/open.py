"""Opens a video file or an image sequence with the matching reader."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, NamedTuple, cast

from lipreading.errors import Rejected, RejectReason
from lipreading.media.audio_reader import AudioReader
from lipreading.media.errors import ErrorTrackingFile, classify_decode_errors
from lipreading.media.frame_source import FrameSource
from lipreading.media.image_files import list_images, validate_image_sequence
from lipreading.media.image_sequence import ImageSequence
from lipreading.media.video_reader import VideoReader
from lipreading.storage.errors import reject_permission_error
from lipreading.storage.location import Location


class ImageSequenceSpec(NamedTuple):
    """A directory of numbered images, and the rate at which they were captured."""

    directory: Location
    fps: float


type VideoInput = IO[bytes] | ImageSequenceSpec


def open_video_input(location: Location, fps: float) -> AbstractContextManager[VideoInput]:
    """Open the file at `location`. If there is none, treat `location` as an image sequence at `fps`."""
    try:
        if location.get_fingerprint() is None:
            return nullcontext(ImageSequenceSpec(location, fps))
        return location.open()
    except PermissionError as error:
        raise reject_permission_error(error, location) from None


@contextmanager
def open_frame_source(video: VideoInput) -> Iterator[FrameSource]:
    """Yield the `FrameSource` for `video`. Raises `Rejected` if it is missing or unreadable."""
    if not isinstance(video, ImageSequenceSpec):
        with VideoReader(video) as reader:
            yield reader
        return
    images = list_images(video.directory)
    if not images:
        raise Rejected(RejectReason.MISSING, "no such file, or directory of numbered images")
    validate_image_sequence(images)
    yield ImageSequence(video.directory, [image.name for image in images], video.fps)


@contextmanager
def open_audio_reader(file: IO[bytes]) -> Iterator[AudioReader]:
    """Yield an `AudioReader` for `file`. Within the context, errors that the video causes are raised as `Rejected`."""
    tracking_file = ErrorTrackingFile(file)
    with classify_decode_errors(tracking_file), AudioReader(cast(IO[bytes], tracking_file)) as reader:
        yield reader
