"""Tests of camera capture."""

import itertools
import os
import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from lipreading.media.camera import iter_camera_frames
from tests.lipreading.inference.helpers import send_frames
from tests.support.videos import render_still_face


class BufferedCamera:
    """Fills four buffers at 25 fps with images of their own index, and drops the others, as a V4L2 driver does."""

    def __init__(self):
        self.is_released = False
        self._start_time = time.monotonic()
        self._next_index = 0
        self._buffers = []

    def grab(self):
        while True:
            index = int((time.monotonic() - self._start_time) * 25)
            self._buffers = [*self._buffers, *range(self._next_index, index + 1)][:4]
            self._next_index = index + 1
            if self._buffers:
                self._image = np.full((8, 8, 3), self._buffers.pop(0), np.uint8)
                return True
            time.sleep(0.002)

    def retrieve(self):
        return True, self._image

    def release(self):
        self.is_released = True


def test_iter_camera_frames_keeps_frames_while_consumer_is_busy(monkeypatch):
    camera = BufferedCamera()
    monkeypatch.setattr(cv2, "VideoCapture", lambda camera_index: camera)
    image_indices = []
    with closing(iter_camera_frames(0)) as frames:
        for index, frame in enumerate(itertools.islice(frames, 50)):
            image_indices.append(frame.gray[0, 0])
            if index % 15 == 0:
                time.sleep(0.5)
    assert len(set(image_indices)) >= 42  # Reading on demand gives about 20.
    assert camera.is_released


def test_iter_camera_frames_yields_25_frames_per_wall_clock_second(tmp_path):
    """OpenCV opens a pipe through the same interface as a device. This pipe delivers about 20 fps."""
    pipe_path = str(tmp_path / "camera.ts")
    os.mkfifo(pipe_path)
    threading.Thread(target=send_frames, args=([render_still_face()] * 140, pipe_path, 0.05), daemon=True).start()
    arrival_times = [time.monotonic() for _ in iter_camera_frames(pipe_path)]
    assert len(arrival_times) == pytest.approx(25 * (arrival_times[-1] - arrival_times[0]), abs=5)
    assert len(arrival_times) > 25
