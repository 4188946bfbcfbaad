"""Measures how fast the lips articulate in mouth crops, in a way that camera noise and crop jitter do not affect."""

from collections import deque

import cv2
import numpy as np

from lipreading.config import FPS
from lipreading.errors import Rejected, RejectReason
from lipreading.inference.phrases.manifest import MAX_PHRASE_FRAMES, MAX_PHRASE_SECONDS
from lipreading.vision.lip_motion import downsample_roi

MIN_SPEECH_SPEED = 0.05  # The smoothed speed peaks at 0.1 to 0.3 in speech, and at about 0.02 at rest.
_WINDOW_FRAME_COUNT = 5
_MAX_REPEAT_COUNT = 4  # As from a camera at 5 fps.
_MAX_REPEAT_DIFFERENCE = 0.004
_SMOOTHING_SIGMA_FRAMES = 3
_MIN_PEAK_FRACTION = 0.3  # A slower frame is outside the speech.
_REST_MARGIN_FRAMES = 12


class _RepeatFilter:
    """Drops the repeated frames of a slow camera. A longer run of identical frames shows still lips, and is kept."""

    def __init__(self) -> None:
        self._image: np.ndarray | None = None
        self._repeat_count = 0

    def add(self, index: int, crop: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Consume the `crop` at `index`, and return the indices and normalized images that are now known to be kept."""
        image = _normalize_crop(crop)
        if self._image is None or cv2.norm(image, self._image) >= _MAX_REPEAT_DIFFERENCE * image.size**0.5:
            self._image = image
            self._repeat_count = 0
            return [(index, image)]
        self._repeat_count += 1
        if self._repeat_count <= _MAX_REPEAT_COUNT:
            return []
        kept_count = self._repeat_count if self._repeat_count == _MAX_REPEAT_COUNT + 1 else 1
        return [(kept_index, image) for kept_index in range(index + 1 - kept_count, index + 1)]


class SpeedMeter:
    """Measures the lip speed in consecutive crops, with a delay of two distinct frames."""

    def __init__(self) -> None:
        self._filter = _RepeatFilter()
        self._window: deque[tuple[int, np.ndarray]] = deque(maxlen=_WINDOW_FRAME_COUNT)

    def add(self, frame_index: int, crop: np.ndarray) -> list[tuple[int, float]]:
        """Consume `crop`, and return the indices and speeds of the earlier frames that can now be measured."""
        measurements = []
        for frame in self._filter.add(frame_index, crop):
            self._window.append(frame)
            if len(self._window) == _WINDOW_FRAME_COUNT:
                indices, images = zip(*self._window, strict=True)
                measurements.append((indices[2], _compute_signed_speeds(np.array(images)).item()))
        return measurements


def compute_speeds(pixels: np.ndarray) -> np.ndarray:
    """Return the smoothed lip speed at each frame of the uint8 crops in `pixels`."""
    repeat_filter = _RepeatFilter()
    frames = [frame for index, crop in enumerate(pixels) for frame in repeat_filter.add(index, crop)]
    indices, images = zip(*frames, strict=True)
    if len(indices) < _WINDOW_FRAME_COUNT:
        return np.zeros(len(pixels), np.float32)
    speeds = np.interp(np.arange(len(pixels)), indices[2:-2], _compute_signed_speeds(np.array(images)))
    return np.maximum(cv2.GaussianBlur(speeds[None].astype(np.float32), (0, 1), _SMOOTHING_SIGMA_FRAMES)[0], 0)


def find_speech(speeds: np.ndarray) -> range:
    """Return the frame indices from the first to the last lip movement in `speeds`. It is empty for still lips."""
    indices = np.flatnonzero(speeds >= max(MIN_SPEECH_SPEED, _MIN_PEAK_FRACTION * speeds.max()))
    return range(indices[0], indices[-1] + 1) if len(indices) else range(0)


def select_example_frames(pixels: np.ndarray) -> slice:
    """Return the frames of `pixels` to store as an example: all of them, less the rest around a long recording.

    Raise `Rejected` if the lips are still, or if they move for longer than `MAX_PHRASE_SECONDS`.
    """
    speech = find_speech(compute_speeds(pixels))
    if not speech:
        raise Rejected(RejectReason.NO_SPEECH, "the lips do not move")
    if len(speech) > MAX_PHRASE_FRAMES:
        raise create_length_rejection(f"the lips move for {len(speech) / FPS:.1f} s")
    if len(pixels) <= MAX_PHRASE_FRAMES:
        return slice(0, len(pixels))
    return slice(max(speech.start - _REST_MARGIN_FRAMES, 0), min(speech.stop + _REST_MARGIN_FRAMES, len(pixels)))


def create_length_rejection(cause: str) -> Rejected:
    return Rejected(RejectReason.OUT_OF_RANGE, f"a phrase must not exceed {MAX_PHRASE_SECONDS} s, but {cause}")


def _normalize_crop(crop: np.ndarray) -> np.ndarray:
    image = cv2.GaussianBlur(downsample_roi(crop.astype(np.float32)), (3, 3), 0)
    mean, deviation = cv2.meanStdDev(image)
    return np.asarray((image - mean.item()) / (deviation.item() + 1))


def _compute_signed_speeds(images: np.ndarray) -> np.ndarray:
    """Return the speed at each of `images` but the first and last two.

    It comes from the product of two differences that share no frame, so noise averages to zero.
    """
    differences = _subtract_rigid_motion(
        np.concatenate([images[1:-3], images[:-4]]), np.concatenate([images[3:-1], images[4:]])
    )
    inner, outer = np.split(differences, 2)
    energy = (inner * outer).mean(axis=1) / 2
    return np.asarray(np.sign(energy) * np.sqrt(np.abs(energy)))


def _subtract_rigid_motion(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """Return the flattened differences `later - earlier`, less what translation, scale and contrast explain."""
    image_count, height, width = earlier.shape
    mean = (earlier + later) / 2
    dy, dx = np.gradient(mean, axis=(1, 2))
    y, x = np.indices((height, width), np.float32)
    zoom = dx * (x - width / 2) + dy * (y - height / 2)
    basis = np.stack([dx, dy, zoom, mean, np.ones_like(mean)], axis=-1).reshape(image_count, height * width, -1)
    differences = (later - earlier).reshape(image_count, height * width, 1)
    gram = basis.mT @ basis + 1e-3 * np.eye(basis.shape[-1])  # The ridge keeps a blank frame solvable.
    return np.asarray(differences - basis @ np.linalg.solve(gram, basis.mT @ differences))[..., 0]
