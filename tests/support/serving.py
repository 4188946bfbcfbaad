"""Clients for the tests of the server, and the frames that they send."""

import io
import json
from contextlib import contextmanager
from functools import cache

import av
import numpy as np
import requests
from PIL import Image
from websockets.sync.client import connect

from lipreading.config import FPS
from lipreading.serving.frames import encode_frame
from lipreading.synthetic.corpus import render_word_frames
from tests.support.phrases import render_phrase_faces

TIMEOUT_SECONDS = 120


@cache
def render_word(word):
    """Return the RGB frames in which a synthetic face rests, articulates `word`, and rests."""
    return list(render_word_frames(word, seed=3, center_seconds=0.7, frame_count=40))


@cache
def render_phrase(seed):
    """Return the RGB frames of the phrase with `seed`, followed by a pause that ends its utterance."""
    return list(np.repeat(render_phrase_faces(seed, rest=(4, 20))[..., None], 3, axis=-1))


def render_rest(frame_count=10):
    """Return frames of the face of `render_phrase` at rest. The default suffices for the tracker to confirm it."""
    return render_phrase(0)[:1] * frame_count


def decode_video(video):
    with av.open(video) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def encode_image(pixels, image_format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, image_format, compress_level=1, quality=95)
    return file.getvalue()


def send_request(server, method, path, **options):
    return requests.request(method, server.url + path, timeout=TIMEOUT_SECONDS, **options)


def post_video(server, content, name="clip.mp4", **fields):
    return send_request(server, "POST", "/v1/predict", files={"video": (name, content)}, data=fields)


def connect_stream(server, **options):
    return connect(server.url.replace("http", "ws") + "/v1/stream", proxy=None, open_timeout=TIMEOUT_SECONDS, **options)


class StreamClient:
    """Sends each frame after the previous one is acknowledged, so that none is dropped on a machine of any speed."""

    def __init__(self, socket):
        self.socket = socket
        self.time = 0.0
        self.last_status = None

    def receive(self):
        return json.loads(self.socket.recv(TIMEOUT_SECONDS))

    def send_frames(self, frames):
        """Send `frames` at 25 fps of stream time, and return the messages other than acknowledgments."""
        messages = []
        for pixels in frames:
            self.socket.send(encode_frame(self.time, encode_image(pixels)))
            self.time = round(self.time + 1 / FPS, 2)
            while (message := self.receive())["type"] != "frame":
                messages.append(message)
            self.last_status = message
        return messages

    def record(self, frames):
        """Return the `recording` message for `frames`."""
        self.socket.send("record")
        assert self.send_frames(frames) == []
        self.socket.send("stop")
        return self.receive()

    def finish(self):
        self.socket.send("finish")
        return [json.loads(message) for message in self.socket]


@contextmanager
def open_stream(server, **options):
    with connect_stream(server, **options) as socket:
        client = StreamClient(socket)
        assert client.receive() == {"type": "ready"}
        yield client
