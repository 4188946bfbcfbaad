"""MinIO on loopback, for benchmarks and tests, and a relay that adds network latency to each request."""

import contextlib
import multiprocessing
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import botocore.session
from botocore.exceptions import BotoCoreError, ClientError

from benchmarks.measurement import install_from_conda_forge

_MINIO_ENVIRONMENT = Path(sys.prefix, "minio")
_CREDENTIALS = {"AWS_ACCESS_KEY_ID": "dummy-key-id", "AWS_SECRET_ACCESS_KEY": "dummy-secret-key"}
_METHODS = (b"GET ", b"HEAD ", b"PUT ", b"POST ", b"DELETE ")
BUCKET = "bucket"


def build_s3_environment(port: int) -> dict[str, str]:
    return _CREDENTIALS | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def create_client(port: int) -> Any:
    key, secret = _CREDENTIALS.values()
    endpoint = f"http://127.0.0.1:{port}"
    return botocore.session.get_session().create_client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id=key, aws_secret_access_key=secret
    )


@contextlib.contextmanager
def run_minio() -> Iterator[int]:
    """Yield the port of a new server, which has an empty BUCKET."""
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    user, password = _CREDENTIALS.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    with tempfile.TemporaryDirectory() as directory:
        command = [_install_minio(), "server", "--quiet", "--address", f"127.0.0.1:{port}", directory]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
            try:
                _create_bucket(port)
                yield port
            finally:
                server.kill()


@contextlib.contextmanager
def run_delayed_store(delay: float) -> Iterator[dict[str, str]]:
    """Yield the environment variables for a server that delays each request by `delay` seconds."""
    with run_minio() as port, socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        # A thread would compete for the GIL with the driver that is being timed.
        relay = multiprocessing.get_context("spawn").Process(
            target=_run_relay, args=(listener, port, delay), daemon=True
        )
        relay.start()
        try:
            yield build_s3_environment(listener.getsockname()[1])
        finally:
            relay.kill()


def _create_bucket(port: int) -> None:
    client = create_client(port)
    for _ in range(10):  # botocore retries each attempt for several seconds.
        with contextlib.suppress(BotoCoreError, ClientError):
            client.create_bucket(Bucket=BUCKET)
            return
        time.sleep(0.5)
    raise OSError("MinIO did not start.")


def _install_minio() -> str:
    executable = shutil.which("minio") or shutil.which("minio", path=_MINIO_ENVIRONMENT / "bin")
    if not executable:
        install_from_conda_forge(_MINIO_ENVIRONMENT, "minio-server")
    return executable or str(_MINIO_ENVIRONMENT / "bin" / "minio")


def _run_relay(listener: socket.socket, port: int, delay: float) -> None:
    while True:
        threading.Thread(target=_forward_requests, args=(listener.accept()[0], port, delay), daemon=True).start()


def _forward_requests(client: socket.socket, port: int, delay: float) -> None:
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for connection in (client, server):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        response_thread = threading.Thread(target=_forward_responses, args=(server, client), daemon=True)
        response_thread.start()
        while block := client.recv(2**16):
            if block.startswith(_METHODS):
                time.sleep(delay)
            server.sendall(block)
        server.shutdown(socket.SHUT_RDWR)
        response_thread.join()


def _forward_responses(server: socket.socket, client: socket.socket) -> None:
    """Copy from `server` to `client` with splice, which minimizes the relay's CPU use."""
    import fcntl

    pipe_read, pipe_write = os.pipe()
    fcntl.fcntl(pipe_write, fcntl.F_SETPIPE_SZ, 2**20)
    with contextlib.suppress(OSError), open(pipe_read, "rb"), open(pipe_write, "wb"):
        while pending_bytes := os.splice(server.fileno(), pipe_write, 2**20):
            while pending_bytes:
                pending_bytes -= os.splice(pipe_read, client.fileno(), pending_bytes)
        client.shutdown(socket.SHUT_WR)
