"""Captures frames from a camera in a thread, timed by their arrival."""

import queue
import threading
import time
from collections.abc import Generator
from contextlib import suppress

import cv2
import numpy as np

from lipreading.errors import NotFoundError
from lipreading.media.frame import Frame
from lipreading.media.resampler import FrameResampler

_MAX_QUEUED_IMAGES = 45  # 1.5 s at 30 fps.
_STOP_TIMEOUT_SECONDS = 2  # A read from a disconnected camera can block for much longer.

type _ImageQueue = queue.Queue[tuple[np.ndarray, float] | Exception]  # BGR images with their capture times.


def iter_camera_frames(camera_index: int) -> Generator[Frame]:
    """Yield frames at `FPS` from the camera `camera_index`, until it stops.

    Images are queued while the consumer is busy. If the queue is full, the oldest is dropped, and a frame is repeated.
    """
    # macOS asks for the camera permission only on the main thread.
    capture = cv2.VideoCapture(camera_index)
    images: _ImageQueue = queue.Queue(_MAX_QUEUED_IMAGES)
    thread = threading.Thread(target=_capture_images, args=(capture, images), name="camera", daemon=True)
    thread.start()
    resampler = FrameResampler()
    has_image = False
    try:
        while True:
            item = images.get()
            if isinstance(item, Exception):
                raise item
            has_image = True
            image, capture_time = item
            yield from resampler.add(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), capture_time)
    except queue.ShutDown:
        if not has_image:
            raise NotFoundError(
                f"Camera {camera_index} returned no frame. "
                "Check the --camera index, the device permissions, and that no other process is using it."
            ) from None
    finally:
        images.shutdown(immediate=True)
        thread.join(_STOP_TIMEOUT_SECONDS)


def _capture_images(capture: cv2.VideoCapture, images: _ImageQueue) -> None:
    """Queue the images of `capture` until it ends or `images` is shut down, and then release it."""
    with suppress(queue.ShutDown):
        try:
            # The driver queues a few buffers, so a time is correct only if each buffer is taken as soon as it is full.
            while capture.grab():
                capture_time = time.monotonic()
                has_image, image = capture.retrieve()
                if not has_image:
                    break
                _enqueue_item(images, (image, capture_time))
        except cv2.error as error:
            _enqueue_item(images, error)
        finally:
            images.shutdown()
            capture.release()


def _enqueue_item(images: _ImageQueue, item: tuple[np.ndarray, float] | Exception) -> None:
    if images.full():
        with suppress(queue.Empty):
            images.get_nowait()
    images.put(item)
