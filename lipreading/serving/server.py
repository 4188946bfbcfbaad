"""Starts and stops a server. This module can be imported without the `serve` extra."""

import errno
import ipaddress
import os
import socket
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

from lipreading.errors import InfrastructureError, InvalidArgumentError, redact_urls
from lipreading.serving.config import MAX_CONNECTION_COUNT, MAX_FRAME_BYTES, TOKEN_VARIABLE, ServeConfig, validate_token
from lipreading.storage.location import PathLike
from lipreading.utils.extras import require_extra
from lipreading.utils.operating_system import require_posix

if TYPE_CHECKING:
    from lipreading.serving.service import InferenceService

_SHUTDOWN_TIMEOUT_SECONDS = 3


class Server:
    """A server that runs in a background thread. As a context manager, it closes on exit."""

    def __init__(self, listener: socket.socket, service: InferenceService, token: str | None) -> None:
        import uvicorn

        from lipreading.serving.app import create_app

        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if listener.family == socket.AF_INET6 else f"http://{address}:{port}"
        self.requires_token = token is not None
        self.caveat = service.metadata.caveat
        self._service = service
        config = uvicorn.Config(
            create_app(service, token),
            lifespan="off",
            log_config=None,  # The caller's logging is left as it is. By default, warnings reach stderr.
            access_log=False,  # A URL may contain the token.
            proxy_headers=False,
            server_header=False,
            limit_concurrency=MAX_CONNECTION_COUNT,
            ws_max_size=MAX_FRAME_BYTES,
            ws_per_message_deflate=False,  # Frames are already compressed.
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        config.load()
        self._uvicorn = uvicorn.Server(config)
        self._stop_event = threading.Event()
        threading.Thread(target=self._run, args=[listener], name="server", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def wait(self) -> None:
        """Block until the server has stopped."""
        self._stop_event.wait()

    def close(self) -> None:
        """Stop the server and its decoder processes. Requests in progress have three seconds to finish."""
        self._uvicorn.should_exit = True
        self.wait()

    def to_json(self) -> dict[str, Any]:
        return {"url": self.url, "model": redact_urls(str(self._service.model_path)), "kind": self._service.kind}

    def _run(self, listener: socket.socket) -> None:
        try:
            self._uvicorn.run([listener])
        finally:
            self._service.close()
            self._stop_event.set()


def start_server(model: PathLike | None, config: ServeConfig) -> Server:
    """Serve the run, export or profile at `model`, or the user's profile if it is None. Connections succeed at once."""
    require_extra("serve", "`lipreading serve`")
    require_posix()
    token = config.token or os.environ.get(TOKEN_VARIABLE) or None
    if token is not None:
        validate_token(token)
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(config.host, config.port, has_token=token is not None))
        from lipreading.serving.service import InferenceService

        service = InferenceService(model, config)
        if service.profile and os.access(service.profile.path, os.W_OK):  # A read-only profile can still predict.
            service.profile.purge_deleted()
        server = Server(listener, service, token)
        stack.pop_all()
    return server


def _open_listener(host: str, port: int, has_token: bool) -> socket.socket:
    """Return a listening socket. Without a token, refuse a `host` that does not resolve to a loopback address."""
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 sorts first.
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"--host {host!r} is not an address of this machine: {error}.") from None
    if not has_token and not ipaddress.ip_address(address[0]).is_loopback:
        raise InvalidArgumentError(
            f"--host {host} is reachable from other machines, so it requires a token.\n"
            f"Set {TOKEN_VARIABLE} or --token to a secret of at least 16 characters."
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} of {host} is in use. Stop the server that has it, or pass another --port."
            raise InfrastructureError(message) from None
        raise InvalidArgumentError(f"Cannot bind --host {host} --port {port}: {error.strerror}.") from None
