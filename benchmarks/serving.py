"""Measures the latency and throughput of `serve` with 1 and 16 clients, for uploads and for live streams.

Each upload client posts VIDEO again as soon as it has a response. Each stream client sends its frames in a loop at
25 fps, without waiting, so the server drops those that it cannot process. The clients share the server's cores.

    python -m benchmarks.serving MODEL VIDEO [--seconds 20]
"""

import argparse
import io
import itertools
import json
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
import requests
from websockets.sync.client import connect

from benchmarks.measurement import LIPREADING
from lipreading.cli.output import print_table
from lipreading.config import FPS
from lipreading.serving.frames import encode_frame

_CLIENT_COUNTS = (1, 16)
_JPEG_QUALITY = 90  # As in the app.
_WARMUP_SECONDS = 2


def encode_images(video: Path) -> list[bytes]:
    images = []
    with av.open(video) as container:
        for frame in container.decode(video=0):
            file = io.BytesIO()
            frame.to_image().save(file, "JPEG", quality=_JPEG_QUALITY)
            images.append(file.getvalue())
    return images


def run_upload_client(url: str, content: bytes, deadline: float) -> list[float]:
    """Return the seconds that each request took."""
    latencies = []
    with requests.Session() as session:
        while (start_time := time.monotonic()) < deadline:
            session.post(f"{url}/v1/predict", files={"video": content}).raise_for_status()
            latencies.append(time.monotonic() - start_time)
    return latencies


def run_stream_client(url: str, images: list[bytes], deadline: float) -> list[float]:
    """Return the seconds from sending each processed frame to its acknowledgment, which follows its words."""
    with connect(f"{url.replace('http', 'ws')}/v1/stream", proxy=None) as socket:
        socket.recv()

        def send_frames() -> None:
            start_time = time.monotonic()
            for index, image in enumerate(itertools.cycle(images)):
                time.sleep(max(0, start_time + index / FPS - time.monotonic()))
                if time.monotonic() > deadline:
                    break
                socket.send(encode_frame(time.monotonic(), image))
            socket.send("finish")

        threading.Thread(target=send_frames).start()
        messages = map(json.loads, socket)
        return [time.monotonic() - message["time"] for message in messages if message["type"] == "frame"]


def measure_clients(run_client: Callable[[float], list[float]], client_count: int, seconds: float) -> list[str]:
    """Return the throughput per second, and the median and 95th percentile of the latency in milliseconds."""
    start_time = time.monotonic()
    with ThreadPoolExecutor(client_count) as pool:
        latencies = np.concatenate(list(pool.map(run_client, [start_time + seconds] * client_count)))
    throughput = len(latencies) / (time.monotonic() - start_time)
    return [f"{throughput:.1f}", *(f"{1000 * latency:,.0f}" for latency in np.percentile(latencies, [50, 95]))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    rows = []
    command = [*LIPREADING, "serve", arguments.model, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            url = json.loads(server.stdout.readline())["url"]
            clients = {
                "uploads": partial(run_upload_client, url, arguments.video.read_bytes()),
                "frames": partial(run_stream_client, url, encode_images(arguments.video)),
            }
            for unit, run_client in clients.items():
                measure_clients(run_client, max(_CLIENT_COUNTS), _WARMUP_SECONDS)
                for client_count in _CLIENT_COUNTS:
                    rows.append([unit, client_count, *measure_clients(run_client, client_count, arguments.seconds)])
        finally:
            server.terminate()
    print_table(["unit", "clients", "per second", "median ms", "95th percentile ms"], rows)


if __name__ == "__main__":
    main()
