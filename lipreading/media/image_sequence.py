"""A frame source for a directory of numbered images."""

import io
import warnings
from functools import cached_property

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps

from lipreading.errors import Rejected, RejectReason
from lipreading.media.frame import Frame, Image
from lipreading.media.frame_source import MAX_FRAME_SIDE, ConstantRateSource, find_nearest_images
from lipreading.storage.location import Location
from lipreading.utils import watchdog
from lipreading.utils.concurrency import map_in_threads

_ALLOWED_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # Pillow runs external programs for some others.
_MAX_ASPECT_RATIO_CHANGE = 4 / 3


class _ImageFileFrame(Frame):
    """An image file that is decoded lazily, and resized to `target_size` (width, height) unless that is None."""

    def __init__(self, filename: str, content: bytes, target_size: tuple[int, int] | None) -> None:
        self._filename = filename
        self._content = content
        self._target_size = target_size

    def to_bgr(self) -> Image:
        return self._bgr_pixels

    @cached_property
    def _bgr_pixels(self) -> Image:
        watchdog.reset_timer()
        pixels = self._decode_rgb()
        height, width = pixels.shape[:2]
        if self._target_size and self._target_size != (width, height):
            target_width, target_height = self._target_size
            aspect_ratio_change = width / height * target_height / target_width
            if not 1 / _MAX_ASPECT_RATIO_CHANGE <= aspect_ratio_change <= _MAX_ASPECT_RATIO_CHANGE:
                raise Rejected(
                    RejectReason.UNREADABLE,
                    f"{self._filename} is {width}x{height}, but the first image is {target_width}x{target_height}",
                )
            pixels = cv2.resize(pixels, self._target_size, interpolation=cv2.INTER_AREA)
        return cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)

    def _decode_rgb(self) -> Image:
        """Return the 8-bit RGB pixels, with the EXIF orientation applied."""
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                PIL.Image.open(io.BytesIO(self._content), "r", _ALLOWED_FORMATS) as file,
            ):
                if max(file.size) > MAX_FRAME_SIDE:
                    size = f"{file.width}x{file.height}"
                    raise Rejected(
                        RejectReason.UNREADABLE,
                        f"{self._filename} is {size}; the limit is {MAX_FRAME_SIDE} pixels per side",
                    )
                image = PIL.ImageOps.exif_transpose(file)
                if image.mode.startswith("I"):  # Pillow would saturate 16-bit levels instead of scaling them.
                    image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
                return np.asarray(image.convert("RGB"))
        except (OSError, ValueError, SyntaxError, EOFError, PIL.Image.DecompressionBombError) as error:
            raise Rejected(
                RejectReason.UNREADABLE, f"{self._filename} is not an image, or is corrupt or too large"
            ) from error


class ImageSequence(ConstantRateSource):
    """A `FrameSource` for the images `filenames` in `directory`. It caches only the frames of the last read."""

    def __init__(self, directory: Location, filenames: list[str], fps: float) -> None:
        super().__init__(len(filenames), fps)
        self._directory = directory
        self._filenames = filenames
        first_frame = _ImageFileFrame(filenames[0], (directory / filenames[0]).read_bytes(), target_size=None)
        self._cached_frames = {0: first_frame}
        # Images that were cropped individually differ in size, so all are resized to the size of the first.
        height, width = first_frame.gray.shape
        self._frame_size = (width, height)

    def read_frames(self, start_index: int, frame_count: int) -> list[Frame]:
        indices = find_nearest_images(start_index, frame_count, self._fps, self._image_count)
        self._cached_frames = {index: self._cached_frames[index] for index in indices if index in self._cached_frames}
        missing_indices = sorted(set(indices) - self._cached_frames.keys())
        map_reads = map if self._directory.is_local else map_in_threads
        self._cached_frames.update(zip(missing_indices, map_reads(self._read_image, missing_indices), strict=True))
        return [self._cached_frames[index] for index in indices]

    def _read_image(self, index: int) -> _ImageFileFrame:
        filename = self._filenames[index]
        return _ImageFileFrame(filename, (self._directory / filename).read_bytes(), self._frame_size)
