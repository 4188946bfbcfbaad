"""Calls a function in a child process, so that a video that crashes or hangs the decoder fails only its own call."""

import gc
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, cast

from lipreading.errors import DECODER_CRASH_DETAIL, DECODER_HANG_DETAIL, InfrastructureError, Rejected, RejectReason
from lipreading.storage.errors import describe_error
from lipreading.utils import watchdog
from lipreading.utils.operating_system import require_posix

# SIGKILL is omitted: it comes from the out-of-memory killer or an operator, so the video is not its cause.
_REJECT_DETAIL_BY_SIGNAL_NAME = {
    **dict.fromkeys(("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE"), DECODER_CRASH_DETAIL),
    "SIGPROF": DECODER_HANG_DETAIL,
}
_REJECT_DETAIL_BY_SIGNAL: dict[int, str] = {
    getattr(signal, name): detail
    for name, detail in _REJECT_DETAIL_BY_SIGNAL_NAME.items()
    if hasattr(signal, name)  # Windows lacks some, and must still import this module.
}
_IGNORE_SIGINT = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # The parent handles Ctrl-C.
_MAX_ATTEMPTS = 2
_IDLE_TIMEOUT_SECONDS = 60  # An idle child exits, because a notebook's Spark workers outlive the job.
# A child that neither responds nor uses CPU time for this long is blocked on storage.
_STALL_TIMEOUT_SECONDS = 1800
_MIN_CPU_UTILIZATION = 0.01  # Not zero, because a blocked read uses some CPU time for its retries.


class _Response(NamedTuple):
    value: Any = None
    error_message: str | None = None


class Sandbox[**P, R]:
    """Runs `function` in a child process, which is reused between calls and restarted after it exits.

    Args:
        function: Any picklable callable. It should return a `Rejected`, since every exception is a failure.
        timeout_seconds: The CPU time without a call to `watchdog.reset_timer` after which a call counts as hung.
        initializer: Runs once in each child, for example to load models. It is pickled together with `function`, so
            the two can share an object.
    """

    def __init__(
        self, function: Callable[P, R], *, timeout_seconds: float, initializer: Callable[[], object] | None = None
    ) -> None:
        require_posix()
        self._setup = (function, initializer, timeout_seconds)
        self._child: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._start_lock = threading.Lock()

    def start(self) -> float:
        """Start the child unless it is running, and return the seconds that this took."""
        if self._child and self._child.poll() is None:
            return 0
        start_time = time.monotonic()
        self._connection, child_connection = Pipe()
        with self._start_lock:
            self.raise_if_closed()
            self._child = _spawn_child(child_connection.fileno())
        child_connection.close()
        if self._send_request(self._setup) is None:
            raise InfrastructureError(
                f"the decoder did not start (exit status {self._child.returncode}); run `lipreading doctor`"
            )
        return time.monotonic() - start_time

    def call(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Return the result of `function(*args, **kwargs)` in the child.

        Raises:
            Rejected: The call crashed or hung the child on every attempt.
            InfrastructureError: `function` raised an exception, or the child was killed or stalled.
        """
        failure_details: list[str] = []
        while len(failure_details) < _MAX_ATTEMPTS:
            is_new_child = self.start() > 0
            response = self._send_request((args, kwargs))
            if response is not None:
                return cast(R, response.value)
            assert self._child
            exit_status = self._child.returncode
            if -exit_status in _REJECT_DETAIL_BY_SIGNAL:
                failure_details.append(_REJECT_DETAIL_BY_SIGNAL[-exit_status])
            elif exit_status or is_new_child:  # Otherwise, it had just reached its idle timeout.
                raise InfrastructureError(
                    f"the decoder was killed (exit status {exit_status}), possibly for lack of memory"
                )
        raise Rejected(RejectReason.UNREADABLE, failure_details[-1])

    def close(self) -> None:
        """Kill the child, so that the call in progress and all later calls fail. Any thread may call this."""
        with self._start_lock:
            self._is_closed = True
        self._kill_child()

    def raise_if_closed(self) -> None:
        if self._is_closed:
            raise InfrastructureError("the sandbox is closed, because the job has ended")

    def _kill_child(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def _send_request(self, request: object) -> _Response | None:
        """Return the child's response to `request`, or None if the child has exited."""
        assert self._child
        try:
            self._connection.send(request)
            self._wait_for_response(self._child.pid)
            response: _Response = self._connection.recv()
            if response.error_message is not None:
                raise InfrastructureError(response.error_message)
        except EOFError, ConnectionError:
            self._child.wait()
            return None
        except BaseException:  # A late response must not be read as the response to the next request.
            self._kill_child()
            raise
        return response

    def _wait_for_response(self, pid: int) -> None:
        """Wait while the child uses CPU time, since a long video may take hours. Its watchdog ends a busy loop."""
        previous_cpu_seconds = -math.inf
        while not self._connection.poll(_STALL_TIMEOUT_SECONDS):
            import psutil

            cpu_times = psutil.Process(pid).cpu_times()
            cpu_seconds = cpu_times.user + cpu_times.system
            if cpu_seconds - previous_cpu_seconds < _MIN_CPU_UTILIZATION * _STALL_TIMEOUT_SECONDS:
                raise InfrastructureError(f"reading a video stalled for {_STALL_TIMEOUT_SECONDS} s")
            previous_cpu_seconds = cpu_seconds


def _spawn_child(descriptor: int) -> subprocess.Popen[bytes]:
    code = f"{_IGNORE_SIGINT}; from {__name__} import serve_requests; serve_requests({descriptor})"
    environment = {
        # Huge pages reduce the TLB misses that dominate random access to a landmark model.
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=environment,
        pass_fds=[descriptor],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    )


def serve_requests(descriptor: int) -> None:
    """Run the child's main loop on the connection with file descriptor `descriptor`."""
    import resource

    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection = Connection(descriptor)
    try:
        function, initializer, timeout_seconds = connection.recv()
        if initializer is not None:
            initializer()
        gc.freeze()  # The collection after each call then scans only the objects of that call.
        connection.send(_Response())
        while request := _receive_request(connection):
            args, kwargs = request
            watchdog.start_timer(timeout_seconds)
            connection.send(_Response(function(*args, **kwargs)))
            # Reference cycles, such as tracebacks, can hold frames whose native size the collector does not count.
            gc.collect()
    except Exception as error:
        with suppress(ConnectionError):
            connection.send(_Response(error_message=describe_error(error)))


def _exit_with_parent(parent_pid: int) -> None:
    """Exit when the parent does. The closed connection is noticed only after the current call, which may take hours."""
    while os.getppid() == parent_pid:
        time.sleep(1)
    os._exit(0)


def _receive_request(connection: Connection) -> Any:
    """Return the next request, or None after the idle timeout or when the connection is closed."""
    with suppress(EOFError, ConnectionError):
        if connection.poll(_IDLE_TIMEOUT_SECONDS):
            return connection.recv()
    return None
