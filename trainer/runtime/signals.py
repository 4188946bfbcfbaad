"""Temporary handlers for SIGTERM and SIGINT."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

type SignalHandler = Callable[[int, FrameType | None], object] | signal.Handlers


@contextmanager
def handle_termination_signals(handler: SignalHandler) -> Iterator[None]:
    """Install `handler` for SIGTERM and SIGINT, and restore the previous handlers on exit.

    This has no effect outside the main thread, because only the main thread can install signal handlers.
    """
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
